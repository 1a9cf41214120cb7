"""The exact fits of counts, amounts, proportions and quantiles, against statsmodels and linear programming."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.optimize import linprog

import streamreg
from streamreg.core.arrays import to_block
from streamreg.exact import passes
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.reweighing import PassInMemory
from streamreg.families import LOGISTIC

LOG = sm.families.links.Log()
ORACLES = {
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, var_power=1.5),
}
STATISTICS = {"deviance": "deviance", "null_deviance": "null_deviance", "dispersion": "scale", "aic": "aic"}


def claims(model, rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.uniform(0, 900, rows), "e": rng.uniform(0.1, 3, rows)})
    means = table.e * np.exp(0.7 * table.a - table.b / 1000)
    counts = rng.poisson(means)
    targets = {"poisson": counts, "gamma": rng.gamma(0.7, means), "tweedie": rng.gamma(2 * counts, 30)}
    return table.assign(y=targets[model], w=rng.uniform(0.5, 2, rows))


def assert_matches(solution, oracle, coef=1e-6, rest=1e-4):
    table = solution.table()
    assert (abs(table.coef.to_numpy() - oracle.params) <= coef * np.maximum(abs(oracle.params), oracle.bse)).all()
    np.testing.assert_allclose(table.stderr, oracle.bse, rtol=rest)
    for ours, theirs in STATISTICS.items():
        if not (ours == "aic" and solution.approximate and np.isnan(solution.aic)):
            assert solution.summary()[ours] == pytest.approx(getattr(oracle, theirs), rel=rest), ours
    assert not solution.separation


def glm(model, table):
    design = sm.add_constant(table[["a", "b"]])
    return sm.GLM(table.y, design, ORACLES[model], exposure=table.e, var_weights=table.w).fit(tol=1e-13)


@pytest.mark.parametrize(("model", "name"), [("poisson", "cpunish"), ("gamma", "scotland"), ("tweedie", "cpunish")])
def test_published_data(model, name):
    data = getattr(sm.datasets, name).load_pandas()
    solution = streamreg.solve(data.exog.assign(y=data.endog), "y", model=model).reference
    oracle = sm.GLM(data.endog, sm.add_constant(data.exog), ORACLES[model]).fit(tol=1e-14, maxiter=1000)
    assert_matches(solution, oracle, coef=1e-5 if model == "tweedie" else 1e-6)


@pytest.mark.parametrize("model", ORACLES)
def test_exposure_and_weights(model, tmp_path):
    table, path = claims(model, 2000), tmp_path / "model"
    solution = streamreg.solve(table, "y", model=model, exposure="e", weight="w", out=path).reference
    oracle = glm(model, table)
    assert_matches(solution, oracle)
    assert solution.constant == pytest.approx(oracle.null[0] / table.e[0], rel=1e-5)
    assert_matches(streamreg.load(path).reference, oracle)


@pytest.mark.parametrize("model", ORACLES)
@pytest.mark.parametrize("rows", [2000, 50_000])
def test_reference_of_one_pass(model, rows):
    table = claims(model, rows)
    solution = streamreg.fit(table, "y", model=model, exposure="e", weight="w").reference
    assert_matches(solution, glm(model, table), coef=0.01, rest=0.005)
    assert not solution.unreliable


@pytest.mark.parametrize("model", [*ORACLES, "quantile"])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
@pytest.mark.parametrize("command", [streamreg.solve, streamreg.fit])
def test_the_targets_unit_changes_nothing(model, unit, command):
    table = claims("gamma", 500)[["a", "b", "y"]]
    plain, scaled = (command(table.assign(y=table.y * by), "y", model=model).reference for by in (1, unit))
    np.testing.assert_allclose(scaled.coef_ / (unit if model == "quantile" else 1), plain.coef_, rtol=1e-5)


@pytest.mark.parametrize("model", ["poisson", "tweedie"])
@pytest.mark.parametrize("level", ["p", "r", "pqr"])
def test_a_level_of_zeros_is_separation(model, level):
    table = claims(model, 600)[["a", "y"]].assign(g=list("pqr") * 200)
    table.loc[table.g.isin(list(level)), "y"] = 0
    assert streamreg.solve(table, "y", model=model).reference.separation
    assert np.isfinite(streamreg.fit(table, "y", model=model).reference.coef_).all()


@pytest.mark.parametrize("model", ORACLES)
def test_a_late_wild_value_overflows_nothing(model):
    table = claims(model, 20_000)[["a", "b", "y"]]
    table.loc[19_000, "a"] = 1e5
    exact, reference = (run(table, "y", model=model).reference for run in (streamreg.solve, streamreg.fit))
    assert reference.loss == pytest.approx(exact.loss, rel=0.005)


@pytest.mark.parametrize("model", ORACLES)
def test_ridge_is_stationary(model):
    table = claims(model, 1000)
    solution = streamreg.solve(table, "y", model=model, features=["a", "b"], exposure="e", l2=0.1).reference
    X = table[["a", "b"]].to_numpy()
    means = solution.predict(X) * table.e
    pulls = (table.y - means) * means ** (1 - solution.family.parameter)
    np.testing.assert_allclose(pulls @ X / len(X), 0.1 * solution.coef_ * X.var(axis=0), rtol=1e-6)


def pinball(errors, level):
    return np.mean(errors * (level - (errors < 0)))


def least_pinball(X, y, level):
    design = sparse.csr_matrix(np.column_stack([np.ones(len(y)), X]).T)
    return -linprog(-y, A_eq=design, b_eq=np.zeros(design.shape[0]), bounds=(level - 1, level)).fun / len(y)


def noisy(kind, rows):
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.uniform(0, 4, rows), rng.normal(size=rows), rng.random(rows) < 0.01])
    targets = {
        "unequal": X[:, 0] + (1 + X[:, 0]) * rng.normal(size=rows),
        "heavy": 1e6 + X[:, 1] + rng.standard_cauchy(rows),
        "discrete": rng.poisson(1 + X[:, 2], rows),
        "zeros": (rng.random(rows) < 0.2) * rng.lognormal(X[:, 0]),
    }
    y = targets[kind].astype(float)
    return X, y, pd.DataFrame(X, columns=list("abc")).assign(y=y)


@pytest.mark.parametrize("kind", ["unequal", "heavy", "discrete", "zeros"])
@pytest.mark.parametrize("level", [0.01, 0.5, 0.9, 0.999])
def test_quantile_has_the_least_loss(kind, level):
    X, y, table = noisy(kind, 1500)
    solution = streamreg.solve(table, "y", model="quantile", quantile=level).reference
    loss = pinball(y - solution.predict(X), level)
    assert loss <= 1.0001 * least_pinball(X, y, level)
    assert solution.loss == pytest.approx(loss)
    assert pinball(y - solution.constant, level) == pytest.approx(least_pinball(X[:, :0], y, level))


@pytest.mark.parametrize(("kind", "level"), [("unequal", 0.9), ("heavy", 0.5), ("discrete", 0.5), ("zeros", 0.99)])
def test_quantile_reference_is_as_near(kind, level):
    X, y, table = noisy(kind, 40_000)
    exact, reference = (
        run(table, "y", model="quantile", quantile=level).reference for run in (streamreg.solve, streamreg.fit)
    )
    assert pinball(y - reference.predict(X), level) <= 1.001 * exact.loss
    assert reference.loss == pytest.approx(exact.loss, rel=0.005)


def test_quantile_errors_are_the_asymptotic_ones_and_ties_have_none():
    X, _, table = noisy("unequal", 20_000)
    solution = streamreg.solve(table, "y", model="quantile", features=["a", "b"]).reference
    design = np.column_stack([np.ones(len(X)), X[:, :2]])
    bread = np.linalg.inv(design.T * (0.3989 / (1 + X[:, 0])) @ design)
    expected = np.sqrt(np.diag(bread @ design.T @ design @ bread) / 4)
    np.testing.assert_allclose(solution.table().stderr, expected, rtol=0.12)
    assert streamreg.solve(noisy("discrete", 2000)[2], "y", model="quantile").reference.table().stderr.isna().all()


def test_proportions_are_binomial():
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=300), rng.integers(1, 30, 300)
    successes = rng.binomial(trials, 1 / (1 + np.exp(1 - x)))
    block = to_block(x[:, None]).retarget(successes / trials, trials.astype(float))
    plain = Accumulator(full=False)
    plain.add(block)
    solution = passes.solve(LOGISTIC, plain, PassInMemory(block, plain), 0.0, 0.0)
    counts = np.column_stack([successes, trials - successes])
    assert_matches(solution, sm.GLM(counts, sm.add_constant(x), sm.families.Binomial()).fit(tol=1e-13))


@pytest.mark.parametrize("model", ["tweedie", "quantile"])
def test_reference_resumes_and_forgets(model, tmp_path):
    table, source, out = claims("tweedie", 20_000)[["a", "b", "y"]], tmp_path / "rows.csv", tmp_path / "model"
    table[:17_000].to_csv(source, index=False)
    streamreg.fit(source, "y", model=model, out=out, half_life=9000)
    table.to_csv(source, index=False)
    resumed = streamreg.fit(source, "y", model=model, out=out, half_life=9000, resume=True).reference
    aged = table.assign(w=2.0 ** (-np.arange(len(table))[::-1] / 9000))
    exact = streamreg.solve(aged, "y", model=model, weight="w").reference
    assert resumed.loss == pytest.approx(exact.loss, rel=0.002)
    np.testing.assert_allclose(resumed.coef_, exact.coef_, rtol=0.03)
