"""Softmax in `fit`: classes and labels that come late, resuming, and what is written and shown."""

import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from support import COMMAND

import streamreg as sr

NAMES = np.array(["pear", "apple", "fig", "cherry"])
COLUMNS = [f"p[{name}]" for name in sorted(NAMES)]


def fruit(rows=3000, third_from=0, seed=0):
    random = np.random.default_rng(seed)
    X, shop = random.normal(size=(rows, 2)), random.integers(0, 3, rows)
    margins = X @ np.array([[2, -2, 0, 1], [0, 1, 2, -2]]) + np.eye(4)[shop] + random.gumbel(size=(rows, 4))
    margins[:third_from, 2:] = -np.inf
    margins[[0, 1], [0, 1]] = np.inf
    columns = {"a": 50 * X[:, 0] + 900, "b": X[:, 1] / 40, "shop": np.array(list("uvw"))[shop]}
    return pd.DataFrame(columns | {"y": NAMES[margins.argmax(axis=1)]})


def parts(frame, rows):
    return (frame[start : start + rows] for start in range(0, len(frame), rows))


def online_figures(run):
    summary = run.summary()
    online = summary["online"]
    figures = {key: online[key] for key in ("progressive", "rolling", "rolling_accuracy")} | online["coef"]
    return figures | online["baselines"]["mean"] | {key: summary["ahead"][key] for key in ("online", "constant")}


def read(path):
    return pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)


@pytest.mark.parametrize("options", [{}, {"delay": 24}, {"lr": 0.05, "batch_size": 7}, {"l1": 0.001}])
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_late_third_class_gives_what_it_would_if_foreseen(tmp_path, options, suffix):
    frame, one, two = fruit(third_from=2300), tmp_path / f"1{suffix}", tmp_path / f"2{suffix}"
    whole = sr.fit(frame, "y", predictions=one, **options)
    late = sr.fit(parts(frame, 100), "y", predictions=two, **options)
    assert late.summary()["online"]["model"] == "softmax"
    assert online_figures(late) == pytest.approx(online_figures(whole), abs=1e-9)
    assert list(read(two)) == ["prediction", *COLUMNS]
    np.testing.assert_allclose(read(two)[COLUMNS], read(one)[COLUMNS], atol=1e-9)


def test_two_labels_stay_logistic_and_an_explicit_logistic_model_refuses_a_third():
    assert sr.fit(fruit(500, third_from=500), "y").summary()["online"]["model"] == "logistic"
    with pytest.raises(sr.StreamregError, match="third class"):
        sr.fit(fruit(500), "y", model="logistic")


def test_the_run_is_that_of_the_estimator():
    frame = fruit().drop(columns="shop")
    run, model = sr.fit(frame, "y"), sr.SoftmaxSGD().partial_fit(frame[["a", "b"]], frame["y"])
    np.testing.assert_allclose(run.online.coef_, model.coef_)
    np.testing.assert_allclose(run.predict(frame, weights="online")[COLUMNS], model.predict_proba(frame[["a", "b"]]))


@pytest.mark.parametrize("delay", [None, 24])
def test_the_figures_are_those_of_the_written_predictions(tmp_path, delay):
    frame = fruit()
    summary = sr.fit(frame, "y", predictions=tmp_path / "p.csv", delay=delay, window=500).summary()
    written, y, online = read(tmp_path / "p.csv")[-500:], frame["y"][-500:], summary["online"]
    assert online["rolling"] == pytest.approx(log_loss(y, written[COLUMNS]))
    assert online["rolling_accuracy"] == pytest.approx((written["prediction"] == y).mean())
    counts = pd.get_dummies(frame["y"]).cumsum().shift(1 + (delay or 0))[-500:] + 0.5
    base_rates = counts.div(counts.sum(axis=1), axis=0)
    assert online["baselines"]["mean"]["rolling"] == pytest.approx(log_loss(y, base_rates))
    ahead = summary["ahead"]
    assert ahead["online"] == pytest.approx(ahead["reference"], rel=0.05)
    assert ahead["online"] < 0.7 * ahead["constant"]


