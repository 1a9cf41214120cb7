"""`solve`, `predict` and `score` for more than two classes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression

import streamreg as sr
from streamreg.engine.parallel import multiclass
from streamreg.exact.softmax import expansion

NAMES = np.array(["dog", "cat", "emu", "ant"])


def rows(count=1500, seed=0):
    rng = np.random.default_rng(seed)
    x, group = rng.normal(size=(count, 2)), rng.integers(3, size=count)
    margins = np.c_[x, group == 1] @ np.random.default_rng(1).normal(size=(3, 4))
    y = NAMES[(margins + rng.gumbel(size=margins.shape)).argmax(axis=1)]
    return pd.DataFrame({"a": 1000 + 50 * x[:, 0], "b": x[:, 1] / 100, "g": np.array(list("wuv"))[group], "y": y})


def standardised(frame):
    numbers = frame[["a", "b"]]
    return np.c_[(numbers - numbers.mean()) / numbers.std(ddof=0), pd.get_dummies(frame.g)]


def probabilities(run, frame):
    return run.predict(frame).filter(like="p[").to_numpy()


@pytest.fixture(params=["newton", "streamed", "l-bfgs"])
def method(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(multiclass, "_HELD_CELLS", 0)
    if request.param == "l-bfgs":
        monkeypatch.setattr(expansion, "HESSIAN_SIZE", 0)
    return request.param


@pytest.mark.parametrize("formula", ["a + b + g", "a + b - 1"])
def test_matches_statsmodels(method, formula):
    frame = rows()
    oracle = smf.mnlogit(f"code ~ {formula}", frame.assign(code=pd.Categorical(frame.y).codes)).fit(disp=0, tol=1e-12)
    fit = sr.solve(frame, formula=f"y ~ {formula}", chunk_rows=400).reference
    names = [name.replace("Intercept", "(intercept)").replace("[T.", "[") for name in oracle.params.index]
    keys = [f"{label}: {name}" for name in names for label in ["cat", "dog", "emu"]]
    assert (fit.base, set(fit.coef), fit.separation) == ("ant", set(keys), False)
    coef, errors = ([values[key] for key in keys] for values in (fit.coef, fit.stderr))
    np.testing.assert_allclose(coef, oracle.params.to_numpy().ravel(), rtol=1e-4 if method == "l-bfgs" else 1e-8)
    np.testing.assert_allclose([fit.log_likelihood, fit.aic], [oracle.llf, oracle.aic])
    if method != "l-bfgs":
        np.testing.assert_allclose(errors, oracle.bse.to_numpy().ravel(), rtol=1e-5)


@pytest.mark.parametrize(("l1", "l2"), [(0, 0.01), (0.01, 0), (0.005, 0.01)])
def test_penalties_match_scikit_learn(method, l1, l2):
    frame = rows(400)
    options = {"C": 1 / (400 * (l1 + l2)), "l1_ratio": l1 / (l1 + l2), "tol": 1e-9, "max_iter": 5000}
    oracle = LogisticRegression(solver="saga", random_state=0, **options).fit(standardised(frame), frame.y)
    run = sr.solve(frame, "y", l1=l1, l2=l2)
    np.testing.assert_allclose(probabilities(run, frame), oracle.predict_proba(standardised(frame)), atol=2e-5)
    assert run.reference.coef_.shape == (4, 5)


def test_weights_gaps_and_collinear_terms():
    frame = rows(600).assign(w=np.arange(600) % 3, twice=lambda f: 2 * f.b)
    frame.loc[::7, "a"] = np.nan
    run = sr.solve(frame, "y", weight="w")
    repeated = frame.loc[frame.index.repeat(frame.w)].reset_index()
    repeated = repeated.assign(gap=repeated.a.isna() * 1, a=repeated.a.fillna(0), y=pd.Categorical(repeated.y).codes)
    oracle = smf.mnlogit("y ~ a + gap + b + g", repeated).fit(disp=0)
    np.testing.assert_allclose(probabilities(run, frame.loc[repeated["index"]]), oracle.predict(), atol=1e-8)
    fit = run.reference
    assert fit.collinear == ["b", "twice"] and np.isnan(fit.stderr["cat: b"])
    assert fit.coef["cat: a[missing]"] == pytest.approx(oracle.params[0]["gap"])
    assert fit.stderr["cat: a[missing]"] == pytest.approx(oracle.bse[0]["gap"], rel=1e-4)


def test_separation_is_reported(method):
    frame = rows(500)
    frame.loc[(frame.g == "v") & (frame.y == "emu"), "y"] = "cat"
    assert "separation" in sr.solve(frame, "y").notes
    assert "separation" in sr.solve(frame.assign(y=pd.cut(frame.a, 3, labels=list("abc"))), "y").notes
    assert not sr.solve(frame, "y", l2=0.01).reference.separation


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_cross_validation(penalty, monkeypatch):
    def noisy(count, seed):
        return rows(count, seed).join(
            pd.DataFrame(np.random.default_rng(9 + seed).normal(size=(count, 12))).add_prefix("n")
        )

    frame, later = noisy(120, 0), noisy(2000, 1)
    run = sr.solve(frame, "y", **{penalty: "cv"})
    chosen, path = getattr(run.reference, penalty), run.reference.path
    assert min(path["values"]) < chosen < max(path["values"])
    for other in chosen * 30, chosen / 30:
        assert run.score(later)["loss"] < sr.solve(frame, "y", **{penalty: other}).score(later)["loss"]
    if penalty == "l2":
        monkeypatch.setattr(multiclass, "_HELD_CELLS", 0)
        assert sr.solve(frame, "y", l2="cv").reference.path["cv_mse"] == pytest.approx(path["cv_mse"])


def test_third_class_in_the_last_row(tmp_path):
    frame = rows(60_000).query("y in ('cat', 'dog')")[["a", "y"]]
    assert sr.solve(frame, "y").reference.model == "logistic"
    frame.iloc[-1, 1] = "emu"
    frame.to_csv(path := tmp_path / "late.csv", index=False)
    assert sr.solve(path, "y", chunk_rows=5000).summary()["classes"] == {"labels": ["cat", "dog", "emu"]}
    with pytest.raises(sr.StreamregError, match="'emu' is a third class"):
        sr.solve(path, "y", model="logistic")


@pytest.mark.parametrize("labels", [["yes", "no"], ["1.5", "2.5", "7"], ["1", "2", "3"]])
@pytest.mark.parametrize("row", [0, 199])
def test_a_stray_word_is_no_class(labels, row):
    y = np.resize(np.array(labels, object), 200)
    y[row] = "oops"
    with pytest.raises(sr.StreamregError, match="third class"):
        sr.solve({"x": np.arange(200.0) % 7, "y": y}, "y")


def test_labels():
    x = np.arange(300.0) % 7
    assert sr.solve({"x": x, "y": np.resize(["yes", "no", "maybe"], 300)}, "y").reference.base == "maybe"
    codes = sr.solve({"x": x, "y": np.resize([10, 9, 2], 300)}, "y", model="softmax")
    assert codes.reference.classes_ == ["2", "9", "10"]
    assert codes.predict({"x": [1.0]}).prediction.dtype == np.int64
    with pytest.raises(sr.StreamregError, match="more than 1,000 different labels.*no target"):
        sr.solve({"x": np.arange(1001.0), "y": [f"c{k}" for k in range(1001)]}, "y")


def test_a_class_whose_rows_are_all_skipped():
    frame = rows(400)
    run = sr.solve(frame.assign(w=(frame.y != "ant") * 1.0), "y", weight="w")
    assert run.reference.coef == pytest.approx(sr.solve(frame[frame.y != "ant"], "y").reference.coef)
    assert not run.predict(frame)["p[ant]"].any()


def test_predict_and_score_from_a_file(tmp_path):
    frame, later = rows(), rows(500, seed=2)
    run = sr.solve(frame, "y", out=tmp_path / "m")
    loaded = sr.load(tmp_path / "m")
    assert loaded.summary() == run.summary() and "cat: a" in loaded.html()
    predicted = loaded.predict(later)
    assert list(predicted) == ["prediction", "p[ant]", "p[cat]", "p[dog]", "p[emu]"]
    of_truth = np.array([predicted[f"p[{label}]"][row] for row, label in enumerate(later.y)])
    later.loc[:4, "y"] = "yak"
    weaker = sr.solve(frame[::-1], "y", features=["a"])
    score = loaded.score(later, against=weaker)
    assert score["rows"]["skipped"]["unseen class"] == 5
    assert score["loss"] == pytest.approx(-np.log(of_truth[5:]).mean())
    assert score["accuracy"] == pytest.approx((predicted.prediction == later.y)[5:].mean())
    shares = frame.y.value_counts(normalize=True)
    assert score["constant"]["loss"] == pytest.approx(-np.log(shares[later.y[5:]]).mean())
    difference = score["against"][0]["difference"]["loss"]
    assert difference["value"] == pytest.approx(score["loss"] - weaker.score(later)["loss"]) and difference["high"] < 0


@pytest.mark.parametrize("label", NAMES)
def test_a_wild_value_does_not_stall_the_fit(label):
    frame = rows()
    usual = sr.solve(frame, "y").reference
    frame.loc[0, ["b", "y"]] = 1e6, label
    fit = sr.solve(frame, "y").reference
    assert not fit.separation and fit.loss < sr.solve(frame, "y", drop=["b"]).reference.loss + 1e-6
    if label == "dog":  # the class that a large b favours, so the row costs nothing
        assert fit.coef["emu: b"] == pytest.approx(usual.coef["emu: b"], rel=0.01)
