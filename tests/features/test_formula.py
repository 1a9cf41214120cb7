import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import assert_same

import streamreg as sr

random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"x": random.uniform(-2, 2, 900), "z": random.uniform(1, 5, 900), "hour": random.integers(0, 4, 900)}
)
FRAME["g"] = np.sort(random.choice(["v", "u", "w"], 900))[::-1]
FRAME["y"] = np.sin(2 * FRAME.x) * FRAME.z + FRAME.hour + (FRAME.g == "u") * FRAME.x + random.normal(size=900) / 10


@pytest.mark.parametrize(
    "terms",
    [
        "x + I(x**2) + np.exp(x) + np.log(z) + x:z + C(hour)",
        "g * x",
        "g:x",
        "g * C(hour)",
        "g:C(hour)",
        "g + C(hour):g + z",
        "0 + g + C(hour) + x",
        "bs(x, df=6) + I(z > 3)",
        "bs(x, knots=[0, 1], degree=2) * z",
    ],
)
def test_terms_span_what_patsy_builds(terms):
    oracle = smf.ols(f"y ~ {terms}", FRAME).fit()
    run = sr.solve(FRAME, formula=f"y ~ {terms}", chunk_rows=5)
    np.testing.assert_allclose(run.predict(FRAME), oracle.fittedvalues, atol=1e-9)
    assert (run.reference.rank, run.reference.collinear) == (len(oracle.params), [])
    assert_same(sr.fit(FRAME, formula=f"y ~ {terms}", chunk_rows=50), sr.fit(FRAME, formula=f"y ~ {terms}"))


def test_names():
    frame = FRAME.rename(columns={"z": "odd name"})
    run = sr.solve(frame, formula="y ~ poly(x, 2) + I(x^3) + log(`odd name`) + x:`odd name` + g + g:x")
    names = ["x", "x^2", "x^3", "log(odd name)", "x:odd name", "g[v]", "g[w]"]
    assert list(run.reference.coef)[:7] == names


def test_a_spline_goes_on_straight_and_says_when_it_had_to(tmp_path):
    x = np.arange(30_000) / 1000
    sr.solve({"x": x, "y": 3 * x}, formula="y ~ bs(x, df=5)", out=tmp_path / "m")
    run = sr.load(tmp_path / "m")
    assert run.predict({"x": [-50, 500]}) == pytest.approx([-150, 1500])
    assert "did not cover the data: 20,000 rows" in run.summary()["notes"][0]


def test_rbf_fits_a_surface_and_is_stored(tmp_path):
    run = sr.solve(FRAME, formula="y ~ rbf(x, z) + hour + g:x", l2=1e-6, out=tmp_path / "m")
    assert run.reference.loss < 0.02
    assert (sr.load(tmp_path / "m").predict(FRAME) == run.predict(FRAME)).all()


def test_terms_of_one_column_share_its_missing_indicator():
    fit = sr.solve(FRAME.assign(x=FRAME.x.mask(FRAME.index % 9 == 0)), formula="log(z) ~ poly(x, 2)").reference
    assert (list(fit.coef), fit.collinear) == (["x", "x[missing]", "x^2"], [])


@pytest.mark.parametrize(
    "term", ["open('made', 'w')", "x.__class__()", "I(x.sum())", "{[x for x in z]}", "I(3)", "poly(x, 1e9)", "(x"]
)
def test_anything_else_is_refused_not_run(term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sr.StreamregError, match="formula"):
        sr.solve(FRAME, formula=f"y ~ {term}")
    assert not list(tmp_path.iterdir())
