"""Structs and dicts in tables are the same columns as the objects of JSON."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamreg as sr

COEF = {"x": 1.0, "user.age": 2.0, "user.home.city[b]": 3.0}


def make_records(count=60):
    rng = np.random.default_rng(0)
    records = []
    for index in range(count):
        x, age = rng.normal(size=2).tolist()
        user = {"age": age, "home": {"city": "ab"[index % 2]}}
        records.append({"x": x, "user": user, "y": x + 2 * age + 3 * (index % 2)})
    return records


@pytest.fixture(params=["parquet", "one row group", "arrow", "polars", "pandas", "pandas of arrow"])
def save(request, tmp_path):
    def saved(records):
        table = pa.Table.from_pylist(records)
        path = tmp_path / "nested.parquet"
        pq.write_table(table, path, row_group_size=10 if request.param == "parquet" else None)
        tables = {
            "arrow": table,
            "polars": pl.from_arrow(table),
            "pandas": pd.DataFrame(records),
            "pandas of arrow": table.to_pandas(types_mapper=pd.ArrowDtype),
        }
        return tables.get(request.param, path)

    return saved


def test_members_are_features(save):
    assert dict(sr.solve(save(make_records()), target="y", chunk_rows=20).reference.coef) == pytest.approx(COEF)


@pytest.mark.parametrize(
    ("settings", "terms"),
    [
        ({"features": ["USER.age"]}, {"user.age"}),
        ({"drop": ["user"]}, {"x"}),
        ({"drop": ["user.home"]}, {"x", "user.age"}),
        ({"drop": ["user.age"]}, {"x", "user.home.city[b]"}),
    ],
)
def test_members_are_chosen_by_name(save, settings, terms):
    assert set(sr.solve(save(make_records()), target="y", **settings).reference.coef) == terms


def test_a_misspelt_member_is_refused(save):
    with pytest.raises(sr.StreamregError, match=r"no column 'user\.agee'"):
        sr.solve(save(make_records()), target="y", features=["user.agee"])


@pytest.mark.filterwarnings("ignore:rows that lack a key")
def test_a_model_of_json_predicts_from_a_table(save, tmp_path):
    records = make_records()
    for record in records[20:40]:
        record["user"] = None
    path = tmp_path / "nested.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    model = sr.solve(path, target="y")
    predictions = model.predict(save(records), chunk_rows=20)
    assert predictions == pytest.approx(model.predict(path))
    assert predictions[:20] == pytest.approx([record["y"] for record in records[:20]], abs=0.5)


def test_a_key_may_first_appear_late_in_a_frame():
    records = make_records(12_000)
    for index, record in enumerate(records[11_000:]):
        record["user"]["bonus"] = index % 7
        record["y"] += 5 * (index % 7)
    coef = sr.solve(pd.DataFrame(records), target="y", chunk_rows=1000).reference.coef
    assert coef["user.bonus"] == pytest.approx(5)


def test_a_lone_record_may_hold_only_objects():
    records = make_records()
    model = sr.solve(records, target="y", features=["user.age"])
    assert model.predict({"user": records[3]["user"]}) == pytest.approx(model.predict(records)[3:4])


def test_a_frame_as_a_dict_of_dicts_is_a_table():
    frame = pd.DataFrame({"x": [1.0, 2, 4, 5], "y": [2.0, 4, 8, 10]})
    assert sr.solve(frame.to_dict(), target="y").reference.coef["x"] == pytest.approx(2)


def test_a_word_among_dicts_is_read_as_in_records():
    records = make_records()
    records[20]["user"] = "anonymous"
    from_frame = sr.solve(pd.DataFrame(records), target="y", chunk_rows=20)
    assert dict(from_frame.reference.coef) == pytest.approx(dict(sr.solve(records, target="y").reference.coef))


def test_a_member_and_a_column_of_one_name_are_refused(save):
    records = [record | {"user.age": record["x"]} for record in make_records()]
    with pytest.raises(sr.StreamregError, match=r"two columns named 'user\.age'"):
        sr.solve(save(records), target="y")
