"""Clustered and robust standard errors against pyfixest and statsmodels."""

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.core import limits

pytestmark = pytest.mark.filterwarnings("ignore")


def panel(units=40, rows=900):
    rng = np.random.default_rng(0)
    unit = np.arange(rows) % units
    frame = pd.DataFrame({"unit": unit, "state": unit // 4, "year": rng.integers(2000, 2006, rows)})
    shocks = rng.normal(size=(2, units))[:, unit]
    frame["x"], frame["z"] = rng.normal(size=rows) + shocks[0], 50 + 20 * rng.normal(size=rows)
    margins = 0.3 * frame["x"] * (1 + shocks[1] / 2) + 0.005 * frame["z"] + 0.2 * shocks[1]
    return frame.assign(
        y=margins + rng.normal(size=rows),
        count=rng.poisson(3 * np.exp(margins)),
        won=1.0 * (rng.random(rows) < 1 / (1 + np.exp(-margins))),
        w=rng.uniform(0.5, 3, rows),
    )


def assert_matches(run, oracle, rtol=1e-3):
    ours, theirs = run.reference.table().loc[["x", "z"]], oracle.tidy().loc[["x", "z"]]
    np.testing.assert_allclose(ours["coef"], theirs["Estimate"], rtol=1e-5)
    np.testing.assert_allclose(ours["stderr"], theirs["Std. Error"], rtol=rtol)
    np.testing.assert_allclose(ours["upper"], theirs["97.5%"], rtol=rtol)


@pytest.mark.parametrize(
    ("right", "cluster", "weight", "units"),
    [
        ("x + z", "unit", None, 40),
        ("x + z + C(unit)", "unit", "w", 40),
        ("x + z + year", "year", None, 40),
        ("x + z | unit + year", "unit", None, 40),
        ("x + z | unit + year", "state", "w", 40),
        ("x + z | unit + state", "state", None, 40),
        ("x + z | unit", "year", None, 40),
        ("x + z | unit + year", "unit", "w", 300),
        ("x + z | unit + year", "year", "w", 300),
    ],
)
def test_least_squares_is_that_of_pyfixest(right, cluster, weight, units):
    pf, frame = pytest.importorskip("pyfixest"), panel(units)
    run = sr.solve(frame, formula=f"y ~ {right}", cluster=cluster, weight=weight, chunk_rows=7)
    assert_matches(run, pf.feols(f"y ~ {right}", frame, vcov={"CRV1": cluster}, weights=weight), 1e-6)


@pytest.mark.parametrize("right", ["x + z", "x + z | unit + year"])
@pytest.mark.parametrize("cluster", ["state", None])
def test_likelihoods_are_those_of_pyfixest(right, cluster):
    pf, frame = pytest.importorskip("pyfixest"), panel()
    vcov, options = {"CRV1": cluster} if cluster else "hetero", {"cluster": cluster, "robust_errors": not cluster}
    run = sr.solve(frame, formula=f"count ~ {right}", model="poisson", **options)
    assert_matches(run, pf.fepois(f"count ~ {right}", frame, vcov=vcov, iwls_tol=1e-12))
    run = sr.solve(frame, formula=f"won ~ {right}", model="logistic", **options)
    assert_matches(run, pf.feglm(f"won ~ {right}", frame, family="logit", vcov=vcov, iwls_tol=1e-12))


@pytest.mark.parametrize("model", ["poisson", "gamma"])
def test_exposure_is_that_of_statsmodels(model):
    import statsmodels.api as sm

    frame = panel().eval("count = count + 1")
    family = {"poisson": sm.families.Poisson, "gamma": sm.families.Gamma}[model](sm.families.links.Log())
    glm = sm.GLM(frame["count"], sm.add_constant(frame[["x", "z"]]), family, exposure=frame["w"])
    oracle = glm.fit(tol=1e-13, cov_type="cluster", cov_kwds={"groups": frame["unit"]})
    run = sr.solve(frame, formula="count ~ x + z", model=model, exposure="w", cluster="unit")
    np.testing.assert_allclose(run.reference.table()["stderr"], oracle.bse, rtol=1e-4)


def test_huber_is_the_sandwich_of_its_clipped_residuals():
    frame = panel()
    fit = sr.solve(frame, formula="y ~ x + z", model="huber", cluster="unit").reference
    X = np.column_stack([np.ones(len(frame)), frame[["x", "z"]]])
    residuals, bound = frame["y"].to_numpy() - fit.predict(X[:, 1:]), 1.345 * fit.scale
    inside = X[np.abs(residuals) <= bound]
    sums = pd.DataFrame(X * residuals.clip(-bound, bound)[:, None]).groupby(frame["unit"]).sum().to_numpy()
    variances = (np.linalg.solve(inside.T @ inside, sums.T) ** 2).sum(axis=1) * 40 / 39 * 899 / 897
    np.testing.assert_allclose(fit.table()["stderr"], np.sqrt(variances), rtol=1e-6)


def test_the_column_is_no_feature_and_a_row_without_it_is_counted(tmp_path):
    frame = panel()[["y", "x", "z", "unit"]]
    frame = frame.assign(
        unit=("u" + frame["unit"].astype(str)).mask(frame.index < 7), z=frame["z"].mask(frame["x"] > 2)
    )
    frame.to_csv(tmp_path / "d.csv", index=False)
    run = sr.solve(tmp_path / "d.csv", "y", cluster="Unit", chunk_rows=9, out=tmp_path / "m")
    assert list(run.reference.coef) == ["x", "z", "z[missing]"]
    assert run.summary()["rows"]["skipped"]["missing cluster"] == 7
    assert run.summary()["reference"]["clusters"] == 40

    rest = frame[7:]
    X = np.column_stack([np.ones(893), rest["x"], rest["z"].fillna(0), rest["z"].isna()])
    residuals = rest["y"].to_numpy() - X @ np.linalg.lstsq(X, rest["y"])[0]
    sums = pd.DataFrame(X * residuals[:, None]).groupby(rest["unit"].to_numpy()).sum().to_numpy()
    variances = (np.linalg.solve(X.T @ X, sums.T) ** 2).sum(axis=1) * 40 / 39 * 892 / 889
    np.testing.assert_allclose(run.reference.table()["stderr"], np.sqrt(variances), rtol=1e-8)

    loaded = sr.load(tmp_path / "m")
    pd.testing.assert_frame_equal(loaded.reference.table(), run.reference.table())
    for model in run, loaded:
        assert model.score(frame.drop(columns="unit"))["rows"]["used"] == 900
    dropped = sr.solve(tmp_path / "d.csv", "y", cluster="unit", drop=["unit"])
    assert dropped.reference.stderr == pytest.approx(run.reference.stderr)
    assert "unit[u1]" in sr.solve(frame, "y", cluster="unit", categorical=["unit"]).reference.coef


def test_refusals(monkeypatch):
    frame = panel()
    with pytest.raises(sr.StreamregError, match="two or more"):
        sr.solve(frame.assign(unit=1), formula="y ~ x", cluster="unit")
    with pytest.raises(sr.StreamregError, match="no column"):
        sr.solve(frame, formula="y ~ x", cluster="firm")
    with pytest.raises(sr.StreamregError, match="--cluster is for plain"):
        sr.solve(frame, formula="y ~ x", cluster="unit", l2=1)
    monkeypatch.setattr(limits, "CLUSTER_CELLS", 660)
    with pytest.raises(sr.StreamregError, match="40 clusters"):
        sr.solve(frame, formula="y ~ x + z", cluster="unit")
