"""Baselines, exposure, proportions and hints, against plain NumPy and scikit-learn."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from support import ROOT

import streamreg as sr

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
COUNTS = {"model": "poisson", "exposure": "years"}


def claims(rows=600, model="poisson"):
    random = np.random.default_rng(0)
    x, years = random.normal(size=rows), random.uniform(0.2, 5, rows)
    mean = years * np.exp(0.4 * x - 0.5)
    y = random.gamma(3, mean / 3) if model == "gamma" else random.poisson(mean) * 1.0
    y[0] = 1.0
    return pd.DataFrame({"x": x, "years": years, "y": y})


def shares(rows=600):
    random = np.random.default_rng(0)
    x, trials = random.normal(size=rows), random.integers(1, 9, rows)
    return pd.DataFrame({"x": x, "n": trials, "y": random.binomial(trials, 1 / (1 + np.exp(-x))) / trials})


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("delay", [0, 7])
@pytest.mark.parametrize("model", POWERS)
def test_the_constant_is_the_best_rate_so_far_times_the_exposure(model, delay):
    frame, power = claims(model=model), POWERS[model]
    y, years = frame["y"].to_numpy(), frame["years"].to_numpy()
    rates = np.cumsum(y * years ** (1 - power)) / np.cumsum(years ** (2 - power))
    run = sr.fit(frame, "y", model=model, exposure="years", delay=delay, window=200, reference=False)
    expected = metrics.mean_tweedie_deviance(y[-200:], rates[-201 - delay : -1 - delay] * years[-200:], power=power)
    assert run.summary()["online"]["baselines"]["mean"]["rolling"] == pytest.approx(expected)
    expected = metrics.mean_tweedie_deviance(y, rates[-1] * years, power=power)
    assert run.score(frame)["constant"]["loss"] == pytest.approx(expected)
    solved = sr.solve(frame, "y", model=model, exposure="years").score(frame)
    assert solved["constant"]["loss"] == pytest.approx(expected)


@pytest.mark.parametrize("model", POWERS)
def test_the_constants_loss_follows_the_targets_unit_from_the_first_row(model):
    frame = claims(100, model)
    frame.loc[:5, "y"] *= model == "gamma"
    runs = (sr.fit(frame.assign(y=frame["y"] * unit), "y", model=model, reference=False) for unit in (1, 1e6))
    one, two = (run.summary()["online"]["baselines"]["mean"]["progressive"] for run in runs)
    assert two == pytest.approx(one * 1e6 ** (2 - POWERS[model]))


@pytest.mark.parametrize("level", [0.02, 0.5, 0.9])
def test_the_constant_of_a_quantile_is_that_quantile(level):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"x": random.normal(size=20_000), "y": random.lognormal(5, 2, 20_000)})
    run = sr.fit(frame, "y", model="quantile", quantile=level, reference=False)
    best = metrics.mean_pinball_loss(frame["y"], np.full(len(frame), frame["y"].quantile(level)), alpha=level)
    assert run.summary()["online"]["baselines"]["mean"]["progressive"] == pytest.approx(best, rel=0.005)
    assert run.score(frame)["constant"]["coverage"] == pytest.approx(level, abs=0.006)


def test_a_late_label_takes_its_rows_exposure_even_after_a_resume(tmp_path):
    rows, records = claims(300).to_dict("records"), []
    for k in range(305):
        if k < 300:
            records.append({"id": k, "x": rows[k]["x"], "years": rows[k]["years"]})
        if k >= 5:
            records.append({"id": k - 5, "y": rows[k - 5]["y"]})
    (folder := tmp_path / "records").mkdir()
    for k, part in enumerate([records[:301], records[301:]]):
        write_records(folder / f"{k}.jsonl", part)
        run = sr.fit(folder, "y", id="id", out=tmp_path / "m", resume=True, reference=False, **COUNTS)
    online, expected = (r.summary()["online"] for r in (run, sr.fit(claims(300), "y", delay=5, **COUNTS)))
    assert list(online["coef"]) == ["x"]
    assert online["progressive"] == pytest.approx(expected["progressive"])
    assert online["baselines"]["mean"] == pytest.approx(expected["baselines"]["mean"])
    with pytest.raises(sr.StreamregError, match="another --exposure"):
        sr.fit(folder, "y", id="id", out=tmp_path / "m", resume=True, exposure="x")


def test_predict_without_exposure(tmp_path):
    run = sr.fit(claims(), "y", **COUNTS)
    rows = pd.DataFrame({"x": 0.0, "years": [1, 2, 0, None]})
    one, two, zero, unknown = run.predict(rows)
    assert (two, zero, np.isnan(unknown)) == (pytest.approx(2 * one), 0, True)
    assert run.predict(rows, out=tmp_path / "p.csv")["unreadable"] == 1


def test_more_exposure_is_no_drift_but_a_higher_rate_is():
    frame, random = claims(12_000), np.random.default_rng(2)
    factor = np.where(frame.index < 8000, 10, 100)
    frame["y"] = random.poisson(factor * frame["years"] * np.exp(0.4 * frame["x"]))
    assert sr.fit(frame, "y", reference=False, **COUNTS).summary()["alert_count"]
    frame["years"] *= factor
    assert not sr.fit(frame, "y", reference=False, **COUNTS).summary()["alert_count"]


@pytest.mark.parametrize(
    ("model", "y", "words"), [("poisson", -1, "0 or more"), ("gamma", 0, "above 0"), ("logistic", 2, "from 0 to 1")]
)
def test_a_target_out_of_range_is_a_bad_row(model, y, words):
    with pytest.raises(sr.StreamregError, match=f"target must be {words};"):
        sr.fit(pd.DataFrame({"x": [1, 2, 3, 4], "y": [0.5, 0.25, y, 1]}), "y", model=model)


@pytest.mark.parametrize("model", [*POWERS, "quantile"])
def test_intervals_are_refused_by_name(model):
    with pytest.raises(sr.StreamregError, match=f"a {model} model has no --interval"):
        sr.fit(claims(model="gamma"), "y", model=model, interval=0.9)


def test_shares_score_as_their_trials_do():
    frame = shares()
    run = sr.fit(frame, "y", model="logistic", weight="n")
    classes, predictions = np.repeat([1, 0], len(frame)), np.tile(run.predict(frame), 2)
    weights = np.concatenate([frame["n"] * frame["y"], frame["n"] * (1 - frame["y"])])
    found = run.score(frame)
    assert found["loss"] == pytest.approx(metrics.log_loss(classes, predictions, sample_weight=weights))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(classes, predictions, sample_weight=weights))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(classes, predictions > 0.5, sample_weight=weights))


@pytest.mark.parametrize("first", [[0, 1], [1, 0], [1, 1], [0, 0]])
@pytest.mark.parametrize("spell", [repr, lambda share: f"{100 * share:.12g}%"])
def test_shares_may_come_after_many_zeros_and_ones(tmp_path, first, spell):
    frame = pd.concat([shares(30_000).assign(y=first * 15_000), shares()], ignore_index=True)
    frame.assign(y=[spell(share) for share in frame["y"]]).to_csv(tmp_path / "d.csv", index=False)
    options = {"model": "logistic", "weight": "n"}
    tables = (frame[start : start + 10_000] for start in range(0, len(frame), 10_000))
    runs = sr.fit(tmp_path / "d.csv", "y", **options), sr.fit(tables, "y", **options)
    for run in runs:
        assert run.rows["used"] == len(frame)
        constant = run.score(frame[-600:])["constant"]["prediction"]
        assert constant == pytest.approx(np.average(frame["y"], weights=frame["n"]))


def test_two_numbers_that_are_no_shares_stay_classes():
    run = sr.fit(pd.DataFrame({"x": range(40), "y": [0.5, 1.5] * 20}), "y", model="logistic")
    assert run.summary()["classes"] == {"negative": "0.5", "positive": "1.5"}


@pytest.mark.parametrize("command", [sr.fit, sr.solve])
def test_hints(tmp_path, command):
    random = np.random.default_rng(0)
    ranges = {"age": (18, 90), "built": (1950, 2020), "visits": (0, 9), "years_in_city": (0, 30), "store_id": (1, 30)}
    frame = pd.DataFrame({name: random.integers(*ends, 500) for name, ends in ranges.items()})
    frame["where"] = random.choice([10001, 94110, 60614, 73301, 33139, 98052], 500)
    command(frame.assign(y=random.integers(0, 2, 500)), "y", out=tmp_path / "m")
    target, codes = sr.load(tmp_path / "m").summary()["notes"]
    assert "--model logistic" in target
    assert codes.startswith("store_id, where look like codes")
    assert not command(frame.assign(y=random.random(500)), "y", categorical=["store_id", "where"]).summary()["notes"]


def test_the_count_pipeline(capsys):
    runpy.run_path(str(ROOT / "pipelines" / "count_model.py"))["main"]()
    model, constant = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines() if "held-out" in line)
    assert model < constant
