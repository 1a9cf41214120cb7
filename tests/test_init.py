"""Starting from a saved model, and resuming with a checkpoint's settings."""

import inspect
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import ROOT, assert_same, table

import streamreg as sr
from streamreg.cli import run as command

MODELS = ROOT / "tests" / "models"
FAMILIES = ["linear", "huber", "quantile", "poisson", "gamma", "tweedie", "logistic", "softmax"]


def rows_of(family, rows, seed, slope=0.5):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows))
    kind = random.choice(list("pqrs"), rows)
    margin = slope * a - 0.4 * b + 0.7 * (kind == "q") + 0.3
    noise, mean = random.gumbel(size=(3, rows)), np.exp(margin)
    y = {
        "poisson": random.poisson(mean),
        "gamma": 100 * random.gamma(3, mean / 3),
        "tweedie": random.poisson(mean / 2) * random.gamma(2, 50, rows),
        "logistic": np.where(2 * margin + noise[0] > noise[1], "up", "down"),
        "softmax": np.array(list("xyz"))[(np.array([2 * margin, 0 * a, b]) + noise).argmax(axis=0)],
    }.get(family, 1000 + 30 * margin + 10 * random.normal(size=rows))
    return pd.DataFrame(
        {"a": 100 * a + 5000, "b": np.where(random.random(rows) < 0.05, np.nan, b), "kind": kind, "y": y}
    )


def first_answer(model, rows, folder, **keywords):
    """The run, once its first prediction has proved to be the model's own."""
    run = sr.fit(rows, init=model, predictions=folder / "p.csv", overwrite=True, **keywords)
    given, own = pd.read_csv(folder / "p.csv").iloc[0], model.predict(rows[:1])
    own = own.iloc[0].filter(like="p[") if isinstance(own, pd.DataFrame) else pd.Series({"prediction": own[0]})
    assert given[own.index].tolist() == pytest.approx(own.tolist(), rel=1e-9)
    return run


@pytest.mark.parametrize("verb", [sr.solve, sr.fit])
@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_as_good_as_the_model_from_its_first_row(verb, family, tmp_path):
    name = "lms" if verb is sr.fit and family == "linear" else family
    verb(rows_of(family, 4000, 0), "y", model=name, out=tmp_path / "model")
    model, later = sr.load(tmp_path / "model"), rows_of(family, 2000, 1)
    fixed, run = model.score(later)["loss"], first_answer(model, later, tmp_path)
    assert run.summary()["online"]["progressive"] < 1.01 * fixed
    assert run.rows["read"] == 2000

    sr.fit(rows_of(family, 40, 2), init=model, out=tmp_path / "next")
    assert sr.load(tmp_path / "next").score(later)["loss"] < 1.01 * fixed


def test_drift_is_followed():
    model, changed = sr.solve(rows_of("linear", 100_000, 0), "y"), rows_of("linear", 4000, 1, slope=-0.5)
    assert sr.fit(changed, init=model).summary()["online"]["rolling"] < 1.15 * sr.solve(changed, "y").reference.loss


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("keywords", [{}, {"lr": 0.001}, {"l1": 0.01, "l2": 0.01}, {"batch_size": 8}, {"delay": 5}])
@pytest.mark.parametrize("first", [{"kind": "unseen"}, {"a": np.nan, "kind": None}, {"a": 7000.0}])
def test_an_unusual_first_row(first, keywords, tmp_path):
    later = table(30, seed=1, gaps=False)
    for name, value in first.items():
        later.loc[0, name] = value
    first_answer(sr.solve(table(), "y"), later, tmp_path, **keywords)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", sorted(MODELS.glob("1-*.model")), ids=lambda path: path.stem)
def test_format_1(path, tmp_path):
    rows = pd.read_csv(MODELS / "rows.csv").dropna()
    first_answer(sr.load(path), rows, tmp_path, id=None)
    if "solved" not in path.name:
        shutil.copy(path, tmp_path / "model")
        assert sr.fit(rows, out=tmp_path / "model", resume=True).rows["read"] > sr.load(path).rows["read"]


def test_the_reference_goes_on_from_the_moments():
    rows = table(900)
    model = sr.solve(rows[:600], "y", robust_errors=True)
    before, run = model.summary(), sr.fit(rows[600:], init=model)
    assert run.reference.coef == pytest.approx(sr.solve(rows, "y").reference.coef)
    assert "covers those rows too" in run.notes["init"]
    assert model.summary() == before
    with pytest.raises(sr.StreamregError, match="--init"):
        sr.merge(run, model)


def test_a_chosen_penalty_is_kept():
    model = sr.solve(table(), "y", l1="cv")
    assert sr.fit(table(50, seed=1), init=model).reference.l1 == model.reference.l1


