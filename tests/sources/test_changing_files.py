"""A file that changes while a run reads it."""

import gzip
import os
import pickle

import pandas as pd
import pytest

import streamreg as sr
from streamreg.sources.base import Reading, Request
from streamreg.sources.files import buffer, planning, text
from streamreg.sources.files.listing import Listing

ROWS = 60_000
REQUEST = Request(("x", "y"))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(planning, "CHUNK_BYTES", 1 << 14)
    for module in buffer, text:
        monkeypatch.setattr(module, "OPENING_BYTES", 1 << 14)


def content(name, first=100_000, rows=ROWS):
    frame = pd.DataFrame({"x": range(first, first + rows), "y": 1.5})
    if name.endswith(".parquet"):
        return frame.to_parquet(row_group_size=1000, compression=None)
    data = frame.to_csv(index=False).encode()
    return gzip.compress(data, compresslevel=0) if name.endswith(".gz") else data


def listed(path):
    os.utime(path, (0, 0))  # so that any later write shows, however coarse the clock
    return Listing(str(path)).files()[0]


def read(file, after_first_piece=bool, chunk_rows=1000):
    values = []
    for number, piece in enumerate(planning.plan_file(file, REQUEST, Reading(chunk_rows=chunk_rows), None)):
        if batch := piece.read(REQUEST):
            values += map(int, batch.columns["x"].to_pylist())
        if number == 0:
            after_first_piece()
    return values


CHANGES = {
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "same size": lambda path: path.write_bytes(content(path.name, 500_000)),
    "longer": lambda path: path.write_bytes(content(path.name, 500_000, ROWS + 5000)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("name", "rows"), [("a.csv", 1000), ("a.csv.gz", 1000), ("a.parquet", 1000), ("a.parquet", 99)]
)
def test_a_change_in_place_stops_the_run(write, name, rows, change):
    path = write(content(name), name)
    with pytest.raises(sr.StreamregError, match="was replaced or changed while it was read"):
        read(listed(path), lambda: CHANGES[change](path), rows)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_file_renamed_over_it_is_never_mixed_in(write, name):
    path = write(content(name), name)
    other = write(content(name, 500_000), "other")
    file = listed(path)
    with pytest.raises(sr.StreamregError, match="was replaced"):
        assert read(file, lambda: other.replace(path)) == list(range(100_000, 100_000 + ROWS))
        read(file)  # a second pass


def test_a_file_that_only_grew_is_read(write):
    path = write(content("a.csv"))
    file = listed(path)

    def append():
        with path.open("a") as stream:
            stream.write("7,1.5\n")

    assert read(file, append) == [*range(100_000, 100_000 + ROWS), 7]
    assert read(file, append)[ROWS:] == [7, 7]


def test_a_worker_that_reads_for_itself_notices(write):
    path = write(content("a.csv"))
    request = Request(("x", "y"), remote=True)
    sent = pickle.dumps(next(planning.plan_file(listed(path), request, Reading(), None)))
    assert pickle.loads(sent).read(request).rows
    CHANGES["same size"](path)
    with pytest.raises(sr.StreamregError, match="was replaced"):
        pickle.loads(sent).read(request)
