"""The softmax estimator and its River wrapper, against a naive loop and scikit-learn's optimum."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import river.checks
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

import streamreg as sr
from streamreg.river import SoftmaxSGDClassifier


def classes(rows, count=4, width=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, width))
    margins = X @ random.normal(size=(width, count)) + random.normal(size=count)
    return X, (margins + random.gumbel(size=margins.shape)).argmax(axis=1)


def textbook(X, y, weights, known, lr, l2, batch_size):
    """Classes are numbered by arrival, and each starts from zero at its first row."""
    X = np.column_stack([np.ones(len(X)), X])
    W = np.zeros((y.max() + 1, X.shape[1]))
    for start in range(0, len(y), batch_size):
        gradient = np.zeros_like(W)
        for i in range(start, start + batch_size):
            known = max(known, y[i] + 1)
            errors = special.softmax(W[:known] @ X[i]) - (np.arange(known) == y[i])
            gradient[:known] += weights[i] * np.outer(errors, X[i]) / batch_size
        gradient[:, 1:] += l2 * W[:, 1:]
        W -= lr * gradient
    return W


@pytest.mark.parametrize("declared", [None, [0, 1, 2, 3]])
@pytest.mark.parametrize(("l2", "batch_size"), [(0.0, 1), (0.1, 1), (0.1, 8)])
def test_a_fixed_rate_takes_the_textbook_step(declared, l2, batch_size):
    X, y = classes(400)
    y = pd.factorize(y)[0]
    y[:150] = np.minimum(y[:150], 2)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    model = sr.SoftmaxSGD(0.05, l2=l2, batch_size=batch_size, standardize=False).partial_fit(X, y, weights, declared)
    expected = textbook(X, y, weights, 4 if declared else 2, 0.05, l2, batch_size)
    np.testing.assert_allclose(np.column_stack([model.intercept_, model.coef_]), expected, atol=1e-10)


@pytest.mark.parametrize("count", [3, 10])
def test_one_pass_over_unscaled_rows_comes_near_the_optimum(count):
    X, y = classes(60_000, count, 8)
    best = log_loss(y, LogisticRegression(C=1e6).fit(X, y).predict_proba(X))
    X = X * 10.0 ** np.arange(-3, 5) + 1000
    assert log_loss(y, sr.SoftmaxSGD().partial_fit(X, y).predict_proba(X)) < 1.02 * best


@pytest.mark.parametrize("options", [{}, {"l1": 0.01}, {"lr": 0.1, "batch_size": 7}])
def test_chunks_and_pickling_change_nothing_though_a_class_comes_late(options):
    X, y = classes(900, 5)
    y[:400] = np.minimum(y[:400], 1)
    X[::17, 1] = np.nan
    whole, parts = sr.SoftmaxSGD(**options).partial_fit(X, y), sr.SoftmaxSGD(**options)
    for start in range(0, len(y), 37):
        parts = pickle.loads(pickle.dumps(parts.partial_fit(X[start : start + 37], y[start : start + 37])))
    np.testing.assert_allclose(parts.predict_proba(X), whole.predict_proba(X), atol=1e-12)


def test_two_classes_are_learned_as_by_the_logistic_learner():
    X, y = classes(500, 2)
    np.testing.assert_allclose(*(kind().partial_fit(X, y).predict_proba(X) for kind in (sr.SoftmaxSGD, sr.LogisticSGD)))


def test_a_penalised_pass_comes_near_the_penalised_optimum():
    X, y = classes(30_000)
    expected = LogisticRegression(C=1 / (0.05 * len(y))).fit(X, y).predict_proba(X)
    assert abs(sr.SoftmaxSGD(l2=0.05).partial_fit(X, y).predict_proba(X) - expected).mean() < 0.01


def test_rows_sorted_by_class_are_fitted_as_a_whole():
    X, y = classes(4000)
    order = np.argsort(y)
    assert sr.SoftmaxSGD().fit(X[order], y[order]).score(X, y) > LogisticRegression().fit(X, y).score(X, y) - 0.02


def test_a_wide_sparse_matrix():
    y = np.random.default_rng(0).integers(0, 5, 3000)
    X = sparse.csr_matrix((np.full(len(y), 7.0), (np.arange(len(y)), 100 * y + np.arange(len(y)) % 20)), (len(y), 900))
    assert sr.SoftmaxSGD().fit(X, y).score(X, y) == 1


def test_a_thousand_classes_and_no_more():
    y = np.arange(1001)
    model = sr.SoftmaxSGD().partial_fit(y[:1000, None], y[:1000])
    assert model.predict_proba([[3]]).sum() == pytest.approx(1)
    with pytest.raises(sr.StreamregError, match="no target"):
        model.partial_fit([[0]], [1000])


def test_the_checks_of_scikit_learn():
    results = check_estimator(sr.SoftmaxSGD(), on_fail=None, on_skip=None)
    of_logistic = check_estimator(sr.LogisticSGD(), on_fail=None, on_skip=None)
    failed = [{found["check_name"] for found in each if found["status"] == "failed"} for each in (results, of_logistic)]
    assert failed[0] <= failed[1]


def test_the_checks_of_river():
    river.checks.check_estimator(SoftmaxSGDClassifier())


def test_the_wrapper_learns_rows_and_frames_as_the_estimator_does():
    X, y = classes(600)
    frame, labels = pd.DataFrame(X, columns=list("abc")), pd.Series(np.array(list("wxyz"))[y])
    by_row, by_frame = SoftmaxSGDClassifier(), SoftmaxSGDClassifier()
    assert by_row.predict_one({"a": 1.0}) is None
    for k, (x, label) in enumerate(zip(frame.to_dict("records"), labels, strict=True)):
        by_row.predict_proba_one(x)
        by_row.learn_one(x, label)
        by_row = copy.deepcopy(by_row) if k % 100 == 0 else by_row
    by_frame.learn_many(frame, labels)
    expected = sr.SoftmaxSGD(delay=0).partial_fit(frame, labels).predict_proba(frame)
    np.testing.assert_allclose(by_frame.predict_proba_many(frame)[list("wxyz")], expected, atol=1e-9)
    assert by_row.predict_proba_one(frame.iloc[5].to_dict()) == pytest.approx(
        dict(zip("wxyz", expected[5], strict=True))
    )
    assert by_row.predict_many(frame).tolist() == [list("wxyz")[k] for k in expected.argmax(axis=1)]
    assert by_row.weights.keys() == set("wxyz")


def test_the_wrapper_takes_levels_and_keys_that_come_late():
    model = SoftmaxSGDClassifier()
    for i in range(900):
        model.learn_one({"colour": "rgb"[i % 3], f"word{i % 50}": 1} | ({"x": i / 7} if i > 300 else {}), i % 3)
    assert [model.predict_one({"colour": colour}) for colour in "rgb"] == [0, 1, 2]
