"""Labels that come twice, too late or too early."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from support import assert_same, regression

import streamreg as sr
from streamreg.features.waiting import Waiting

X, Y = regression(60, 2)


def row(i):
    return {"id": i, "a": X[i, 0], "b": X[i, 1], "site": "pq"[i % 2]}


def label(i):
    return {"id": i, "site": "pq"[i % 2], "y": Y[i]}


def whole(i):
    return row(i) | label(i)


@pytest.mark.parametrize("form", [label, whole])
def test_a_repeated_label_is_not_learned(form):
    run = sr.fit([record for i in range(60) for record in (row(i), form(i), form(i))], "y", id="id")
    assert run.rows["skipped"] == {"joined to its label": 60, "repeated label": 60}
    assert_same(run, sr.fit([record for i in range(60) for record in (row(i), form(i))], "y", id="id"))


@pytest.mark.parametrize("hold", [5, 40])
def test_the_label_of_an_expired_row_is_not_learned(hold):
    run = sr.fit([*map(row, range(60)), *map(label, range(60))], "y", id="id", hold=hold)
    assert run.rows["used"] == hold
    assert not [name for name in run.summary()["reference"]["coef"] if "missing" in name]


def test_an_ordinary_row_with_a_gap_is_still_learned():
    records = [row(0), label(0), whole(1), whole(2) | {"a": None}, whole(0) | {"y": 7.0}]
    assert sr.fit(records, "y", id="id").rows["used"] == 4


@pytest.mark.parametrize("cut", [7, 30])
def test_an_early_label_waits_and_its_row_is_predicted_without_it(tmp_path, cut):
    late = [row(0), label(0), row(1), label(1), *map(whole, range(2, 60))]
    early = [*late[:4], *map(label, range(2, 60)), label(5), *map(row, range(2, 60)), label(0)]
    expected = sr.fit(late, "y", id="id", predictions=tmp_path / "late.csv")
    for part in early[:cut], early[cut:]:
        run = sr.fit(part, "y", id="id", out=tmp_path / "m", resume=True, predictions=tmp_path / "early.csv")
    strays = {"repeated label": 1, "waiting for its row": 1}  # the first run finished, and so forgot row 0
    assert run.rows["skipped"] == {"joined to its label": 2, "joined to its row": 58, **strays}
    assert run.summary()["reference"]["coef"] == pytest.approx(expected.summary()["reference"]["coef"])
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "early.csv"), pd.read_csv(tmp_path / "late.csv"))


@pytest.mark.parametrize("names", [("no", "yes"), ("yes", "no")])
def test_early_labels_keep_their_class_and_weight(tmp_path, names):
    labels = [{"id": i, "y": names[i >= 30], "w": 2} for i in range(60)]
    rows = [{"id": i, "x": float(i >= 30) + X[i, 0] / 9} for i in range(60)]
    for part in [rows[0], *labels[:30]], [*labels[30:], *rows[1:]]:
        run = sr.fit(part, "y", id="id", weight="w", out=tmp_path / "m", resume=True)
    assert run.rows["used"] == 60
    low, high = np.asarray(run.predict({"x": [0.0, 1.0]}))
    assert (high > low) == (names[1] == "yes")


def test_a_feed_may_begin_with_labels_that_share_most_keys():
    records = [*(label(i) | {"b": X[i, 1]} for i in range(60)), *map(row, range(60))]
    assert sr.fit(records, "y", id="id").rows["skipped"] == {"joined to its row": 60}


def test_a_label_that_was_taken_for_a_row_shows_what_the_others_look_like():
    records = [row(0), *(record for i in range(1, 60) for record in (label(i) | {"b": X[i, 1]}, row(i)))]
    assert sr.fit(records, "y", id="id", chunk_rows=1).rows["skipped"]["joined to its row"] == 59


def test_a_finished_run_keeps_no_id_of_a_row_that_it_learned(tmp_path):
    records = [make(i) | {"id": f"patient-{i}"} for i in range(40) for make in (row, label)]
    sr.fit(records, "y", id="id", out=tmp_path / "m")
    assert b"patient" not in zipfile.ZipFile(tmp_path / "m").read("model.json")


@pytest.mark.parametrize(("keys", "each"), [("abcd", 2), ("abcd", 1), ("abcdefghij", 3)])
def test_sparse_rows_are_learned_after_a_full_one_without_a_target(keys, each):
    rng = np.random.default_rng(0)
    sparse = [
        {"id": i, "y": i / 10} | {key: rng.normal() for key in rng.choice(list(keys), each, replace=False).tolist()}
        for i in range(300)
    ]
    records = [{"id": 999} | dict.fromkeys(keys, 1.5), *sparse]
    assert sr.fit(iter(records), "y", id="id").rows["used"] == 300


@pytest.mark.parametrize("form", [label, whole])
@pytest.mark.parametrize("gap", [{}, {"b": None}])
def test_rows_under_joined_ids_are_learned_whatever_their_target(form, gap):
    joined = [*map(row, range(10)), *(form(i) | {"y": i % 2} for i in range(10))]
    again = [row(i) | gap | {"id": i % 10, "y": int(Y[i] > 0)} for i in range(10, 60)]
    assert sr.fit(joined + again, "y", id="id").rows["used"] == 60


def test_a_first_label_waits_though_its_row_is_in_a_later_chunk():
    records = [row(0), *map(label, range(1, 60)), *map(row, range(1, 60))]
    assert sr.fit(records, "y", id="id", chunk_rows=1).rows["skipped"]["joined to its row"] == 59


def test_a_checkpoint_knows_a_repeat_of_a_whole_label(tmp_path, monkeypatch):
    monkeypatch.setattr(Waiting, "without_past", lambda waiting: waiting)  # as when a run is stopped
    for part in [*map(row, range(30)), *map(whole, range(30))], map(whole, range(60)):
        run = sr.fit(list(part), "y", id="id", out=tmp_path / "m", resume=True)
    assert run.rows["skipped"] == {"joined to its label": 30, "repeated label": 30}
