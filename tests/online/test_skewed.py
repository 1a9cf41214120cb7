"""The learners of counts, amounts, quantiles and proportions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from river import checks
from scipy.special import expit, xlogy
from sklearn import metrics
from sklearn.utils.estimator_checks import check_estimator

import streamreg as sr
from streamreg import river

ROWS = 60_000
RNG = np.random.default_rng(0)
Z = RNG.normal(size=(ROWS, 4))
Z[:, 1] += Z[:, 0]
X, DESIGN = Z * [1e-3, 1, 50, 1e4] + 100, sm.add_constant(Z)
MARGINS = Z @ [0.5, -0.3, 0.3, 0.1]
MEANS = np.exp(MARGINS)
COUNTS = RNG.poisson(MEANS).astype(float)
AMOUNTS = RNG.gamma(0.5, 2 * MEANS)
CLAIMS = RNG.gamma(RNG.poisson(0.2 * MEANS**0.5), MEANS**0.5)
CASES = {sr.PoissonSGD: COUNTS, sr.GammaSGD: AMOUNTS, sr.TweedieSGD: CLAIMS, sr.QuantileSGD: AMOUNTS}
LOG_LINK = [sr.PoissonSGD, sr.GammaSGD, sr.TweedieSGD]


def wrapper(kind):
    return getattr(river, f"{kind.__name__}Regressor")


def over_optimum(learner, y, offset=None):
    power = learner.family.parameter
    best = sm.GLM(y, DESIGN, sm.families.Tweedie(var_power=power), offset=offset).fit().fittedvalues
    ours = learner.predict(X, offset=offset)
    return metrics.mean_tweedie_deviance(y, ours, power=power) / metrics.mean_tweedie_deviance(y, best, power=power)


@pytest.mark.parametrize("mean", [0.01, 1, 10_000])
@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
def test_counts_reach_the_optimum(mean):
    rng = np.random.default_rng(1)
    days = rng.uniform(1, 365, ROWS)
    y = rng.poisson(mean * MEANS * days / 180)
    assert over_optimum(sr.PoissonSGD().partial_fit(X, y, exposure=days), y, np.log(days)) < 1.02


@pytest.mark.parametrize("kind", [sr.GammaSGD, sr.TweedieSGD])
def test_amounts_reach_the_optimum(kind):
    assert over_optimum(kind().partial_fit(X, CASES[kind]), CASES[kind]) < 1.02


@pytest.mark.parametrize("level", [0.05, 0.5, 0.95])
def test_quantiles_of_heavy_tails_do_as_well_as_the_truth(level):
    noise = np.random.default_rng(1).standard_t(2, ROWS)
    y, truth = MARGINS + noise, MARGINS + np.quantile(noise, level)
    ours = sr.QuantileSGD(quantile=level).partial_fit(X, y).predict(X)
    assert metrics.mean_pinball_loss(y, ours, alpha=level) < 1.01 * metrics.mean_pinball_loss(y, truth, alpha=level)


@pytest.mark.parametrize(("intercept", "most_trials"), [(0, 10), (-5, 1000), (5, 1000)])
def test_proportions_do_as_well_as_the_truth(intercept, most_trials):
    rng = np.random.default_rng(1)
    trials, truth = rng.integers(1, most_trials, ROWS), expit(MARGINS + intercept)
    y = rng.binomial(trials, truth) / trials
    ours = sr.LogisticSGD().partial_fit(X, y, trials).predict_proba(X)[:, 1]
    deviance, least = (trials @ (xlogy(y, y / p) + xlogy(1 - y, (1 - y) / (1 - p))) for p in (ours, truth))
    assert deviance < 1.02 * least


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize("options", [{}, {"batch_size": 32}, {"delay": 24}])
def test_the_unit_of_the_target_does_not_matter(kind, options):
    y = CASES[kind][:5000].copy()
    y[:500] *= kind is sr.GammaSGD
    small, large = (kind(**options).partial_fit(X[:5000], y * unit).predict(X[:99]) / unit for unit in (1e-6, 1e9))
    np.testing.assert_allclose(small, large, rtol=1e-5)


@pytest.mark.parametrize("kind", LOG_LINK)
def test_the_unit_of_exposure_does_not_matter(kind):
    days = np.random.default_rng(1).uniform(1, 365, ROWS)
    a, b = (kind().fit(X, CASES[kind], exposure=e).predict(X, exposure=e) for e in (days, days / 365))
    np.testing.assert_allclose(a, b, rtol=1e-6)


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize("row", [0, 30, 30_000])
def test_one_wild_target_does_little_harm(kind, row):
    y = CASES[kind].copy()
    y[row] = 1e200
    clean, wild = (kind().partial_fit(X, targets).score(X, CASES[kind]) for targets in (CASES[kind], y))
    assert wild > clean - 0.01


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_a_change_of_level_is_followed(kind, factor):
    y = CASES[kind]
    changed = kind(delay=0).partial_fit(X[:20_000], y[:20_000] * factor).partial_fit(X[20_000:], y[20_000:])
    assert changed.score(X, y) > kind().partial_fit(X, y).score(X, y) - 0.05


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"l1": 0.1, "l2": 0.1, "batch_size": 7}])
def test_auto_cannot_overflow(kind, options):
    y = 10.0 ** np.random.default_rng(1).uniform(-300, 300, 5000).round(-2)
    for targets in y, np.sort(y), np.sort(y)[::-1]:
        assert np.isfinite(kind(**options).partial_fit(X[:5000], targets).predict(X[:99])).all()


@pytest.mark.parametrize("kind", LOG_LINK)
def test_a_penalty_has_the_exact_objective(kind):
    from sklearn.linear_model import TweedieRegressor

    y, scaled = 5 * CASES[kind], Z / Z.std(axis=0)
    exact = TweedieRegressor(power=kind.family.parameter, link="log", alpha=1.0).fit(scaled, y)
    np.testing.assert_allclose(kind(l2=1.0).partial_fit(scaled, y).coef_, exact.coef_, atol=0.025)


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_fixed_rate_is_the_textbook_step(kind, batch_size):
    y, parameter, weights = CASES[kind][:400], kind.family.parameter, np.zeros(5)
    for rows in np.arange(400).reshape(-1, batch_size):
        margins = DESIGN[rows] @ weights
        if kind is sr.QuantileSGD:
            errors = parameter - (y[rows] <= margins)
        else:
            errors = (y[rows] - np.exp(margins)) * np.exp(margins) ** (1 - parameter)
        weights += 0.01 * errors @ DESIGN[rows] / batch_size
    learner = kind(0.01, batch_size=batch_size, standardize=False).fit(Z[:400], y)
    np.testing.assert_allclose([learner.intercept_, *learner.coef_], weights, atol=1e-10)


def test_a_fixed_rate_starts_from_the_mean_or_stops():
    assert sr.GammaSGD(0.001).fit(X, AMOUNTS * 1e9).score(X, AMOUNTS * 1e9) > 0.08
    with pytest.raises(sr.StreamregError, match="diverged"):
        sr.PoissonSGD(0.1).fit(X, COUNTS * 1e4)


@pytest.mark.parametrize("kind", CASES)
def test_chunks_rows_and_frames_are_one_algorithm(kind):
    frame, y, known = pd.DataFrame(X[:300], columns=list("abcd")), CASES[kind][:300], {}
    if kind in LOG_LINK:
        known = {"exposure": 1 + np.arange(300) % 7, "offset": Z[:300, 0]}
    native, one, many = kind(delay=0), wrapper(kind)(), wrapper(kind)()
    for i, x in enumerate(frame.to_dict("records")):
        native.partial_fit(X[i : i + 1], y[i : i + 1], **{name: values[i] for name, values in known.items()})
        one.learn_one(x, y[i], **{name: values[i] for name, values in known.items()})
        one = pickle.loads(pickle.dumps(one)) if i == 2 else one
    many.learn_many(frame, y, **known)
    for model in one, many:
        np.testing.assert_allclose(model.predict_many(frame, **known), native.predict(X[:300], **known), rtol=1e-7)


@pytest.mark.parametrize(("kind", "target"), [(sr.PoissonSGD, -1), (sr.TweedieSGD, -0.5), (sr.GammaSGD, 0)])
def test_bad_targets_and_exposures_are_refused(kind, target):
    with pytest.raises(sr.StreamregError, match="needs targets"):
        kind().fit([[1], [2]], [1, target])
    with pytest.raises(sr.StreamregError, match="needs targets"):
        wrapper(kind)().learn_one({"x": 1}, target)
    with pytest.raises(sr.StreamregError, match="needs targets"):
        wrapper(kind)().learn_many(pd.DataFrame({"x": [1]}), [target])
    with pytest.raises(sr.StreamregError, match="exposure"):
        kind().fit([[1]], [1], exposure=[0])
    with pytest.raises(sr.StreamregError, match="exposure"):
        wrapper(kind)().predict_one({"x": 1}, exposure=0)


def test_score_is_d2():
    poisson, upper = sr.PoissonSGD().fit(X, COUNTS), sr.QuantileSGD(quantile=0.9).fit(X, AMOUNTS)
    assert poisson.score(X, COUNTS) == pytest.approx(metrics.d2_tweedie_score(COUNTS, poisson.predict(X), power=1))
    assert upper.score(X, AMOUNTS) == pytest.approx(metrics.d2_pinball_score(AMOUNTS, upper.predict(X), alpha=0.9))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", CASES)
def test_the_checks_of_both_libraries(kind):
    one_pass = {f"check_sample_weight_equivalence_on_{form}_data": "order matters" for form in ("dense", "sparse")}
    check_estimator(kind(), expected_failed_checks=one_pass)
    checks.check_estimator(wrapper(kind)())


@pytest.mark.parametrize(("kind", "own"), [(sr.TweedieSGD, {"power": 1.2}), (sr.QuantileSGD, {"quantile": 0.8})])
def test_a_run_gives_its_estimator_and_saves_its_pace(kind, own, tmp_path):
    frame = pd.DataFrame({"x": X[:3000, 0], "y": CLAIMS[:3000]})
    run = sr.fit(frame, target="y", model=kind.family.name, reference=False, **own)
    run.save(tmp_path / "model")
    loaded = sr.load(tmp_path / "model").online
    assert repr(loaded) == repr(run.online) == repr(kind(**own))
    a, b = (learner.partial_fit(X[3000:4000, :1], CLAIMS[3000:4000]).coef_ for learner in (loaded, run.online))
    assert a == b
