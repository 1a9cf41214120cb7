"""A logistic or Huber reference on rows that mislead one pass. The oracles are statsmodels and plain NumPy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import streamreg as sr
from streamreg.engine import checkpoint

ROWS = 80_000
FEATURES = ["a", "b"]


def classes(intercept=-1.0, slope=2.0, rows=ROWS):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, rows))
    return pd.DataFrame({"a": a, "b": b, "y": rng.random(rows) < expit(intercept + slope * a - b / 2)})


def with_wild_row(frame, row, value, label):
    frame.loc[row, ["a", "y"]] = value, label
    return frame


def rising():
    return classes(np.linspace(-6, 0, ROWS), 1.0)


CASES = {
    "rising base rate": rising,
    "rare class": lambda: classes(-10.0, 1.1, 200_000),
    "sorted by class": lambda: classes().sort_values("y"),
    "slope that flips": lambda: classes(slope=np.repeat([3.0, -2.0], ROWS // 2)),
    "wild row against the slope": lambda: with_wild_row(classes(), ROWS - 1, 1e4, False),
}


def feed(frame):
    return (frame[start : start + 10_000] for start in range(0, len(frame), 10_000))


def log_loss(frame, intercept, slopes, weights=None):
    margins = intercept + frame[FEATURES].to_numpy() @ slopes
    return np.average(np.logaddexp(0, np.where(frame["y"], -margins, margins)), weights=weights)


def loss_of(fit, frame, weights=None):
    return log_loss(frame, fit.intercept, fit.coef_, weights)


def likeliest(frame, weights=None):
    design = sm.add_constant(frame[FEATURES].to_numpy())
    return sm.GLM(frame["y"].to_numpy(float), design, sm.families.Binomial(), var_weights=weights).fit().params


def least_loss(frame, weights=None):
    intercept, *slopes = likeliest(frame, weights)
    return log_loss(frame, intercept, slopes, weights)


def took_passes(run):
    return any("further passes" in note for note in run.summary()["notes"])


@pytest.mark.parametrize("case", CASES)
def test_a_table_gets_further_passes_and_a_feed_a_repair(case):
    frame = CASES[case]()
    least = least_loss(frame)
    run = sr.fit(frame, "y")
    assert took_passes(run)
    assert loss_of(run.reference, frame) == pytest.approx(least, rel=1e-4)
    assert run.reference.loss == pytest.approx(least, rel=1e-4)
    assert (run.predict(frame) == run.predict(frame, weights="reference")).all()

    repaired = sr.fit(feed(frame), "y").reference
    assert not repaired.unreliable
    assert loss_of(repaired, frame) < 1.01 * least
    assert repaired.loss == pytest.approx(loss_of(repaired, frame), rel=0.02)
    assert np.isnan(list(repaired.stderr.values())).all()


def test_rows_that_do_not_drift_take_one_pass():
    frame = classes()
    run = sr.fit(frame, "y")
    assert not took_passes(run)
    assert run.reference.loss == pytest.approx(least_loss(frame), rel=1e-4)


@pytest.mark.parametrize("value", [1e6, 1e9])
@pytest.mark.parametrize(("rows", "row"), [(80, 40), (40_000, 0), (40_000, 20_000), (32_773, 32_772)])
def test_a_wild_row_that_agrees_with_the_slope_changes_nothing(value, rows, row):
    frame = with_wild_row(classes(rows=rows), row, value, True)
    expected = likeliest(frame.drop(row))[1:]
    solved = sr.solve(frame, "y").reference
    np.testing.assert_allclose(solved.coef_, expected, rtol=1e-5)
    assert not solved.separation
    np.testing.assert_allclose(sr.fit(feed(frame), "y").reference.coef_, expected, rtol=0.03)


@pytest.mark.parametrize("row", [0, 20_000, 39_999])
def test_a_wild_row_against_the_slope_holds_it_at_zero(row):
    frame = with_wild_row(classes(rows=40_000), row, 1e9, False)
    without_it = sm.Logit(frame["y"], sm.add_constant(frame["b"])).fit(disp=False)
    least = -without_it.llf / len(frame)
    for fit in sr.solve(frame, "y").reference, sr.fit(frame, "y").reference, sr.fit(feed(frame), "y").reference:
        assert loss_of(fit, frame) == pytest.approx(least, rel=0.005)
        assert fit.loss == pytest.approx(least, rel=0.01)


def test_row_weights_and_a_half_life_count_in_passes_and_repairs():
    frame = rising().assign(w=np.random.default_rng(1).lognormal(size=ROWS))
    weights = frame["w"].to_numpy() * 2 ** (np.arange(ROWS) / 30_000)
    least, options = least_loss(frame, weights), {"weight": "w", "half_life": 30_000}
    for source, tolerance in (frame, 1e-4), (feed(frame), 0.01):
        fit = sr.fit(source, "y", **options).reference
        assert loss_of(fit, frame, weights) == pytest.approx(least, rel=tolerance)
        assert fit.loss == pytest.approx(least, rel=tolerance)


def test_predict_never_uses_a_reference_that_cannot_be_repaired(tmp_path):
    frame = classes().sort_values("y")
    frame["shop"] = np.random.default_rng(1).integers(300, size=ROWS).astype(str)  # too many terms for the sample
    sr.fit(feed(frame), "y", categorical=["shop"], out=tmp_path / "m")
    run = sr.load(tmp_path / "m")
    assert run.reference.unreliable
    assert (run.predict(frame) == run.predict(frame, weights="online")).all()


def test_drift_from_one_finished_run_to_the_next_is_caught_and_remembered(tmp_path):
    frame = rising()
    for part in frame[:30_000], frame[30_000:], frame[-100:]:
        run = sr.fit(part, "y", out=tmp_path / "m", resume=True, overlap="learn")
    assert run.reference.unreliable
    assert (run.predict(frame) == run.predict(frame, weights="online")).all()


def test_chunks_and_a_stop_change_nothing_and_the_finished_file_keeps_no_rows(tmp_path):
    frame, path = with_wild_row(rising(), 5, 1e9, True), tmp_path / "m"
    whole = sr.fit(iter([frame]), "y", chunk_rows=7001).reference

    def broken():
        yield from feed(frame[:50_000])
        raise ConnectionError

    with pytest.raises(ConnectionError):
        sr.fit(broken(), "y", out=path)
    assert checkpoint.load(path).reference.sample.rows is not None
    resumed = sr.fit(feed(frame[50_000:]), "y", out=path, resume=True).reference
    assert [resumed.loss, *resumed.coef_] == pytest.approx([whole.loss, *whole.coef_], rel=1e-9)
    saved = checkpoint.load(path).reference
    assert (saved.sample.rows, saved.buffer) == (None, [])


@pytest.mark.parametrize("fault", ["burst", "shrinking scale", "step in level and a wild target"])
def test_huber_under_drift_is_near_statsmodels_rlm(fault):
    rng, time = np.random.default_rng(0), np.linspace(0, 1, ROWS)
    X, noise = rng.normal(size=(ROWS, 2)), rng.exponential(size=ROWS)
    if fault == "burst":
        noise[:12_000] += 1e4
    elif fault == "shrinking scale":
        noise *= 10 ** (2 - 2 * time)
    else:
        noise += 10 * (time > 0.6)
        noise[1000] = 1e9
    frame = pd.DataFrame(X, columns=FEATURES).assign(y=X @ [2, -1] + noise)
    oracle = sm.RLM(frame["y"].to_numpy(), sm.add_constant(X)).fit(conv="coefs", tol=1e-6, maxiter=200)

    def huber_loss(residuals):
        return oracle.model.M.rho(residuals / oracle.scale).mean()

    for source, most in (frame, 1e-4), (feed(frame), 0.005):
        fit = sr.fit(source, "y", model="huber").reference
        residuals = frame["y"].to_numpy() - fit.intercept - X @ fit.coef_
        assert not fit.unreliable
        assert huber_loss(residuals) - huber_loss(oracle.resid) < most
        assert fit.loss == pytest.approx(np.mean(residuals**2), rel=1e-9)
