"""`lr="auto"`."""

import numpy as np
import pandas as pd
import pytest
from support import SHARED, frame_of, outside, regression

import streamreg as sr


def mse(learner, X, y):
    return np.mean((learner.predict(X) - y) ** 2)


def test_real_streams_beat_the_peers_tuned_or_not():
    if not (SHARED / "streams").exists():
        pytest.skip("../shared/data/streams is absent")
    ratios = []
    for name, stream in (parameter.values for parameter in outside("streams", "index.json")):
        path, binary = SHARED / "streams" / stream["file"], stream["task"] == "binary"
        columns = {"features": stream["numeric"], "categorical": stream["categorical"]}
        run = sr.fit(path, stream["target"], model="logistic" if binary else "lms", **columns)
        loss, peers = run.summary()["online"]["progressive"], stream["peer_loss"]
        assert run.rows["used"] == stream["rows_with_target"]
        assert loss <= 1.05 * min(peers["best_tuned"], stream.get("last_value_loss", np.inf)), name
        ratios.append([loss / peers["best_untuned"], loss / peers["best_tuned"]])
        if binary:
            y, p = pd.read_csv(path)[stream["target"]], run.predict(path)
            assert -np.log(np.where(y, p, 1 - p)[y.notna()]).mean() <= 1.02 * stream["optimum_log_loss"], name
        if name == "flights_delay":
            assert (run.rows["read"], round(run.reference.loss, 4)) == (336_776, 308.2034)
    assert (np.exp(np.log(ratios).mean(axis=0)) <= [0.50, 0.78]).all()


@pytest.mark.parametrize(
    ("model", "batch"), [("lms", 1), ("lms", 5000), ("logistic", 1), ("logistic", 1000), ("huber", 1)]
)
def test_one_pass_settles_on_the_optimum(model, batch):
    X, y = regression(60_000, 20)
    frame = frame_of(X * np.geomspace(1e-3, 1e4, 20) + 50, y > 0 if model == "logistic" else y)
    run = sr.fit(frame, "y", model=model, batch_size=batch)
    p, y = run.predict(frame, weights="online"), frame["y"].to_numpy()
    loss = -np.log(np.where(y, p, 1 - p)).mean() if model == "logistic" else np.mean((p - y) ** 2)
    assert loss <= 1.02 * run.reference.loss


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0.5), (0.2, 0), (0.2, 0.3)])
def test_a_penalised_learner_finds_its_own_objectives_optimum(l1, l2, standardize):
    random = np.random.default_rng(1)
    X, kind = random.normal(size=(60_000, 8)), random.choice(list("abc"), 60_000)
    y = X[:, :3] @ [2, -1, 0.6] + 3 * (kind == "a") + random.normal(size=60_000)
    run = sr.fit(
        frame_of(X * [2, 1, 0.8, 1, 1, 1, 1, 1] + 9, y).assign(kind=kind), "y", l1=l1, l2=l2, standardize=standardize
    )
    summary, scales = run.summary(), [2, 1, 0.8, *[1] * 8] if standardize else 1
    online, exact = (
        summary[name]["loss"] / 2 + l1 * np.abs(w).sum() + l2 / 2 * w @ w
        for name, w in (("online", run.online.coef_ * scales), ("reference", run.reference.coef_ * scales))
    )
    assert exact <= online <= 1.005 * exact
    if l1:
        assert not run.online.coef_[3:8].any()


def awkward(name, X, y):
    if name == "outliers":
        X[[0, 500, 3000], [0, 1, 2]] = 1e12, -1e9, 1e200
    elif name == "wild target":
        y[2000] = 1e12
    elif name == "constant or empty at first":
        y[:10_000] -= X[:10_000, :2].sum(axis=1)
        X[:10_000, 0], X[:10_000, 1] = 0, np.nan
    else:
        order = np.argsort(X[:, 0])
        return X[order], y[order]
    return X, y


