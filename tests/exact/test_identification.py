"""Statistics of designs that are singular, or have a constant only by implication."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import streamreg as sr

random = np.random.default_rng(0)
PANEL = pd.DataFrame({"id": np.repeat(np.arange(12), 40), "x": random.normal(size=480), "p": random.random(480)})
PANEL["education"] = random.integers(8, 20, 12)[PANEL.id]
PANEL["q"], PANEL["w"] = 1 - PANEL.p, random.uniform(1, 3, 480)
PANEL["y"] = 50 + PANEL.x + PANEL.education / 10 + random.normal(size=480)
PANEL["high"] = (PANEL.y > 51).astype(int)


@pytest.mark.parametrize("options", [{}, {"robust_errors": True}, {"model": "huber"}, {"model": "logistic"}])
def test_an_unidentified_term_has_no_error_and_is_named_first(options):
    target = "high" if options.get("model") == "logistic" else "y"
    fit = sr.solve(PANEL, formula=f"{target} ~ C(id) + x + education", **options).reference
    without = sr.solve(PANEL, formula=f"{target} ~ C(id) + x", **options).reference
    assert fit.collinear[0] == "education"
    assert fit.table().loc[["(intercept)", *fit.collinear]].drop(columns="coef").isna().all(axis=None)
    assert fit.covariance()["education"].isna().all()
    assert fit.stderr["x"] == pytest.approx(without.stderr["x"], rel=1e-5)
    assert fit.covariance().loc["x", "x"] == pytest.approx(fit.stderr["x"] ** 2)


def test_terms_outside_the_dependence_keep_their_errors():
    fit = sr.fit(PANEL.assign(twice=2 * PANEL.x), formula="y ~ x + twice + p").reference
    oracle = smf.ols("y ~ x + p", PANEL).fit()
    assert np.isnan([fit.stderr["x"], fit.stderr["twice"]]).all()
    assert [fit.intercept_stderr, fit.stderr["p"]] == pytest.approx(oracle.bse[["Intercept", "p"]].tolist())


@pytest.mark.parametrize("terms", ["C(id) + x", "p + q", "x + I(x * 0 + 2)", "x + p", "C(id):x"])
def test_r2_is_centred_when_the_terms_span_a_constant(terms):
    formula = f"y ~ 0 + {terms}"
    weighted = smf.wls(formula, PANEL, weights=PANEL.w).fit()
    assert sr.solve(PANEL, formula=formula, weight="w").reference.r2 == pytest.approx(weighted.rsquared)
    assert sr.fit(PANEL, formula=formula).reference.r2 == pytest.approx(smf.ols(formula, PANEL).fit().rsquared)


def test_mcfaddens_r2_too():
    formula = "high ~ 0 + C(id) + x"
    oracle = smf.logit(formula, PANEL).fit(disp=False)
    assert sr.solve(PANEL, formula=formula, model="logistic").reference.r2 == pytest.approx(oracle.prsquared)
