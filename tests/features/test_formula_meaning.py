"""A formula means what it says, or is refused."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import streamreg as sr

random = np.random.default_rng(0)
FRAME = pd.DataFrame({name: random.uniform(1, 9, 200) for name in "xzy"})
FRAME["g"], FRAME["k"] = random.choice(["a", "b", "c^d"], 200), random.integers(1, 4, 200)
x, z = FRAME.x, FRAME.z


@pytest.mark.parametrize(
    ("terms", "columns"),
    [
        ("I((x-5)^2)", {"(x - 5)^2": (x - 5) ** 2}),
        ("{(x*z)^2}", {"(x * z)^2": (x * z) ** 2}),
        ("exp(-(x/3)^2)", {"exp(-(x / 3)^2)": np.exp(-((x / 3) ** 2))}),
        ("I(x^(1/2) + z)", {"x^(1 / 2) + z": x**0.5 + z}),
        ("x + x^2 + x**3", {"x": x, "x^2": x**2, "x^3": x**3}),
        ("x^2 + I(x**2)", {"x^2": x**2}),
        ("x^-1 + z^0.5", {"x^(-1)": 1 / x, "z^0.5": z**0.5}),
        ("(x - 5)^2 + log(z)^2", {"(x - 5)^2": (x - 5) ** 2, "log(z)^2": np.log(z) ** 2}),
        ("x^2:z", {"x^2:z": x**2 * z}),
        ("(x + z)^2", {"x": x, "x:z": x * z, "z": z}),
        ("x %in% z", {"z": z, "z:x": x * z}),
        ("x * z - z", {"x": x, "x:z": x * z}),
        ("poly(x, 2, raw=TRUE)", {"x": x, "x^2": x**2}),
        ("sin(pi * x) + cos(np.pi * z)", {"sin(pi * x)": np.sin(np.pi * x), "cos(pi * z)": np.cos(np.pi * z)}),
    ],
)
def test_terms_have_their_values(terms, columns):
    fit = sr.solve(FRAME.assign(y=1 + 3 * sum(columns.values())), formula=f"y ~ {terms}").reference
    assert fit.coef == pytest.approx(dict.fromkeys(columns, 3))


@pytest.mark.parametrize(
    "formula",
    [
        *("y ~ x + x*x", "y ~ x:x", "y ~ x - 5", "y ~ x - z", "y - z ~ x", "y - 1 ~ x", "y ~ 1:x", "y ~ x^"),
        *("y ~ (x - z)^2", "y ~ (x + z + 1)^2", "y ~ C(g)^2", "y ~ I(z & x > 2)"),
        *("y ~ poly(x, 2, raw=False)", "y ~ poly(x, 2, True, 4)", "y ~ poly(x, 2, degree=3)", "y ~ poly(x, d=2)"),
        *("y ~ bs(x, df=9, knots=[4])", "y ~ log(x, base=2)", "y ~ C(g, ref='b')", "y ~ C(g, Treatment('b'))"),
        *("y ~ C(g, base=b)", "y ~ C(g, base='a') + C(g, base='b'):x"),
    ],
)
def test_no_part_is_dropped_in_silence(formula):
    with pytest.raises(sr.StreamregError, match="formula"):
        sr.solve(FRAME, formula=formula)


def test_a_power_on_the_left():
    assert sr.solve(FRAME.assign(y=(2 * x) ** 0.5), formula="y^2 ~ x").reference.coef == pytest.approx({"x": 2})


@pytest.mark.parametrize("verb", [sr.solve, sr.fit])
def test_pi_is_a_column_only_if_the_data_has_one(verb, tmp_path):
    FRAME.assign(y=np.pi * x).to_csv(tmp_path / "rows.csv", index=False)
    verb(tmp_path / "rows.csv", formula="y ~ I(pi * x)", out=tmp_path / "m")
    assert sr.load(tmp_path / "m").predict({"x": [2], "pi": [7]}, weights="reference") == pytest.approx([2 * np.pi])
    assert verb(FRAME.assign(pi=z, y=z * x), formula="y ~ I(pi * x)").reference.coef_ == pytest.approx([1])
    with pytest.raises(sr.StreamregError, match="may be the column 'PI'"):
        verb(FRAME.assign(PI=z), formula="y ~ I(pi * x)")


@pytest.mark.parametrize("verb", [sr.solve, sr.fit])
@pytest.mark.parametrize(
    "terms", ["C(g, base='b')", "C(g, base='c^d') * x", "C(k, base=2) * C(g, base='b')", "C(x > 4, base=True)"]
)
def test_a_base_is_patsys_treatment(verb, terms, tmp_path):
    oracle = smf.ols("y ~ " + terms.replace("base=", "Treatment(").replace(")", "))"), FRAME).fit()
    verb(FRAME, formula=f"y ~ {terms}", out=tmp_path / "m", chunk_rows=7)
    table = sr.load(tmp_path / "m").reference.table()
    assert sorted(table.coef) == pytest.approx(sorted(oracle.params))
    assert sorted(table.stderr) == pytest.approx(sorted(oracle.bse))


@pytest.mark.parametrize("verb", [sr.solve, sr.fit])
def test_a_base_that_no_row_has_is_refused(verb):
    with pytest.raises(sr.StreamregError, match="no level 'q'"):
        verb(FRAME, formula="y ~ C(g, base='q')")
