"""A numeric rate against a naive loop, and against River."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import linear_model, optim
from support import frame_of, regression

import streamreg as sr
from streamreg.river import LMSRegressor, LogisticSGDClassifier, RidgeSGDRegressor


def naive(X, y, w, lr, l1=0.0, l2=0.0, batch=1, logistic=False, epochs=1, intercept=True):
    """Every term decays on every step. L1 is the cumulative penalty."""
    value, threshold, bias, predictions = np.zeros(X.shape[1]), 0.0, 0.0, []

    def weights():
        return np.sign(value) * np.maximum(abs(value) - threshold, 0)

    for start in list(range(0, len(y), batch)) * epochs:
        rows = slice(start, start + batch)
        p = X[rows] @ weights() + bias
        p = 1 / (1 + np.exp(-p)) if logistic else p
        error = (y[rows] - p) * w[rows]
        value = value * (1 - lr * l2) + lr * error @ X[rows] / len(p)
        threshold = threshold * (1 - lr * l2) + lr * l1
        bias += intercept * lr * error.mean()
        predictions += list(p)
    return bias, weights(), np.array(predictions[: len(y)])


@given(
    seed=st.integers(0, 99),
    features=st.integers(1, 40),
    l1=st.sampled_from([0, 0.05]),
    l2=st.sampled_from([0, 0.3]),
    batch=st.sampled_from([1, 1, 7, 64]),
    logistic=st.booleans(),
    epochs=st.integers(1, 2),
    intercept=st.booleans(),
    chunk_rows=st.sampled_from([13, 1000]),
)
def test_dense_and_lazy_sparse_terms_match_an_eager_loop(
    tmp_path_factory, seed, features, l1, l2, batch, logistic, epochs, intercept, chunk_rows
):
    random = np.random.default_rng(seed)
    X, y = regression(200, features, seed)
    y = (y > 1.5).astype(float) if logistic else y
    X[1:, 0][random.random(199) < 0.1] = np.nan
    kind, w = random.choice(list("abcd"), 200, p=[0.6, 0.3, 0.07, 0.03]), random.uniform(0.5, 2, 200)
    out = tmp_path_factory.mktemp("textbook") / "p.csv"
    run = sr.fit(
        frame_of(X, y).assign(kind=kind, w=w),
        "y",
        **{"model": "logistic" if logistic else "lms", "lr": 0.005, "l1": l1, "l2": l2, "batch_size": batch},
        **{"standardize": False, "weight": "w", "epochs": epochs, "intercept": intercept},
        **{"chunk_rows": chunk_rows, "predictions": out},
    )
    design = np.column_stack([np.nan_to_num(X[:, 0]), np.isnan(X[:, 0]), X[:, 1:], pd.get_dummies(kind)])
    bias, weights, predictions = naive(design, y, w, 0.005, l1, l2, batch, logistic, epochs, intercept)
    np.testing.assert_allclose([run.online.intercept_, *run.online.coef_], [bias, *weights], atol=1e-10, rtol=0)
    np.testing.assert_allclose(pd.read_csv(out)["prediction"], predictions, atol=1e-10, rtol=0)


@pytest.mark.parametrize("order", "CF")
def test_batches_count_rows_of_the_stream_not_of_the_call(order):
    X, y = regression(320, 11)
    learner = sr.LMS(lr=0.02, standardize=False, batch_size=32)
    for rows in np.array_split(np.arange(320), 7):
        learner.partial_fit(np.asarray(X[rows], order=order), y[rows])
    np.testing.assert_allclose(learner.coef_, naive(X, y, np.ones(320), 0.02, batch=32)[1], atol=1e-12)


@pytest.mark.parametrize("kind", ["lms", "ridge", "lasso", "logistic"])
def test_weights_equal_rivers_with_its_conventions_mapped(kind):
    X, y = regression(500)
    lr, l2, l1 = 0.01, 0.2 * (kind == "ridge"), 0.1 * (kind == "lasso")
    if kind == "logistic":
        ours = LogisticSGDClassifier(lr, standardize=False)
        theirs, y = linear_model.LogisticRegression(optim.SGD(lr), intercept_lr=lr), y > 1.5
    else:  # River's squared loss has twice our gradient
        ours = (RidgeSGDRegressor if l2 else LMSRegressor)(lr, l1, l2, standardize=False)
        theirs = linear_model.LinearRegression(optim.SGD(lr / 2), l2=2 * l2, l1=2 * l1, intercept_lr=lr / 2)
    for k, (row, target) in enumerate(zip(X.tolist(), y.tolist(), strict=True)):
        x = {j: value for j, value in enumerate(row) if l1 or l2 or (k + j) % 4}  # keys come and go
        ours.learn_one(x, target)
        theirs.learn_one(x, target)
    assert ours.weights == pytest.approx(theirs.weights, abs=1e-10)
    assert ours.intercept_ == pytest.approx(theirs.intercept, abs=1e-10)


def test_a_rate_that_diverges_names_the_remedy_and_leaves_finite_weights():
    X, y = regression()
    learner = sr.LMS(lr=0.1, standardize=False)
    with pytest.raises(sr.StreamregError, match="diverged.*--lr auto"):
        learner.partial_fit(100 * X, y)
    assert np.isfinite(learner.coef_).all()


def test_tol_stops_the_epochs():
    run = sr.fit(frame_of(*regression()), "y", lr=0.001, epochs=500, tol=1e-4)
    losses = run.epoch_losses
    assert abs(losses[-1] - losses[-2]) < 1e-4 <= abs(losses[-2] - losses[-3])
    assert run.rows["read"] == 300