def test_new_roles_for_columns():
    rows = table(600, gaps=False).assign(key=[f"k{n}" for n in range(600)])
    rows["at"] = pd.date_range("2024-01-01", periods=600, freq="h")
    model = sr.solve(rows[:400], "y", drop=["at"])
    delayed = sr.fit(rows[400:], init=model, delay="24h", interval=0.9, half_life=100)
    assert delayed.summary()["online"]["delay"] == "24h"
    assert delayed.reference.rows < 150
    asked = rows[400:].drop(columns="y").to_dict("records")
    labels = rows[400:][["key", "y"]].to_dict("records")
    run = sr.fit(iter(asked + labels), init=delayed, id="key")
    assert run.rows["used"] == 200
    assert not any(name.startswith(("at", "key")) for name in run.reference.coef)


@pytest.mark.parametrize("first", "xy")
def test_a_third_class_after_the_start(first):
    rows, later = rows_of("softmax", 2000, 0), rows_of("softmax", 300, 1)
    model = sr.fit(pd.concat([rows[rows.y == first][:1], rows[rows.y != "z"]]), "y")
    run = sr.fit(later, init=model)
    assert run.score(rows)["loss"] < 1.1 * sr.solve(rows, "y").reference.loss


def fleet(family, rows, seed):
    parts = [rows_of(family, rows, 10 * seed + k, slope=k - 1.5).assign(site=f"s{k}") for k in range(4)]
    return pd.concat(parts).sample(frac=1, random_state=seed, ignore_index=True)


@pytest.mark.parametrize("verb", [sr.solve, sr.fit])
@pytest.mark.parametrize("family", ["linear", "logistic"])
def test_each_group_starts_from_its_own_weights(verb, family, tmp_path):
    verb(fleet(family, 1000, 0), "y", by="site", out=tmp_path / "model")
    model, later = sr.load(tmp_path / "model"), fleet(family, 400, 1)
    run = first_answer(model, later, tmp_path)
    firsts = later.drop_duplicates("site").index
    assert pd.read_csv(tmp_path / "p.csv").prediction[firsts].tolist() == pytest.approx(model.predict(later)[firsts])
    fixed = model.score(later)["loss"]
    assert run.summary()["online"]["progressive"] < 1.02 * fixed
    sr.fit(fleet(family, 10, 2), init=model, half_life=500, out=tmp_path / "next")
    assert sr.load(tmp_path / "next").score(later)["loss"] < 1.02 * fixed


def test_lags_go_on_from_the_models_rows(tmp_path):
    rows = rows_of("linear", 400, 0).assign(at=pd.date_range("2024-01-01", periods=400, freq="h"))
    formula = "y ~ a + lag(y, '24h') + trailing(a, 5)"
    model = sr.solve(rows[:300], formula=formula, time="at")
    run = first_answer(model, rows[300:], tmp_path, delay="24h")
    assert run.reference.coef == pytest.approx(sr.solve(rows, formula=formula, time="at").reference.coef)
    with pytest.raises(sr.StreamregError, match="--delay"):
        sr.fit(rows[300:], init=model, delay="48h")


@pytest.mark.parametrize("keywords", [{"target": "a"}, {"model": "huber"}, {"intercept": False}, {"drop": ["b"]}])
def test_what_cannot_differ_is_named(keywords):
    with pytest.raises(sr.StreamregError, match=next(iter(keywords))):
        sr.fit(table(), init=sr.solve(table(), "y"), **keywords)


def test_one_command_serves_every_restart(tmp_path, capsys):
    rows, init, out = table(900), tmp_path / "history.model", tmp_path / "live.model"
    sr.solve(rows[:300], "y", intercept=False, out=init)
    whole, saved = sr.fit(rows[300:], init=init, lr=0.01), init.read_bytes()
    arguments = ["fit", str(tmp_path / "new.csv"), "--init", str(init), "--lr", "0.01", "--resume", "--json"]
    for end in 600, 900:
        rows[300:end].to_csv(tmp_path / "new.csv", index=False)
        capsys.readouterr()
        assert command([*arguments, "--out", str(out)]) == 0
    assert_same(json.loads(capsys.readouterr().out), whole)
    assert command([*arguments, "--out", str(init)]) == 2
    assert init.read_bytes() == saved


def test_resume_takes_the_settings(tmp_path):
    rows, out = table(), tmp_path / "model"
    settings = {"formula": "y ~ a + kind", "model": "ridge", "window": 50, "standardize": False, "na": ["?"]}
    sr.fit(rows[:200], out=out, **settings)
    list(sr.watch(rows[200:400], out=out, resume=True))
    assert_same(sr.fit(rows[400:], "y", out=out, resume=True, window=50), sr.fit(rows, **settings))
    for name in "window", "standardize", "formula":
        default = inspect.signature(sr.fit).parameters[name].default
        with pytest.raises(sr.StreamregError, match=name):
            sr.fit(rows, out=out, resume=True, **{name: default})
    with pytest.raises(sr.StreamregError, match="no checkpoint"):
        sr.fit(rows, out=tmp_path / "other", resume=True)