def late_by_id(frame, lag):
    rows = frame.drop(columns="y").assign(id=frame.index, order=frame.index)
    labels = frame[["y"]].assign(id=frame.index, order=frame.index + lag + 0.5)
    return pd.concat([rows, labels]).sort_values("order").drop(columns="order").reset_index(drop=True)


def test_labels_by_id_are_as_good_as_a_delay():
    frame = fruit(1500, third_from=700)
    by_id, delayed = sr.fit(parts(late_by_id(frame, 24), 90), "y", id="id"), sr.fit(frame, "y", delay=24)
    assert online_figures(by_id) == pytest.approx(online_figures(delayed), abs=1e-9)


@pytest.mark.parametrize("stop", [1000, 2200])
def test_resuming_with_rows_that_wait(tmp_path, stop):
    events = late_by_id(fruit(1500, third_from=700), 24).drop(index=range(31, 3000, 20))
    options = {"id": "id", "hold": 40}
    whole = sr.fit(events, "y", predictions=tmp_path / "whole.csv", **options)
    for part in events[:stop], events[stop:]:
        run = sr.fit(part, "y", out=tmp_path / "m", resume=True, predictions=tmp_path / "p.csv", **options)
    assert online_figures(run) == pytest.approx(online_figures(whole), abs=1e-9)
    assert online_figures(sr.load(tmp_path / "m")) == online_figures(run)
    np.testing.assert_allclose(*(read(tmp_path / name)[["id", *COLUMNS]] for name in ("p.csv", "whole.csv")), atol=1e-9)


def test_predictions_that_were_rewritten_after_the_checkpoint_are_cut_back(tmp_path):
    frame, saving = fruit(900, third_from=600), {"out": tmp_path / "m", "predictions": tmp_path / "p.csv"}
    sr.fit(frame[:500], "y", **saving)
    checkpoint = (tmp_path / "m").read_bytes()
    sr.fit(frame[500:], "y", resume=True, **saving)
    expected = read(tmp_path / "p.csv")
    (tmp_path / "m").write_bytes(checkpoint)
    sr.fit(frame[500:], "y", resume=True, chunk_rows=20, **saving)
    np.testing.assert_allclose(read(tmp_path / "p.csv")[COLUMNS], expected[COLUMNS], atol=1e-9)


def test_drift_is_told_by_class_and_term():
    frame = fruit(9000)
    frame.loc[6000:, "a"] = 1800 - frame["a"]
    run = sr.fit(frame, "y", epochs=2)
    assert 6000 < run.alerts[0]["row"] < 7000
    assert run.alerts[0]["terms"][0] in ("pear: a", "apple: a")
    assert run.alerts == sr.fit(frame, "y", chunk_rows=333).alerts
    assert "pear: a" in run.html()


@pytest.mark.parametrize("model", [[], ["--model", "softmax"]])
def test_a_pipe_whose_third_class_comes_late(tmp_path, model):
    lines = fruit(6000, third_from=5000).to_json(orient="records", lines=True)
    arguments = ["fit", "-", "--target", "y", "--json", "--chunk-rows", "500", "--predictions", tmp_path / "p.csv"]
    done = subprocess.run([*COMMAND, *arguments, *model], input=lines, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["classes"] == {"labels": sorted(NAMES)}
    np.testing.assert_allclose(read(tmp_path / "p.csv")[COLUMNS].sum(axis=1), np.ones(6000))


def test_on_later_rows_a_new_class_costs_the_online_weights_what_it_costs_the_constant():
    classes = ["a", "b", "c"] * 16 + [f"new {k}" for k in range(48)]  # each later row has a class of its own
    ahead = sr.fit({"x": np.arange(96.0) % 3, "y": classes}, "y", model="softmax").summary()["ahead"]
    assert ahead["online"] == pytest.approx(ahead["constant"])
