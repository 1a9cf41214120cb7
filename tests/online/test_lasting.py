"""The weights that `coef_` and a saved model have, and the scales under them."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from support import frame_of, regression

import streamreg as sr


def mse(learner, X, y):
    return np.mean((learner.predict(X) - y) ** 2)


def test_they_pass_over_errors_that_come_in_runs():
    random = np.random.default_rng(0)
    X = random.normal(size=(60_000, 2))
    spells = np.repeat(random.normal(size=(300, 2)), 200, axis=0)  # of the intercept, and of a slope
    y = X @ [2, -0.3] + 2 * spells[:, 0] + X[:, 1] * spells[:, 1] + random.normal(size=60_000)
    exact = np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y)[0]
    learner = sr.LMS().partial_fit(X, y)
    np.testing.assert_allclose(learner.coef_, exact[:2], atol=0.1)
    assert mse(learner, X, y) < 1.02 * np.mean((X @ exact[:2] + exact[2] - y) ** 2)


@pytest.mark.parametrize("before", [5000, 39_000, 400_000])
@pytest.mark.parametrize("change", [lambda y: -y, lambda y: y + 5], ids=["slopes", "level"])
def test_they_follow_a_lasting_change_within_10_000_rows(before, change):
    X, y = regression(before + 15_000)
    y[before:] = change(y[before:])
    learner = sr.LMS().partial_fit(X[:-5000], y[:-5000])
    assert mse(learner, X[-5000:], y[-5000:]) < 1.15


@pytest.mark.parametrize("seed", range(4))
def test_a_classifier_follows_a_lasting_change(seed):
    X, y = regression(65_000, seed=seed)
    labels = (y > np.median(y)) ^ (np.arange(len(y)) >= 50_000)
    learner = sr.LogisticSGD().partial_fit(X[:60_000], labels[:60_000])
    fresh = LogisticRegression(C=1e6).fit(X[50_000:60_000], labels[50_000:60_000])
    ours, best = (log_loss(labels[60_000:], model.predict_proba(X[60_000:])) for model in (learner, fresh))
    assert ours < 1.05 * best


def test_they_follow_a_new_slope_under_errors_that_come_in_runs():
    random = np.random.default_rng(0)
    x, errors = random.normal(size=60_000), lfilter([0.19**0.5], [1, -0.9], random.normal(size=60_000))
    y = np.where(np.arange(60_000) < 50_000, 1, 2) * x + errors
    assert sr.LMS().partial_fit(x[:, None], y).coef_ == pytest.approx([2], abs=0.1)


def test_a_very_rare_class_is_learned():
    random = np.random.default_rng(0)
    x = random.normal(size=(1_000_000, 1))
    margins = x[:, 0] - 11
    labels = random.logistic(size=len(x)) < margins
    learner = sr.LogisticSGD().partial_fit(x, labels)
    assert log_loss(labels, learner.predict_proba(x)) < 1.1 * log_loss(labels, 1 / (1 + np.exp(-margins)))


def test_a_rare_large_value_that_the_target_follows_is_no_false_reading():
    X, y = regression(40_000, 1)
    X[500::1000], errors = 1e4, np.random.default_rng(1).normal(size=len(y))
    run = sr.fit(frame_of(X, 2 * X[:, 0] + errors), "y", window=10_000)
    assert run.summary()["online"]["rolling"] < 0.2 * np.var(2 * X)  # clipped, they would leave all of it
    assert run.online.coef_ == pytest.approx([2], rel=0.1)


FAULTS = {
    "a code that recurs": lambda x: np.where(
        (np.arange(len(x)) % 1000 == 999) & (np.arange(len(x)) < 24_000), 65535, x
    ),
    "60 wild rows": lambda x: np.concatenate([np.full(60, 1e9), x[60:]]),
    "30 rows at a sensor's limit": lambda x: np.concatenate([np.full(30, 65535), x[30:]]),
    "a long run of a code": lambda x: np.concatenate([np.full(3000, -9876), x[3000:]]),
    "another level": lambda x: x + 1e4,
    "a smaller unit": lambda x: x * 1e3,
    "a larger unit": lambda x: x / 1e3,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("start", [0, 3000, 150_000])
def test_a_feature_is_of_use_again_25_000_rows_after_a_fault(fault, start):
    X, y = regression(start + 27_000, 3)
    y += 3 * X[:, 0]
    X[start:, 0] = FAULTS[fault](X[start:, 0])
    run = sr.fit(frame_of(X[:-2000], y[:-2000]), "y", reference=False)
    assert run.summary()["online"]["rolling"] < 1.25
    assert mse(run.online, X[-2000:], y[-2000:]) < 1.25


def test_an_unseen_level_counts_as_average():
    random = np.random.default_rng(0)
    kinds = random.integers(0, 4, 20_000)
    run = sr.fit(pd.DataFrame({"kind": np.array(list("abcd"))[kinds], "y": 100 + 10.0 * kinds}), "y")
    assert run.predict({"kind": ["new"]}, weights="online") == pytest.approx(115, abs=1.5)
