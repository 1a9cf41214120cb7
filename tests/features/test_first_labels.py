"""Labels that share keys with the features, and come before any label has met its row."""

import numpy as np
import pytest
from support import regression

import streamreg as sr
from streamreg.features.waiting import Waiting

X, Y = regression(60, 2)
ROWS = [{"id": i, "a": X[i, 0], "b": X[i, 1], "site": "pq"[i % 2]} for i in range(60)]
LABELS = [{"id": i, "b": X[i, 1], "site": "pq"[i % 2], "y": Y[i]} for i in range(60)]
ORDERS = {
    "labels first": LABELS + ROWS,
    "one row first": ROWS[:1] + LABELS[1:] + LABELS[:1] + ROWS[1:],
    "rows reversed": LABELS + ROWS[::-1],
}


@pytest.mark.parametrize("source", [list, iter])
@pytest.mark.parametrize("chunk_rows", [1, 13, 1000])
@pytest.mark.parametrize("order", ORDERS)
def test_each_label_is_learned_with_its_row(order, chunk_rows, source):
    run = sr.fit(source(ORDERS[order]), "y", id="id", chunk_rows=chunk_rows)
    assert run.rows["used"] == 60
    assert all(reason.startswith("joined") for reason in run.rows["skipped"])
    expected = np.linalg.lstsq(np.c_[X, np.arange(60) % 2, np.ones(60)], Y)[0]
    assert run.summary()["reference"]["coef"]["a"] == pytest.approx(expected[0])


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize("options", [{"weight": "w"}, {"missing": "drop"}])
def test_a_label_takes_what_it_lacks_from_its_row(options, is_early):
    weights = 1.0 + np.arange(60) % 3 if "weight" in options else np.ones(60)
    rows = [row | {"w": w} for row, w in zip(ROWS, weights, strict=True)]
    ordinary = {"id": 99, "a": 1.0, "site": "p", "y": 50.0}
    records = [*(LABELS + rows if is_early else rows + LABELS), ordinary]
    run = sr.fit(records, "y", id="id", features=["a", "b", "site"], **options)
    assert run.rows["used"] == 60
    assert run.rows["skipped"]["missing weight" if "weight" in options else "missing feature"] == 1
    root = np.sqrt(weights)
    expected = np.linalg.lstsq(np.c_[X, np.arange(60) % 2, np.ones(60)] * root[:, None], Y * root)[0]
    assert run.summary()["reference"]["coef"]["a"] == pytest.approx(expected[0])


def test_a_run_that_cannot_learn_them_again_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(Waiting, "without_past", lambda waiting: waiting)  # as when a run is stopped
    for part in LABELS, ROWS:
        run = sr.fit(iter(part), "y", id="id", out=tmp_path / "m", resume=True)
    assert "were learned as rows" in str(run.summary()["notes"])
