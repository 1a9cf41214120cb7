import csv

import numpy as np
import pandas as pd
import pytest
from support import table

import streamreg as sr
from streamreg.river import iter_rows

FRAME = table()


@pytest.fixture(scope="module")
def run():
    return sr.fit(FRAME, "y")


def test_data_that_ended_predicts_with_its_reference(run):
    assert (run.predict(FRAME) == run.predict(FRAME, weights="reference")).all()
    assert np.nanmean((run.predict(FRAME) - FRAME["y"]) ** 2) == pytest.approx(run.reference.loss)


def test_what_was_never_seen_counts_as_average():
    run = sr.solve({"x": [1, 3, 1, 3], "k": list("aabb"), "y": [1, 3, 11, 13]}, "y")
    assert run.predict({"x": [None, 2, 2], "k": ["a", "new", None]}) == pytest.approx([2, 7, 7])


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_one_output_row_for_each_input_row(run, write, tmp_path, name):
    path = write("Report\nKIND;b;a;flag\np;0,01;5000;true\n;;;\nnew;oops;1;no\nq;0\nq;0;5100;false\n")
    with pytest.raises(sr.StreamregError, match="line 5, column 'b'"):
        run.predict(path, out=tmp_path / name)
    assert [file.name for file in tmp_path.iterdir()] == ["data.csv"]
    run.predict(path, out=tmp_path / name, on_error="skip")
    found = (pd.read_csv if "csv" in name else pd.read_parquet)(tmp_path / name)["prediction"]
    assert found.isna().tolist() == [False, False, True, True, False]
    assert found[0] == pytest.approx(run.predict([{"kind": "p", "b": 0.01, "a": 5000, "flag": True}])[0])


@pytest.mark.parametrize("source", [FRAME.drop(columns="b"), FRAME.drop(columns="b").to_dict("records")])
def test_an_absent_column_is_an_error(run, source):
    with pytest.raises(sr.StreamregError, match="no column 'b'"):
        run.predict(source)


def test_every_verb_treats_a_bad_dict_alike():
    records = [{"x": x, "y": 2 * x} for x in range(20)] + [{"x": "oops", "y": 1}]
    solved = sr.solve(records, "y")
    assert solved.rows["skipped"] == sr.fit(records, "y").rows["skipped"] == {"unreadable value": 1}
    assert solved.predict(records)[-2:] == pytest.approx([38, np.nan], nan_ok=True)
    assert len(list(iter_rows(records, "y"))) == 20


def test_a_run_is_read_only():
    run = sr.fit({"x": [1, 2, 3], "y": [2, 4, 7]}, "y")
    before = run.summary()
    run.online.partial_fit([[9]], [0])
    run.moments.update([[9]], [0])
    run.reference.coef["x"] = run.reference.linear.dense[0] = 99
    with pytest.raises(AttributeError):
        run.reference = None
    assert run.summary() == before


def test_kept_text_stays_text_in_a_spreadsheet(run, tmp_path):
    notes = ["=1+1", "@SUM(A1)", "-2+3", "-5", 'a,"b"\nc', "007"]
    run.predict(FRAME[:6].assign(**{"=name": notes}), keep=["=name"], out=tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["'=name", "'=1+1", "'@SUM(A1)", "'-2+3", *notes[3:]]


def test_arrays_and_empty_tables():
    run = sr.solve({"a": [1, 2, 3], "b": [1, 0, 1], "y": [2, 2, 4]}, "y")
    assert run.predict(np.array([[5, 1]])) == pytest.approx([6])
    assert len(run.predict(pd.DataFrame({"a": [], "b": []}))) == 0
