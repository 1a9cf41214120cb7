"""Delta and Iceberg tables, hive folders, and what Parquet itself can tell."""

import datetime
import json
import shutil
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamreg as sr


def rows(seed, slope=2.0, count=200):
    random = np.random.default_rng(seed)
    x = random.normal(size=count)
    kind = random.choice(["a b/c", "d%20", "e"], count)
    return pd.DataFrame({"x": x, "kind": kind, "y": slope * x + (kind == "e") + random.normal(size=count)})


def assert_fit_of(run, frame):
    assert run.rows["read"] == len(frame)
    assert run.reference.coef == pytest.approx(sr.solve(frame, "y").reference.coef)


@pytest.fixture
def delta():
    return pytest.importorskip("deltalake")


@pytest.mark.parametrize("given", ["lake/t", "lake/t/", "lake", "lake/*", "lake/t/*.parquet", "lake/**/*.parquet"])
def test_only_the_current_version_is_read(delta, tmp_path, given):
    delta.write_deltalake(tmp_path / "lake/t", rows(0, slope=-5))
    delta.write_deltalake(tmp_path / "lake/t", rows(1), mode="overwrite")
    assert_fit_of(sr.solve(f"{tmp_path}/{given}", "y"), rows(1))


def test_a_removed_file_that_is_named_is_refused(delta, tmp_path):
    delta.write_deltalake(tmp_path, rows(0))
    delta.write_deltalake(tmp_path, rows(1), mode="overwrite")
    with pytest.raises(sr.StreamregError, match="not in the current version"):
        sr.solve(list(tmp_path.glob("*.parquet")), "y")


@pytest.mark.parametrize("chunk_rows", [None, 17])
def test_partitions_deletes_and_checkpoints(delta, tmp_path, chunk_rows):
    delta.write_deltalake(tmp_path, rows(0), partition_by=["kind"])
    delta.DeltaTable(tmp_path).delete("x > 1")
    delta.DeltaTable(tmp_path).create_checkpoint()
    kept = rows(0).query("x <= 1")
    assert_fit_of(sr.solve(tmp_path, "y", chunk_rows=chunk_rows), kept)
    assert sr.solve(tmp_path / "kind=e", formula="y ~ x").rows["read"] == (kept.kind == "e").sum()


def test_a_column_that_the_table_gained_is_missing_in_older_rows(delta, tmp_path):
    later = rows(1).assign(z=rows(2).x)
    delta.write_deltalake(tmp_path, rows(0))
    delta.write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    assert_fit_of(sr.solve(tmp_path, "y"), pd.concat([rows(0), later], ignore_index=True))


def test_resuming_learns_the_appended_rows(delta, tmp_path):
    table, model = tmp_path / "t", tmp_path / "m"
    delta.write_deltalake(table, rows(0))
    sr.fit(table, "y", out=model)
    delta.write_deltalake(table, rows(1), mode="append")
    for _ in range(2):
        assert_fit_of(sr.fit(table, "y", out=model, resume=True), pd.concat([rows(0), rows(1)]))


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("change", ["overwrite", "delete"])
def test_resuming_a_rewritten_table_is_refused(delta, tmp_path, change, moved):
    table, model = tmp_path / "t", tmp_path / "m"
    delta.write_deltalake(table, rows(0))
    sr.fit(table, "y", out=model)
    if change == "overwrite":
        delta.write_deltalake(table, rows(1), mode="overwrite")
    else:
        delta.DeltaTable(table).delete("x > 1")
    if moved:
        table = shutil.move(table, tmp_path / "moved")
    with pytest.raises(sr.StreamregError, match="was rewritten after its rows were learned"):
        sr.fit(table, "y", out=model, resume=True)


