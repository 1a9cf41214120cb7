"""`--delay`, and what late labels do to the learner and the baselines."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import frame_of, regression, table

import streamreg as sr
from streamreg.river import LMSRegressor

TEXTBOOK = {"lr": 0.01, "standardize": False}


def replay(source, folder, **options):
    run = sr.fit(source, "y", predictions=folder / "p.csv", overwrite=True, **options)
    return run, pd.read_csv(folder / "p.csv")["prediction"].to_numpy()


def textbook_loop(X, y, known_before):
    """LMS that has learned the first `known_before[i]` rows when it predicts row i."""
    rows, weights, learned, predictions = np.column_stack([np.ones(len(X)), X]), np.zeros(X.shape[1] + 1), 0, []
    for i, known in enumerate([*known_before, len(X)]):
        for j in range(learned, known):
            weights += TEXTBOOK["lr"] * (y[j] - rows[j] @ weights) * rows[j]
        learned = max(learned, known)
        predictions += [rows[i] @ weights] if i < len(X) else []
    return np.array(predictions), weights


def random_walk(rows, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame({"x": random.normal(size=rows), "y": random.normal(size=rows).cumsum()})


@given(st.integers(0, 220), st.sampled_from([1, 7, 64, 1000]))
def test_a_fixed_rate_takes_the_textbook_step_when_each_label_comes(tmp_path_factory, delay, chunk_rows):
    X, y = regression(200, 2)
    expected, weights = textbook_loop(X, y, np.maximum(np.arange(200) - delay, 0))
    run, found = replay(frame_of(X, y), tmp_path_factory.mktemp("d"), delay=delay, chunk_rows=chunk_rows, **TEXTBOOK)
    np.testing.assert_allclose(found, expected, atol=1e-12)
    np.testing.assert_allclose(run.online.coef_, weights[1:], atol=1e-12)
    assert (run.rows["read"], run.rows["used"]) == (200, 200)
    assert run.summary()["online"]["progressive"] == pytest.approx(np.mean((expected - y) ** 2))
    assert run.summary()["online"]["delay"] == delay


@given(st.integers(0, 1000), st.sampled_from([1, 13, 1000]))
def test_a_duration_follows_the_clock(tmp_path_factory, seed, chunk_rows):
    X, y = regression(150, 2)
    minutes = np.random.default_rng(seed).choice([0, 1, 5, 200], 150, p=[0.3, 0.4, 0.28, 0.02]).cumsum()
    frame = frame_of(X, y).assign(at=pd.Timestamp("2026-01-01") + pd.to_timedelta(minutes, "min"))
    expected, _ = textbook_loop(X, y, np.searchsorted(minutes, minutes - 30, "right"))
    options = {"time": "at", "delay": "30min", "chunk_rows": chunk_rows, **TEXTBOOK}
    np.testing.assert_allclose(replay(frame, tmp_path_factory.mktemp("t"), **options)[1], expected, atol=1e-12)


@given(st.integers(1, 60), st.sampled_from([1, 9, 1000]), st.booleans())
def test_auto_gives_the_same_predictions_as_when_labels_come_by_id(tmp_path_factory, delay, chunk_rows, classes):
    frame, folder = table(300, classes=classes).dropna(subset="y").reset_index(drop=True), tmp_path_factory.mktemp("i")
    features = frame.drop(columns="y").assign(id=frame.index).to_dict("records")
    events = [*enumerate(features), *((i + delay + 0.5, {"id": i, "y": y}) for i, y in enumerate(frame["y"]))]
    records = [record for _, record in sorted(events, key=lambda event: event[0])]
    model = "logistic" if classes else "lms"
    _, by_id = replay(records, folder, id="id", model=model)
    _, delayed = replay(frame, folder, delay=delay, chunk_rows=chunk_rows, model=model)
    np.testing.assert_allclose(delayed, by_id, atol=1e-9)


@given(st.integers(0, 299), st.integers(1, 50))
def test_no_prediction_depends_on_a_label_that_had_not_come(tmp_path_factory, row, delay):
    frame, folder = random_walk(300), tmp_path_factory.mktemp("f")
    changed = frame.assign(y=frame["y"].where(frame.index < row, 1000.0))
    one, two = (replay(rows, folder, delay=delay)[1] for rows in (frame, changed))
    assert (one[: row + delay + 1] == two[: row + delay + 1]).all()


def test_a_stopped_run_keeps_the_labels_that_it_holds_back(tmp_path):
    frame = random_walk(3000)
    options = {"delay": 700, "interval": 0.8, "chunk_rows": 100, "resume": True}
    whole = sr.fit(frame, "y", out=tmp_path / "a", predictions=tmp_path / "a.csv", **options)
    for report in sr.watch(frame, "y", out=tmp_path / "b", predictions=tmp_path / "b.csv", **options):
        if report["row"] > 500:
            break
    assert sr.load(tmp_path / "b").rows["skipped"]["waiting for its label"] == 701
    resumed = sr.fit(frame, "y", out=tmp_path / "b", predictions=tmp_path / "b.csv", **options)
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    assert resumed.summary()["online"]["interval"] == whole.summary()["online"]["interval"]


def test_baselines_get_their_labels_as_late_as_the_model():
    frame = random_walk(5000)
    y, known = frame["y"], frame["y"].shift(101)
    baselines = sr.fit(frame, "y", delay=100, window=4000).summary()["online"]["baselines"]
    assert baselines["last"]["rolling"] == pytest.approx(((y - known) ** 2)[-4000:].mean())
    assert baselines["mean"]["rolling"] == pytest.approx(((y - known.expanding().mean()) ** 2)[-4000:].mean())


def fleeting_errors(rows=20_000):
    """The last label tells much about the next row, and nothing about one 100 rows on."""
    random = np.random.default_rng(0)
    x, errors = random.normal(size=rows), np.convolve(random.normal(size=rows + 19), np.ones(20) / 20**0.5, "valid")
    return x[:, None], 3 * x + errors


def test_it_stops_following_the_last_label_where_that_no_longer_pays():
    frame = frame_of(*fleeting_errors())
    prompt, late = (sr.fit(frame, "y", delay=delay, window=15_000).summary() for delay in (0, 100))
    assert prompt["online"]["rolling"] < 0.2 * prompt["reference"]["loss"]
    assert late["online"]["rolling"] < 1.1 * late["reference"]["loss"]


def test_estimators_and_wrappers_predict_for_their_delay():
    X, y = fleeting_errors()
    native, wrapper, errors = sr.LMS(delay=100), LMSRegressor(delay=100), []
    for start in range(0, len(y) - 200, 100):
        rows, later = slice(start, start + 100), slice(start + 190, start + 200)
        native.partial_fit(X[rows], y[rows])
        wrapper.learn_many(pd.DataFrame(X[rows]), y[rows])
        np.testing.assert_allclose(wrapper.predict_many(pd.DataFrame(X[later])), native.predict(X[later]), atol=1e-9)
        errors.append(native.predict(X[later]) - y[later])
    assert np.mean(np.square(errors[50:])) < 1.2


@pytest.mark.parametrize("chunk_rows", [7, 1000])
@pytest.mark.parametrize("minutes", [np.arange(300)[::-1], np.where(np.arange(300) == 100, 10**8, np.arange(300))])
def test_times_that_would_stop_the_clock_are_refused(minutes, chunk_rows):
    frame = random_walk(300).assign(at=pd.Timestamp("2026-01-01") + pd.to_timedelta(minutes, "min"))
    with pytest.raises(sr.StreamregError, match="not in time order"):
        sr.fit(frame, "y", time="at", delay="30min", chunk_rows=chunk_rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": -1}, "--delay"),
        ({"delay": "soon"}, "--delay"),
        ({"delay": "1h"}, "--time"),
        ({"delay": 5, "id": "x"}, "--id"),
        ({"delay": 50, "hold": 10}, "--hold"),
    ],
)
def test_a_delay_that_cannot_be_replayed_is_refused(options, message):
    with pytest.raises(sr.StreamregError, match=message):
        sr.fit(random_walk(100), "y", **options)
