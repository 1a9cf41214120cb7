"""The loss ahead, and the choice of weights that it makes after a feed."""

import numpy as np
import pandas as pd
import pytest
from support import frame_of, regression

import streamreg as sr


def test_the_loss_ahead_is_that_of_exact_fits_to_earlier_rows():
    X, y = regression(1000, 3)
    rows, errors, deviations = np.column_stack([np.ones(1000), X]), [], []
    for start in 512, 640, 768, 896:
        later = slice(start, start + 128)
        errors += list(y[later] - rows[later] @ np.linalg.lstsq(rows[:start], y[:start])[0])
        deviations += list(y[later] - y[:start].mean())
    ahead = sr.fit(frame_of(X, y), "y").summary()["ahead"]
    assert ahead["rows"] == 488
    assert ahead["loss"] == ahead["reference"] == pytest.approx(np.mean(np.square(errors)))
    assert ahead["constant"] == pytest.approx(np.mean(np.square(deviations)))
    assert ahead["r2"] == pytest.approx(1 - ahead["loss"] / y[512:].var())


@pytest.mark.parametrize("feed", [False, True])
def test_following_the_last_label_does_not_pass_for_a_model(feed):
    random = np.random.default_rng(0)
    temperatures = 10 * np.sin(np.arange(30_000) / 100) + random.normal(size=30_000) / 2
    frame = pd.DataFrame({"noise": random.normal(size=30_000), "y": temperatures})
    summary = sr.fit(iter(frame.to_dict("records")) if feed else frame, "y").summary()
    assert summary["online"]["r2"] > 0.98
    assert summary["ahead"]["r2"] == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize(("changes", "chosen"), [(False, "reference"), (True, "online")])
def test_a_feed_predicts_with_the_weights_that_did_better_on_later_rows(tmp_path, classes, changes, chosen):
    X, y = regression(50_000)
    y[36_000:] *= -1 if changes else 1
    frame = frame_of(X, y > 0 if classes else y)
    run = sr.fit(iter(frame.to_dict("records")), "y", out=tmp_path / "m")
    assert run.summary()["weights"] == sr.load(tmp_path / "m").summary()["weights"] == chosen
    assert (sr.load(tmp_path / "m").predict(frame[:50]) == run.predict(frame[:50], weights=chosen)).all()


def test_a_rising_base_rate_is_judged_by_the_loss_and_not_by_the_commoner_class():
    random = np.random.default_rng(0)
    x = random.normal(size=100_000)
    frame = pd.DataFrame({"x": x, "y": random.logistic(size=len(x)) < x + np.linspace(-6, 0, len(x))})
    summary = sr.fit(iter(frame.to_dict("records")), "y").summary()
    assert summary["ahead"]["online"] < 0.9 * summary["ahead"]["reference"]
    assert summary["weights"] == "online"


@pytest.mark.parametrize("rows", [40_000, 40_980])
@pytest.mark.parametrize("column", ["x0", "y"])
def test_a_reference_that_wild_rows_spoiled_after_it_was_judged_is_not_trusted(tmp_path, column, rows):
    X, y = regression(rows)
    frame = frame_of(X, y + 3 * X[:, 0])
    faulty = frame.copy()
    faulty.loc[38_000 : 38_029 if column == "x0" else 38_000, column] = 1e7
    sr.fit(iter(faulty.to_dict("records")), "y", out=tmp_path / "m")
    assert sr.load(tmp_path / "m").score(frame)["loss"] < 1.1
    whole = sr.fit(faulty, "y")
    assert (whole.summary()["weights"], whole.summary()["ahead"]["loss"]) == ("reference", None)
    assert "consider --weights online" in whole.html()


@pytest.mark.parametrize("chunk_rows", [17, 5000])
def test_chunks_do_not_change_it(chunk_rows):
    frame = frame_of(*regression(20_000))
    whole, cut = (sr.fit(frame, "y", chunk_rows=rows).summary()["ahead"] for rows in (20_000, chunk_rows))
    assert cut == pytest.approx(whole)