def test_deletion_vectors_are_refused_once_there_is_one(delta, tmp_path):
    delta.write_deltalake(tmp_path, rows(0), configuration={"delta.enableDeletionVectors": "true"})
    assert_fit_of(sr.solve(tmp_path, "y"), rows(0))
    actions = map(json.loads, (tmp_path / "_delta_log" / f"{0:020}.json").read_text().splitlines())
    added = next(action["add"] for action in actions if "add" in action)
    vector = {
        "storageType": "i",
        "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L",
        "sizeInBytes": 44,
        "cardinality": 6,
    }
    commit = [{"remove": {"path": added["path"], "dataChange": True}}, {"add": added | {"deletionVector": vector}}]
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    with pytest.raises(sr.StreamregError, match="has deletion vectors"):
        sr.solve(tmp_path, "y")


def test_a_table_that_lacks_a_file_or_is_followed_is_refused(delta, tmp_path):
    delta.write_deltalake(tmp_path, rows(0))
    delta.write_deltalake(tmp_path, rows(1), mode="append")
    with pytest.raises(sr.StreamregError, match="--follow cannot read a Delta table"):
        sr.fit(tmp_path, "y", follow=True)
    next(tmp_path.glob("*.parquet")).unlink()
    with pytest.raises(sr.StreamregError, match="lacks its file"):
        sr.solve(tmp_path, "y")


def test_without_the_extra_a_delta_table_is_refused(write, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    write("{}", f"_delta_log/{0:020}.json")
    write(rows(0).to_parquet(), "part.parquet")
    with pytest.raises(sr.StreamregError, match="is a Delta table; this needs the 'delta' extra"):
        sr.solve(tmp_path, "y")


@pytest.mark.parametrize("given", ["", "t", "t/data", "t/data/day=1", "t/data/*/*.parquet"])
@pytest.mark.parametrize(("sign", "kind"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/a.commit", "Hudi")])
def test_other_tables_are_refused(write, tmp_path, given, sign, kind):
    write("{}", f"t/{sign}" if kind == "Iceberg" else f"t/data/{sign}")
    write(rows(0).to_parquet(), "t/data/day=1/a.parquet")
    with pytest.raises(sr.StreamregError, match=f"{kind} table"):
        sr.solve(tmp_path / given, "y")


WRITERS = {
    "a.parquet": pd.DataFrame.to_parquet,
    "a.csv": lambda frame: frame.to_csv(index=False),
    "a.jsonl": lambda frame: frame.to_json(orient="records", lines=True),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("levels_up", [0, 1, 3])
def test_a_folder_does_not_replace_a_column(write, name, levels_up):
    path = write(WRITERS[name](rows(0)), f"X=3/kind=e/{name}")
    assert_fit_of(sr.solve([path, *path.parents][levels_up], "y"), rows(0))


@pytest.mark.parametrize("name", WRITERS)
def test_a_folder_above_gives_a_column_that_is_named_and_not_stored(write, name):
    parts = rows(0).replace({"a b/c": "a", "d%20": "d"})
    paths = [write(WRITERS[name](part[["x", "y"]]), f"kind={kind}/{name}") for kind, part in parts.groupby("kind")]
    assert_fit_of(sr.solve([path.parent for path in paths], formula="y ~ x + kind"), parts)


@pytest.mark.parametrize("chunk_rows", [None, 17])
def test_a_page_that_fails_its_checksum_is_refused(tmp_path, chunk_rows):
    path = tmp_path / "a.parquet"
    rows(0).to_parquet(path, write_page_checksum=True, compression=None, use_dictionary=False)
    data = bytearray(path.read_bytes())
    data[data.index(rows(0).x[100].tobytes()) + 6] ^= 1
    path.write_bytes(data)
    with pytest.raises(sr.StreamregError, match="a.parquet is damaged: a page fails its checksum"):
        sr.solve(path, "y", chunk_rows=chunk_rows)


@pytest.mark.parametrize("chunk_rows", [None, 17])
def test_int96_times_do_not_wrap(tmp_path, chunk_rows):
    years = range(1500, 3000, 10)
    times = pa.array([datetime.datetime(year, 1, 1) for year in years], pa.timestamp("us"))
    table = pa.table({"t": times, "y": [float(year) for year in years]})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    run = sr.solve(tmp_path / "a.parquet", formula="y ~ t", chunk_rows=chunk_rows)
    assert np.asarray(run.predict(table)) == pytest.approx(list(years), abs=0.01)
