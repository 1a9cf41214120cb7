"""Layouts and kinds of source."""

import dask.dataframe as dd
import fsspec
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_same, table

import streamreg as sr

FRAME = table(900)


@pytest.fixture(scope="module")
def expected():
    return sr.fit(FRAME, "y")


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "csv.zip", "csv.zst", "jsonl", "jsonl.gz", "txt"])
def test_formats_and_compression(tmp_path, suffix, expected):
    path = tmp_path / f"data.{suffix}"
    if "jsonl" in suffix:
        FRAME.to_json(path, orient="records", lines=True)
    elif "zst" in suffix:
        with pa.output_stream(path) as file:
            file.write(FRAME.to_csv(index=False).encode())
    else:
        FRAME.to_csv(path, index=False)
    assert_same(sr.fit(path, "y"), expected)


@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy(),
        lambda frame: frame.astype({"kind": "category", "a": "Float64"}),
        lambda frame: dd.from_pandas(frame, npartitions=4),
        lambda frame: iter([frame[:0], frame[:500], pl.from_pandas(frame[500:])]),
        lambda frame: pa.Table.from_pandas(frame).to_reader(100),
        lambda frame: frame.to_dict("records"),
        lambda frame: iter(frame.to_dict("records")),
    ],
)
def test_python_sources(convert, expected):
    assert_same(sr.fit(convert(FRAME), "y"), expected)


def test_shards_differ_in_order_type_and_case_and_sort_naturally(tmp_path, expected):
    for k in range(12):
        part = FRAME[75 * k : 75 * (k + 1)]
        part = part.iloc[:, ::-1].rename(columns=str.upper).astype({"FLAG": "int8"}) if k % 3 == 2 else part
        part.to_csv(tmp_path / f"part.{k}.csv", index=False) if k % 2 else part.to_parquet(
            tmp_path / f"part.{k}.parquet"
        )
    FRAME[:0].to_csv(tmp_path / "part.5b.csv", index=False)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README.md").write_text("about")
    assert_same(sr.fit(tmp_path, "y"), expected)
    assert_same(sr.fit(f"{tmp_path}/part.*", "y"), expected)


def test_each_link_and_each_mention_of_a_file_is_read(tmp_path):
    FRAME.to_parquet(path := tmp_path / "1.parquet")
    (tmp_path / "2.parquet").symlink_to(path)
    (tmp_path / "3.parquet").hardlink_to(path)
    assert sr.fit([tmp_path, path], "y").rows["read"] == 4 * len(FRAME)


def test_hive_folders_are_columns(tmp_path):
    frame = FRAME.assign(year=2000 + FRAME.index % 3)
    pq.write_to_dataset(pa.Table.from_pandas(frame), tmp_path / "run=1" / "set", ["year", "kind"])
    found, wanted = (sr.solve(source, "y").reference.coef for source in (tmp_path / "run=1" / "set", frame))
    assert found == pytest.approx(wanted)


def test_an_fsspec_url(expected):
    for name, data in ("a.parquet", FRAME[:400].to_parquet()), ("b.csv", FRAME[400:].to_csv(index=False).encode()):
        with fsspec.open(f"memory://sets/{name}", "wb") as file:
            file.write(data)
    assert_same(sr.fit("memory://sets/*", "y"), expected)


@pytest.mark.parametrize("name", ["cut.parquet", "cut.csv.gz"])
def test_a_truncated_file_is_named(tmp_path, name):
    FRAME.to_parquet(tmp_path / name) if "parquet" in name else FRAME.to_csv(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-900])
    with pytest.raises(sr.StreamregError, match=f"{name} is.*cut off"):
        sr.fit(tmp_path / name, "y")


def test_a_later_file_that_lacks_a_column_is_an_error(tmp_path):
    FRAME.to_parquet(tmp_path / "1.parquet")
    FRAME.drop(columns="b").to_parquet(tmp_path / "2.parquet")
    with pytest.raises(sr.StreamregError, match="2.parquet has no column 'b'"):
        sr.fit(tmp_path, "y")


def test_json_lines_with_bad_records_and_mixed_types(write):
    lines = [
        '{"x": 1, "y": 2}',
        "",
        "[1]",
        '{"x": "2", "y": 4}',
        '{"x": 3,',
        '{"x": {"a": 1}, "y": 1}',
        '{"Y": 8, "X": 4}',
    ]
    path = write("\n".join(lines), "data.jsonl")
    with pytest.raises(sr.StreamregError, match="line 3: this is not a record"):
        sr.fit(path, "y")
    run = sr.fit(path, "y", on_error="skip")
    assert (run.rows["skipped"], run.reference.coef) == ({"not a record": 2, "unreadable value": 1}, {"x": 2})


def test_a_frame_is_not_changed():
    frame = FRAME.copy()
    sr.fit(frame, "y", weight="a", missing="drop")
    pd.testing.assert_frame_equal(frame, FRAME)
