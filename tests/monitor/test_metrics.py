import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river.drift import PageHinkley
from sklearn import metrics
from support import frame_of, regression, table

import streamreg as sr
from streamreg import families
from streamreg.monitor import drift
from streamreg.monitor.metrics import Metrics


def scored(y, p, weights=None, classes=False, rows=1000):
    made = Metrics(families.default(classes), rows, 0.0)
    made.add(np.array(y, float), np.array(p, float), weights and np.array(weights, float), None)
    return made.figures()


def test_worked_examples():
    assert scored([0, 10], [0, 0], [1, 99])["mae"] == pytest.approx(9.9)
    assert scored([1e9] + [1] * 10, [0] * 11, rows=10)["rolling"] == 1
    assert scored([0, 1], [1, 0], classes=True)["progressive"] == pytest.approx(-np.log(1e-15))
    run = sr.fit({"x": [1000, -1000, 1000, -1000], "y": [True, False, False, True]}, "y", lr=1.0, standardize=False)
    assert 5 < run.summary()["online"]["progressive"] < 35


@pytest.mark.parametrize("classes", [False, True])
def test_figures_are_scikit_learns(tmp_path, classes):
    frame = table(3000, gaps=False, classes=classes).assign(w=np.arange(3000) % 3 + 1.0)
    run = sr.fit(frame, "y", weight="w", window=500, predictions=tmp_path / "p.parquet", chunk_rows=77)
    p, w = pd.read_parquet(tmp_path / "p.parquet")["prediction"].to_numpy(), frame["w"].to_numpy()
    y, found = (frame["y"] == "up" if classes else frame["y"]).to_numpy(), run.summary()["online"]
    loss = metrics.log_loss if classes else metrics.mean_squared_error

    def window(score, values=p, end=3000):
        return score(y[end - 500 : end], values[end - 500 : end], sample_weight=w[end - 500 : end])

    expected = {"progressive": loss(y, p, sample_weight=w), "rolling": window(loss)}
    if classes:
        expected |= {
            "rolling_auc": window(metrics.roc_auc_score),
            "rolling_accuracy": window(metrics.accuracy_score, p > 0.5),
        }
    else:
        expected |= {"r2": metrics.r2_score(y, p, sample_weight=w), "rolling_mae": window(metrics.mean_absolute_error)}
        expected["loss"] = loss(y, run.predict(frame, weights="online"), sample_weight=w)
        assert found["baselines"]["last"]["rolling"] == pytest.approx(window(loss, np.roll(y, 1)))
        assert found["baselines"]["mean"]["rolling"] == pytest.approx(
            window(loss, np.roll((w * y).cumsum() / w.cumsum(), 1))
        )
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    point = run.history.iloc[100]
    assert point["rolling"] == pytest.approx(window(loss, end=int(point["row"])))


@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%d %b %Y %H:%M", None])
def test_a_window_by_duration(spelling):
    times = pd.Series(pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(600) ** 2 // 600, "min"))
    frame = table(600, gaps=False).assign(at=times.dt.strftime(spelling) if spelling else times)
    inside = int((times > times.iloc[-1] - pd.Timedelta("15min")).sum())
    found, expected = (sr.fit(frame, "y", window=size, chunk_rows=50).summary()["online"] for size in ("15min", inside))
    assert (found["window_rows"], found["rolling"]) == (inside, expected["rolling"])


def test_a_wrong_time_does_not_stop_the_window():
    frame = table(600, gaps=False).assign(t=np.where(np.arange(600) == 10, 1e12, np.arange(600)))
    assert sr.fit(frame, "y", window="1min", time="t").summary()["online"]["window_rows"] == 60


@given(st.lists(st.floats(-2, 6), min_size=16, max_size=16))
def test_the_change_test_is_rivers_page_hinkley(scores):
    oracle = PageHinkley(min_instances=1, delta=drift.ALLOWANCE, threshold=drift.THRESHOLD, alpha=1.0, mode="up")
    alarms = [oracle.update(score) or oracle.drift_detected for score in [0.0] * drift.USUAL_TICKS + scores]
    assert drift.page_hinkley(scores) == any(alarms)


NOISE = {
    "normal": lambda r, n: r.normal(size=n),
    "heavy": lambda r, n: r.standard_t(2, n),
    "none": lambda r, n: np.zeros(n),
}


@pytest.mark.parametrize("noise", NOISE)
def test_no_alarm_without_drift(noise):
    random = np.random.default_rng(0)
    blocks = (
        frame_of(X := random.normal(size=(500_000, 3)), X.sum(axis=1) + NOISE[noise](random, 500_000))
        for _ in range(20)
    )
    run = sr.fit(blocks, "y", reference=False)
    assert run.rows["used"] == 10_000_000
    assert len(run.alerts) <= 1


@pytest.mark.parametrize("model", ["lms", "logistic"])
@pytest.mark.parametrize("lr", ["auto", 0.01])
def test_a_change_is_flagged_soon_with_the_term_that_moved(model, lr, tmp_path):
    X, y = regression(30_000)
    y[20_000:] += 5 * X[20_000:, 3]
    frame, reports = frame_of(X, y > 1.5 if model == "logistic" else y), []
    run = sr.fit(frame, "y", lr=lr, log=tmp_path / "log", callback=reports.append)
    alert = run.alerts[0]
    assert 20_000 < alert["row"] <= 22_000
    assert alert["weights"][0]["term"] == "x3"
    assert sr.fit(frame, "y", lr=lr, chunk_rows=123).alerts == run.alerts
    logged = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert logged == reports
    assert [found for report in logged for found in report["alerts"]] == run.alerts
    assert logged[-1]["row"] == 30_000


def test_an_alert_names_a_mean_that_moved():
    X, y = regression(10_000)
    y += 3 * X[:, 2]
    X[8000:, 2] += 4
    assert sr.fit(frame_of(X, y), "y").alerts[0]["means"][0]["term"] == "x2"
