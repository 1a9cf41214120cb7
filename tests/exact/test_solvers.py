"""Each solver against an independent oracle."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model
from support import frame_of, regression, table

import streamreg as sr
from streamreg.exact import folds

X, y = regression(400, 6)
X = X * [1, 10, 0.1, 3, 1, 1] + [0, 50, 1, 0, 0, -4]
Z, W = (X - X.mean(axis=0)) / X.std(axis=0), np.random.default_rng(1).uniform(0.2, 3, 400)
MOMENTS = sr.Moments().update(X, y)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_the_table_is_statsmodels(intercept, weighted, tmp_path):
    frame = frame_of(X, y).assign(w=W if weighted else 1.0)
    design = sm.add_constant(X) if intercept else X
    oracle = sm.WLS(y, design, frame["w"].to_numpy()).fit(method="qr")
    fit = sr.solve(frame, "y", weight="w", intercept=intercept, out=tmp_path / "m").reference
    expected = np.column_stack([oracle.params, oracle.bse, oracle.tvalues, oracle.pvalues, oracle.conf_int()])
    np.testing.assert_allclose(fit.table(), expected, rtol=1e-8)
    np.testing.assert_allclose(fit.covariance(), oracle.cov_params(), rtol=1e-8)
    ours = [fit.r2, fit.sigma2, fit.log_likelihood, fit.aic, fit.bic]
    assert ours == pytest.approx([oracle.rsquared, oracle.scale, oracle.llf, oracle.aic, oracle.bic], rel=1e-10)
    intervals = sr.load(tmp_path / "m").predict(frame[:9], interval=0.9)[["lower", "upper"]]
    np.testing.assert_allclose(intervals, oracle.get_prediction(design[:9], weights=1.0).conf_int(True, 0.1), rtol=1e-9)
    robust = sr.solve(frame, "y", weight="w", intercept=intercept, robust_errors=True).reference
    np.testing.assert_allclose(robust.table()["stderr"], oracle.HC1_se, rtol=1e-8)


def test_levels_and_missing_values_are_terms_as_in_r():
    frame = table()
    filled = frame.assign(a=frame["a"].fillna(0), gap=frame["a"].isna(), kind=frame["kind"].fillna("zzz"))
    oracle = smf.ols("y ~ a + I(1.0 * gap) + b + I(1.0 * flag) + kind", filled).fit()
    order = ["Intercept", "a", "I(1.0 * gap)", "b", "I(1.0 * flag)", *(f"kind[T.{k}]" for k in ("p", "q", "r", "zzz"))]
    fit = sr.solve(frame, "y").reference
    assert list(fit.coef) == ["a", "a[missing]", "b", "flag", "kind[p]", "kind[q]", "kind[r]", "kind[missing]"]
    np.testing.assert_allclose(fit.table()[["coef", "stderr"]].T, [oracle.params[order], oracle.bse[order]], rtol=1e-8)
    complete = sr.solve(frame, "y", missing="drop")
    assert complete.rows["used"] == len(frame.dropna())
    assert complete.reference.r2 == pytest.approx(smf.ols("y ~ a + b + flag + kind", frame).fit().rsquared)


@given(st.sampled_from([0, 1e-3, 0.05, 0.4, 9]), st.sampled_from([1e-3, 0.3, 0]), st.booleans())
def test_ridge_lasso_and_elastic_net(l1, l2, standardize):
    l2 = l2 or 0.1 * (not l1)
    if l1:
        oracle = linear_model.ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-14, max_iter=100_000)
    else:
        oracle = linear_model.Ridge(400 * l2)
    oracle.fit(Z if standardize else X, y)
    fit = MOMENTS.solve(l1, l2, standardize=standardize)
    np.testing.assert_allclose(fit.coef_ * (X.std(axis=0) if standardize else 1), oracle.coef_, atol=1e-8)
    np.testing.assert_allclose(fit.predict(X), oracle.predict(Z if standardize else X), atol=1e-7)
    assert ((fit.coef_ == 0) == (oracle.coef_ == 0)).all()


@pytest.mark.parametrize("shape", [(20, 60), (300, 12)])
def test_the_lasso_is_optimal_on_wide_and_nearly_collinear_designs(shape):
    A, b = regression(*shape)
    A[:, 1], A[:, 3] = A[:, 0] + 1e-5 * A[:, 1], A[:, 2]
    A = (A - A.mean(axis=0)) / A.std(axis=0)
    for (l1, _), row in sr.Moments().update(A, b).path().iterrows():
        w = row.to_numpy()[1:]
        slope = A.T @ (b - row.iloc[0] - A @ w) / len(b)
        assert np.abs(slope).max() <= l1 + 1e-9
        np.testing.assert_allclose(slope[w != 0], l1 * np.sign(w[w != 0]), atol=1e-9)


def test_paths_and_bounds_agree_with_single_solves():
    np.testing.assert_allclose(MOMENTS.path(l2=[1, 0.1]).iloc[1, 1:], MOMENTS.solve(l2=0.1).coef_, rtol=1e-9)
    lasso, ridge = MOMENTS.constrained(l1_norm=0.7), MOMENTS.constrained(l2_norm_squared=0.2)
    assert np.abs(lasso.coef_ * X.std(axis=0)).sum() == pytest.approx(0.7)
    assert ((ridge.coef_ * X.std(axis=0)) ** 2).sum() == pytest.approx(0.2)
    assert lasso.coef == pytest.approx(MOMENTS.solve(l1=lasso.l1).coef)
    assert MOMENTS.constrained(l1_norm=1e3).l1 == 0


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_cross_validation_is_that_of_refitting_each_fold(penalty, tmp_path):
    frame = frame_of(X, y)
    frame.to_csv(tmp_path / "d.csv", index=False)
    fit = sr.solve(frame, "y", **{penalty: "cv"}).reference
    assert sr.solve(tmp_path / "d.csv", "y", chunk_rows=7, **{penalty: "cv"}).reference.coef == pytest.approx(fit.coef)
    fold, size, errors = folds.assign(0, 400), getattr(fit, penalty), []
    for k in range(5):
        A = (X - X[fold != k].mean(axis=0)) / X[fold != k].std(axis=0)
        model = (
            linear_model.Lasso(size, tol=1e-13, max_iter=100_000) if penalty == "l1" else linear_model.Ridge(320 * size)
        )
        errors += list(model.fit(A[fold != k], y[fold != k]).predict(A[fold == k]) - y[fold == k])
    assert min(fit.path["cv_mse"]) == pytest.approx(np.mean(np.square(errors)), rel=1e-8)


@given(st.integers(0, 999), st.integers(0, 10), st.sampled_from([8, 60]))
def test_best_subset_is_that_of_brute_force(seed, size, rows):
    A, b = regression(rows, 9, seed)
    A[:, 8] = A[:, 0] - A[:, 1]
    designs = (np.column_stack([np.ones(rows), A[:, list(c)]]) for c in itertools.combinations(range(9), min(size, 9)))
    least = min(np.mean((D @ np.linalg.lstsq(D, b)[0] - b) ** 2) for D in designs)
    fit = sr.Moments().update(A, b).best_subset(size)
    assert fit.loss == pytest.approx(least, abs=1e-9)
    assert np.count_nonzero(fit.coef_) <= size


def test_best_subset_takes_34_terms_and_refuses_41():
    A, noise = np.random.default_rng(0).normal(size=(500, 41)), np.random.default_rng(1).normal(size=500)
    fit = sr.solve(frame_of(A[:, :34], A[:, :34:3].sum(axis=1) + noise), "y", best_subset=12).reference
    assert np.flatnonzero(fit.coef_).tolist() == list(range(0, 34, 3))
    with pytest.raises(sr.StreamregError, match="at most 40 terms.*lasso"):
        sr.solve(frame_of(A, noise), "y", best_subset=3)


def test_the_posterior():
    fit = sr.Moments(intercept=False, standardize=False).update(X, y).posterior(2.0, 0.01)
    covariance = np.linalg.inv(X.T @ X / 2 + np.eye(6) / 0.01)
    np.testing.assert_allclose(fit.coef_, covariance @ X.T @ y / 2, rtol=1e-9)
    np.testing.assert_allclose(fit.covariance(), covariance, rtol=1e-8)
    np.testing.assert_allclose(fit.predictive_variance(X[:5]), 2 + ((X[:5] @ covariance) * X[:5]).sum(axis=1))


def test_ridge_standard_errors_are_the_sandwich():
    fit = sr.Moments(intercept=False, standardize=False).update(Z, y).solve(l2=0.5)
    inverse = np.linalg.inv(Z.T @ Z + 200 * np.eye(6))
    np.testing.assert_allclose(fit.covariance(), fit.sigma2 * inverse @ Z.T @ Z @ inverse, rtol=1e-8)


def test_batch_gradient_descent():
    A, a, curve = sm.add_constant(Z), np.zeros(7), []
    for _ in range(50):
        a = a + 1e-4 * A.T @ (y - A @ a)
        curve.append(np.mean((y - A @ a) ** 2))
    fit = sr.Moments().update(Z, y).gradient_descent(1e-4, 50)
    np.testing.assert_allclose([fit.intercept, *fit.coef_, *fit.curve], [*a, *curve], rtol=1e-10)
    with pytest.raises(sr.StreamregError, match="diverge"):
        MOMENTS.gradient_descent(1.0)


def test_logistic_is_maximum_likelihood():
    labels = y + 2 * np.random.default_rng(2).logistic(size=400) > 1.5
    oracle = sm.GLM(labels, sm.add_constant(X), sm.families.Binomial(), var_weights=W).fit(tol=1e-13)
    frame = frame_of(X, labels).assign(w=W)
    fit = sr.solve(frame, "y", weight="w", chunk_rows=50).reference
    np.testing.assert_allclose(
        fit.table()[["coef", "stderr", "p"]].T, [oracle.params, oracle.bse, oracle.pvalues], rtol=1e-5
    )
    assert (fit.log_likelihood, fit.separation) == (pytest.approx(oracle.llf), False)
    one_pass = sr.fit(frame, "y", weight="w").reference
    np.testing.assert_allclose(one_pass.table()[["coef", "stderr"]].T, [oracle.params, oracle.bse], rtol=0.01)
    assert one_pass.approximate
    for l1, l2 in (0, 0.05), (0.02, 0.01):
        options = {"C": 1 / (400 * (l1 + l2)), "l1_ratio": l1 / (l1 + l2), "tol": 1e-12, "max_iter": 10**5}
        oracle = linear_model.LogisticRegression(solver="saga", random_state=0, **options).fit(Z, labels)
        fit = sr.solve(frame_of(X, labels), "y", l1=l1, l2=l2).reference
        np.testing.assert_allclose(fit.coef_ * X.std(axis=0), oracle.coef_[0], atol=1e-6)


@pytest.mark.parametrize("complete", [True, False])
def test_separation_is_named_and_its_weights_are_finite(complete):
    frame = frame_of(X, X[:, 0] > 0 if complete else (y > 1.5) | (np.arange(400) < 9))
    frame["rare"] = np.where(np.arange(400) < 9, "r", "common")
    run = sr.solve(frame, "y")
    assert run.reference.separation
    assert "Separation" in run.summary()["notes"][0]
    assert np.isfinite([*run.reference.coef_, *sr.fit(frame, "y").reference.coef_]).all()


def test_a_file_sorted_by_class_still_gets_the_right_reference():
    A, b = regression(80_000, 3)
    frame = frame_of(A, b > 1.5).sort_values("y")
    assert sr.fit(frame, "y").reference.coef == pytest.approx(sr.solve(frame, "y").reference.coef, rel=1e-3)


@pytest.mark.parametrize("rows", [399, 400])
def test_huber_is_statsmodels_rlm(rows):
    spoilt = (y + 40 * (np.arange(400) % 13 == 0))[:rows]
    oracle = sm.RLM(spoilt, sm.add_constant(X[:rows])).fit(conv="coefs", tol=1e-13, maxiter=500)
    fit = sr.solve(frame_of(X[:rows], spoilt), "y", model="huber", chunk_rows=90).reference
    np.testing.assert_allclose(fit.table()[["coef", "stderr"]].T, [oracle.params, oracle.bse], rtol=1e-5)
    assert fit.scale == pytest.approx(oracle.scale, rel=1e-5)


def test_half_life_is_weighted_least_squares_and_survives_constant_rows():
    oracle = sm.WLS(y, sm.add_constant(X), 2 ** (np.arange(400) / 50)).fit()
    frame = frame_of(X, y)
    for chunk_rows in 17, 1000:
        fit = sr.fit(frame, "y", half_life=50, chunk_rows=chunk_rows).reference
        np.testing.assert_allclose([fit.intercept, *fit.coef_], oracle.params, rtol=1e-9)
    stuck = pd.concat([frame, frame.iloc[[7] * 100_000]])
    assert sr.fit(stuck, "y", half_life=50, chunk_rows=999).predict(frame[7:8]) == pytest.approx(y[7])
    fit = sr.fit(pd.concat([stuck, *[frame] * 9]), "y", half_life=50, chunk_rows=999).reference
    np.testing.assert_allclose([fit.intercept, *fit.coef_], oracle.params, rtol=1e-8)
