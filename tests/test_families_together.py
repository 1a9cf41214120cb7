"""The families together with late labels, fixed effects and model files."""

import json

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.monitor import words

pytestmark = pytest.mark.filterwarnings("ignore")


def claims(rows=1500, people=500):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "person": rng.integers(0, people, rows)})
    frame["firm"], frame["state"] = rng.integers(0, 200, rows), frame["person"] // 3
    mean = np.exp(0.3 * frame["x"] + rng.normal(size=people)[frame["person"]] / 2)
    return frame.assign(count=rng.poisson(mean), amount=rng.gamma(2, mean / 2))


@pytest.mark.parametrize("delay", [None, 50])
@pytest.mark.parametrize(("model", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_the_progressive_loss_follows_the_targets_unit(model, power, delay):
    frame = claims(600)[["x", "amount"]]
    frame.loc[:3, "amount"] *= model == "gamma"
    losses = []
    for unit in 1, 1e9, 1e-6:
        run = sr.fit(frame.assign(amount=frame["amount"] * unit), "amount", model=model, delay=delay, reference=False)
        losses.append(run.summary()["online"]["progressive"] / unit ** (2 - power))
    assert losses == pytest.approx([losses[0]] * 3, rel=1e-3)


@pytest.mark.parametrize("cluster", ["person", "state", "firm", None])
@pytest.mark.parametrize("formula", ["amount ~ x | person", "amount ~ x | person + firm", "count ~ x | person"])
def test_levels_that_tell_nothing_are_not_counted_as_in_pyfixest(formula, cluster):
    pf, frame = pytest.importorskip("pyfixest"), claims()
    vcov, is_count = {"CRV1": cluster} if cluster else "hetero", formula.startswith("count")
    oracle = pf.fepois(formula, frame, vcov=vcov, iwls_tol=1e-12) if is_count else pf.feols(formula, frame, vcov=vcov)
    model = "poisson" if is_count else "linear"
    run = sr.solve(frame, formula=formula, model=model, cluster=cluster, robust_errors=not cluster, chunk_rows=200)
    assert run.reference.coef["x"] == pytest.approx(oracle.coef()["x"], rel=1e-6)
    assert run.reference.stderr["x"] == pytest.approx(oracle.se()["x"], rel=1e-5)
    assert np.isnan(run.reference.intercept_stderr)


def test_a_sandwich_has_no_covariance_for_what_has_no_error():
    covariance = sr.solve(claims(people=9), formula="amount ~ x | person", cluster="firm").reference.covariance()
    assert covariance.notna().to_numpy().sum() == 1 and covariance.loc["x", "x"] > 0


def test_a_waiting_row_without_exposure_is_answered_with_zero(tmp_path):
    records = []
    for k, row in enumerate(claims(60).to_dict("records")):
        records.append({"id": k, "x": row["x"], "years": float(k % 10 != 9)})
        records += [{"id": k - 2, "count": row["count"]}] * (k >= 2)
    (folder := tmp_path / "records").mkdir()
    options = {"id": "id", "model": "poisson", "exposure": "years", "out": tmp_path / "m", "resume": True}
    for k, part in enumerate([records[:58], records[58:]]):
        (folder / f"{k}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in part))
        run = sr.fit(folder, "count", predictions=tmp_path / "p.csv", **options)
    answers = pd.read_csv(tmp_path / "p.csv")
    assert ((answers["prediction"] == 0) == (answers["id"] % 10 == 9)).all()
    assert 59 in answers["id"].tolist()
    rows = run.summary()["rows"]
    assert (rows["read"], rows["used"], rows["skipped"]["zero exposure"]) == (118, 53, 5)


@pytest.mark.parametrize("people", [5, 300])
def test_fixed_effects_leave_the_online_intercept_comparable(people):
    frame = claims(people=people)
    absorbed, listed = (sr.fit(frame, formula=f"amount ~ x {right}") for right in ("| person", "+ C(person)"))
    assert words.comparable(absorbed.summary())[0] == pytest.approx(words.comparable(listed.summary())[0])
