"""Cross-validation against a loop that fits each fold on its own."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import streamreg as sr
from streamreg.engine.parallel.summing import Passes
from streamreg.exact import folds

ROWS, COLUMNS = 300, [f"x{j}" for j in range(12)]
FOLD = folds.assign(0, ROWS)
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def rows_of(model):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(ROWS, len(COLUMNS)))
    margins = 0.3 + X[:, :3] @ [0.8, -0.5, 0.3]
    y = {
        "logistic": rng.random(ROWS) < 1 / (1 + np.exp(-2 * margins)),
        "poisson": rng.poisson(np.exp(margins)),
        "gamma": rng.gamma(2, np.exp(margins) / 2),
        "tweedie": rng.gamma(rng.poisson(np.exp(margins / 2)), np.exp(margins / 2)),
        "huber": margins + rng.standard_t(1.5, ROWS),
    }[model]
    return pd.DataFrame(X * 10.0 ** rng.integers(-2, 3, len(COLUMNS)) + 5, columns=COLUMNS).assign(y=y * 1.0)


def naive_loss(model, frame, l1, l2):
    import glum

    X, y, predictions = frame[COLUMNS].to_numpy(), frame["y"].to_numpy(), np.empty(ROWS)
    family = "binomial" if model == "logistic" else glum.TweedieDistribution(POWERS[model])
    for k in range(5):
        A = (X - X[k != FOLD].mean(axis=0)) / X[k != FOLD].std(axis=0)
        fit = glum.GeneralizedLinearRegressor(family=family, alpha=l1 + l2, l1_ratio=l1 / (l1 + l2), gradient_tol=1e-8)
        predictions[k == FOLD] = fit.fit(A[k != FOLD], y[k != FOLD]).predict(A[k == FOLD])
    if model == "logistic":
        return metrics.log_loss(y, predictions)
    return metrics.mean_tweedie_deviance(y, predictions, power=POWERS[model])


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("model", ["logistic", *POWERS])
def test_the_choice_is_that_of_refitting_each_fold(model, penalty, monkeypatch):
    frame, passes, by_fold = rows_of(model), [], Passes.by_fold
    monkeypatch.setattr(Passes, "by_fold", lambda *arguments: passes.append(1) or by_fold(*arguments))
    fit = sr.solve(frame, "y", model=model, **{penalty: "cv"}).reference
    path = fit.path
    at = path["values"].index(path["chosen"])
    nearby = [path["values"][at + step] for step in (0, -1, 1, -4, 4)]
    losses = [naive_loss(model, frame, *((value, 0) if penalty == "l1" else (0, value))) for value in nearby]
    assert path["cv_loss"] == pytest.approx(losses[0], rel=1e-4)
    assert losses[0] <= min(losses) * (1 + 1e-5)
    assert fit.coef == pytest.approx(sr.solve(frame, "y", model=model, **{penalty: path["chosen"]}).reference.coef)
    assert path["terms_kept"] == np.count_nonzero(fit.coef_)
    assert len(passes) <= 12


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_huber_is_judged_by_its_own_loss(penalty):
    frame = rows_of("huber")
    fit = sr.solve(frame, "y", model="huber", **{penalty: "cv"}).reference

    def held_out(value):
        errors = []
        for k in range(5):
            run = sr.solve(frame[k != FOLD], "y", model="huber", **{penalty: value})
            errors += list(run.reference.predict(frame[COLUMNS][k == FOLD]) - frame["y"][k == FOLD])
        clipped = np.minimum(np.abs(errors), 1.345 * fit.scale)
        return np.mean(clipped * (2 * np.abs(errors) - clipped))

    weaker, chosen, stronger = (held_out(fit.path["chosen"] * factor) for factor in (0.3, 1, 3))
    assert chosen <= min(weaker, stronger) * 1.001
    assert fit.path["cv_loss"] == pytest.approx(chosen, rel=0.03)


def test_chunks_weights_exposure_and_skipped_rows(tmp_path):
    rng = np.random.default_rng(0)
    frame = rows_of("poisson").assign(w=rng.integers(0, 3, ROWS), t=rng.uniform(1e3, 9e3, ROWS))
    frame["g"] = ["rare", *rng.choice(list("abc"), ROWS - 1)]
    frame.loc[5:9, "x1"] = np.nan
    frame.to_csv(tmp_path / "d.csv", index=False)
    options = {"model": "poisson", "weight": "w", "exposure": "t", "l1": "cv", "l2": 0.01}
    fit = sr.solve(frame, "y", **options).reference
    chunked = sr.solve(tmp_path / "d.csv", "y", chunk_rows=70, out=tmp_path / "m", **options).reference
    assert chunked.coef == pytest.approx(fit.coef)
    assert sr.load(tmp_path / "m").reference.path == chunked.path
    predictions = np.empty(ROWS)
    for k in range(5):
        run = sr.solve(frame[k != FOLD], "y", **options | {"l1": fit.l1})
        predictions[k == FOLD] = run.predict(frame[k == FOLD])
    loss = metrics.mean_poisson_deviance(frame["y"], predictions, sample_weight=frame["w"])
    assert fit.path["cv_loss"] == pytest.approx(loss, rel=1e-4)


def test_both_penalties_at_once():
    frame = rows_of("logistic")
    fit = sr.solve(frame, "y", model="logistic", l1="cv", l2="cv").reference
    assert fit.path["cv_loss"] == pytest.approx(naive_loss("logistic", frame, fit.l1, fit.l2), rel=1e-4)


def test_the_search_widens_past_its_edge():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(ROWS, len(COLUMNS))), columns=COLUMNS)
    frame["y"] = 1e6 * frame["x0"] + frame["x1"] + rng.normal(size=ROWS)
    fit = sr.solve(frame, "y", l1="cv").reference
    assert min(fit.path["values"]) < fit.l1 < 1e-5 * max(fit.path["values"])
    assert fit.path["cv_loss"] < 1.3


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_separable_classes_and_pure_noise_get_an_answer(penalty):
    frame = rows_of("logistic")
    separable = sr.solve(frame.assign(y=frame["x0"] > 5), "y", model="logistic", **{penalty: "cv"}).reference
    assert separable.path["cv_loss"] < 0.15
    noise = sr.solve(frame.assign(y=np.arange(ROWS) % 2), "y", model="logistic", **{penalty: "cv"}).reference
    assert noise.path["cv_loss"] < 0.71


def test_the_quantile_is_refused_by_name():
    with pytest.raises(sr.StreamregError, match="cv is not for the quantile"):
        sr.solve(rows_of("huber"), "y", model="quantile", l2="cv")


def test_huber_settles_with_more_columns_than_rows():
    for seed in range(3):
        X = np.random.default_rng(seed).normal(size=(40, 51))
        frame = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=X[:, 1] + X[:, 0] / 2)
        assert sr.solve(frame, "y", model="huber", l2="cv").reference.path["cv_loss"] < 2
