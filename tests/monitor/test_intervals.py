"""Conformal bounds: those of `fit --interval`, and those of `predict` for online weights."""

import numpy as np
import pandas as pd
import pytest
from support import frame_of, regression

import streamreg as sr

ROWS = 20_000
ERRORS = {
    "skewed": lambda random: random.lognormal(0, 1.5, ROWS),
    "heavy tails": lambda random: random.standard_cauchy(ROWS),
    "growing": lambda random: random.normal(size=ROWS) * np.geomspace(0.01, 100, ROWS),
    "a random walk": lambda random: random.normal(size=ROWS).cumsum(),
}


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize(("delay", "level"), [(0, 0.9), (24, 0.9), (24, 0.7), (100, 0.99)])
def test_bounds_cover_at_the_delay_and_the_summary_says_how_often(tmp_path, errors, delay, level):
    random = np.random.default_rng(0)
    x = random.normal(size=ROWS)
    y = 2 * x + ERRORS[errors](random)
    run = sr.fit({"x": x, "y": y}, "y", delay=delay, interval=level, predictions=tmp_path / "p.csv")
    written = pd.read_csv(tmp_path / "p.csv").assign(y=y).dropna()
    coverage = written["y"].between(written["lower"], written["upper"]).mean()
    assert len(written) > ROWS - 2 * delay - 20
    assert coverage == pytest.approx(level, abs=0.015)
    assert run.summary()["online"]["interval"]["coverage"] == pytest.approx(coverage, abs=1e-3)


def test_bounds_cover_again_soon_after_a_stuck_target(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 13_000))
    y[2000:12_000] = 0
    sr.fit({"x": x, "y": y}, "y", interval=0.9, predictions=tmp_path / "p.csv")
    after = pd.read_csv(tmp_path / "p.csv").assign(y=y)[12_200:]
    assert after["y"].between(after["lower"], after["upper"]).mean() == pytest.approx(0.9, abs=0.04)
    assert (after["upper"] - after["lower"]).max() < 6


def test_normal_errors_get_normal_widths():
    interval = sr.fit(frame_of(*regression(ROWS)), "y", interval=0.9).summary()["online"]["interval"]
    assert interval["mean_width"] == pytest.approx(2 * 1.645, rel=0.06)


def test_saved_online_weights_have_bounds_that_cover_new_rows(tmp_path):
    X, y = regression(40_000)
    frame = frame_of(X, y + np.random.default_rng(1).exponential(3, len(y)))
    sr.fit(frame[:30_000], "y", out=tmp_path / "m", reference=False)
    found = sr.load(tmp_path / "m").predict(frame[30_000:], interval=0.9)
    y = frame["y"][30_000:].to_numpy()
    assert [(y < found["lower"]).mean(), (y > found["upper"]).mean()] == pytest.approx([0.05, 0.05], abs=0.015)


def test_bounds_that_cannot_be_given_are_refused():
    X, y = regression(30)
    with pytest.raises(sr.StreamregError, match="too few"):
        sr.fit(frame_of(X, y), "y").predict(frame_of(X, y), weights="online", interval=0.99)
    with pytest.raises(sr.StreamregError, match="numeric target"):
        sr.fit(frame_of(X, y > 0), "y", interval=0.9)
    with pytest.raises(sr.StreamregError, match="between 0 and 1"):
        sr.fit(frame_of(X, y), "y", interval=90)
