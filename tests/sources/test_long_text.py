"""A column of documents is judged as it is, and not held."""

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import streamreg as sr
from streamreg.sources.base import Reading, Request
from streamreg.sources.opening import leading, open_source

ROWS = 2000


@pytest.fixture(params=["csv", "parquet"])
def path(request, tmp_path):
    table = pa.table(
        {
            "x": range(ROWS),
            "y": [2 * i + i % 2 for i in range(ROWS)],
            "body": ["word " * 5000 + str(i) for i in range(ROWS)],
            "g": ["a" * 300 + str(i % 2) for i in range(ROWS)],
        }
    )
    path = tmp_path / f"data.{request.param}"
    (pyarrow.csv.write_csv if request.param == "csv" else pq.write_table)(table, path)
    return path


def test_the_first_look_keeps_its_rows_but_not_their_text(path):
    source, request = open_source(path, Reading()), Request(("y",), others=True)
    assert all(piece.size < 26 << 20 for piece in source.sample(request, 10_000))
    batches = leading(source, request, patient=False)
    assert sum(batch.rows for batch in batches) == ROWS
    assert sum(batch.columns["body"].get_total_buffer_size() for batch in batches) < 1 << 20


def test_long_cells_that_differ_at_their_ends_are_told_apart(path):
    run = sr.solve(path, "y")
    assert run.reference.coef == pytest.approx({"x": 2, f"g[{'a' * 300}1]": 1})