@pytest.mark.parametrize("name", ["outliers", "wild target", "constant or empty at first", "sorted"])
def test_awkward_input_does_not_move_it(name):
    random = np.random.default_rng(0)
    X, fresh = random.normal(size=(2, 30_000, 4))
    learner = sr.LMS().partial_fit(*awkward(name, X, X.sum(axis=1) + random.normal(size=30_000)))
    assert mse(learner, fresh, fresh.sum(axis=1)) < 0.05


@pytest.mark.parametrize("row", [0, 1, 2])
def test_an_outlier_in_the_first_rows_does_no_lasting_harm(row):
    X, y = regression(2000)
    wild_x, wild_y = X.copy(), y.copy()
    wild_x[row, 0], wild_y[row] = 300, 1e9
    assert mse(sr.LMS().partial_fit(wild_x, y), X, y) < 1.15
    assert mse(sr.HuberSGD().partial_fit(X, wild_y), X, y) < 1.15


@pytest.mark.parametrize("rows", [100, 1000, 5000])
def test_a_line_without_noise_is_learned(rows):
    x = np.arange(rows * 1.0)
    assert sr.LMS().fit(x[:, None], 2 * x + 1).coef_ == pytest.approx([2], rel=0.05)


def test_fit_is_not_misled_by_rows_sorted_by_their_target():
    X, y = regression(3000)
    X, y = X[np.argsort(y)], np.sort(y)
    assert mse(sr.LMS().fit(X, y), X, y) < 1.1
    assert sr.LogisticSGD().fit(X, y > 1.5).score(X, y > 1.5) > 0.7


def test_600_columns():
    random = np.random.default_rng(0)
    X, slopes = random.normal(size=(20_000, 600)), random.normal(size=600) / 5
    y = X @ slopes + random.normal(size=20_000)
    assert mse(sr.LMS().fit(X, y), X, y) < 1.05


def test_it_follows_an_abrupt_change():
    X, y = regression(40_000)
    y[39_000:] *= -1
    assert mse(sr.LMS(delay=0).partial_fit(X, y), X[-300:], y[-300:]) < 1.3


def test_huber_ignores_outliers_at_any_scale():
    X, y = regression(20_000)
    clean = sr.Moments().update(X, y).solve()
    y[::20] += 1000
    run = sr.fit(frame_of(X, y * 1e-6), "y", model="huber")
    for coef in run.online.coef_, run.reference.coef_:
        np.testing.assert_allclose(coef * 1e6, clean.coef_, atol=0.06)


def test_a_batch_is_predicted_with_the_weights_from_before_it(tmp_path):
    X, y = regression(400)
    sr.fit(frame_of(X, y), "y", batch_size=100, predictions=tmp_path / "p.csv")
    expected = sr.LMS(batch_size=100, delay=0).partial_fit(X[:300], y[:300]).predict(X[300:])
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv")["prediction"][300:], expected, atol=1e-9)


def test_a_finished_model_is_linear_far_beyond_its_data():
    x = np.tile(np.arange(1.0, 11), 300)
    assert sr.LMS().fit(x[:, None], 2 * x).predict([[100]]) == pytest.approx(200, rel=1e-3)
    assert sr.fit({"x": x[:10], "y": 2 * x[:10]}, "y").predict({"x": [100]}) == pytest.approx(200, rel=1e-14)


def test_ids_past_the_limit_are_hashed_and_still_learned(tmp_path):
    ids = np.tile(np.arange(100_000), 6)
    frame = pd.DataFrame({"user": ids, "y": np.random.default_rng(0).normal(size=100_000)[ids]})
    run = sr.fit(frame, "y", categorical=["user"], reference=False, out=tmp_path / "m")
    assert run.reference is None
    assert len(run.online.coef_) == 65_536
    late = frame.iloc[70_000:100_000]
    assert np.corrcoef(sr.load(tmp_path / "m").predict(late), late["y"])[0, 1] > 0.85
