"""Each group's exact fit is that of its rows alone."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import streamreg
from streamreg.core import limits
from streamreg.core.errors import StreamregError


def fleet(rows=900, groups=4, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.integers(groups, size=rows)
    frame = pd.DataFrame({"g": [f"s{k}" for k in group], "a": rng.normal(size=rows) * 10.0**group + 1e3 * group})
    frame["b"], frame["w"] = rng.normal(size=rows), rng.uniform(0.5, 2, rows)
    frame["c"] = rng.choice(["p", "q", "r"], rows)
    frame["y"] = group + (group - 1.5) * frame.b / 2 + (frame.c == "q") + rng.normal(size=rows)
    frame.loc[(group == 1) & (frame.c == "p"), "c"] = "r"  # it lacks the baseline
    frame.loc[(group == 2) & (rng.random(rows) < 0.1), "a"] = np.nan
    return frame


def check_alone(frame, rtol=1e-8, **options):
    run = streamreg.solve(frame, by="g", chunk_rows=250, **options)
    coef, stderr = run.groups(), run.groups(stderr=True)
    new = frame.assign(b=frame.b.mask(frame.index % 7 == 0), c=np.resize(["p", "q", "r"], len(frame)))
    predicted = run.predict(new)
    for name, rows in frame.groupby("g"):
        alone = streamreg.solve(rows.drop(columns="g"), **options)
        fit, terms = alone.reference, list(alone.reference.coef)
        assert coef.loc[name, "(intercept)"] == pytest.approx(fit.intercept, rel=rtol, abs=1e-9)
        np.testing.assert_allclose(coef.loc[name, terms].astype(float), fit.coef_, rtol, 1e-10)
        np.testing.assert_allclose(stderr.loc[name, terms].astype(float), list(fit.stderr.values()), max(rtol, 1e-6))
        assert coef.loc[name, "(loss)"] == pytest.approx(fit.loss, rel=rtol)
        np.testing.assert_allclose(predicted[frame.g == name], alone.predict(new[frame.g == name]), rtol, 1e-8)


pytestmark = pytest.mark.filterwarnings("ignore:rows with a level")


@pytest.mark.parametrize(
    "options",
    [{}, {"weight": "w"}, {"l2": 0.1}, {"l2": 0.1, "standardize": False}, {"l1": 0.05}, {"intercept": False}],
)
def test_least_squares(options):
    check_alone(fleet(), target="y", **options)


@pytest.mark.parametrize("formula", ["y ~ a + I(a**2) + b", "y ~ b + I(2 * b) + c", "y ~ b * c", "y ~ 1"])
def test_formulas(formula):
    check_alone(fleet(), formula=formula)


@pytest.mark.parametrize("model, l2", [("logistic", 0), ("logistic", 0.1), ("poisson", 0), ("gamma", 0), ("huber", 0)])
def test_other_families(model, l2):
    frame = fleet(groups=3)
    targets = {"logistic": frame.y > 1, "poisson": np.exp(frame.y / 2).round(), "gamma": np.exp(frame.y / 2)}
    check_alone(frame.assign(y=targets.get(model, frame.y)), 1e-5, target="y", model=model, l2=l2, weight="w")


def test_small_groups_get_the_shortest_solution_and_the_pooled_prediction():
    frame = fleet()[["g", "b", "w", "y"]]
    frame.loc[:1, "g"], frame.loc[2, "g"] = "tiny", None
    run = streamreg.solve(frame, "y", by="g")
    assert run.rows["skipped"]["missing group"] == 1
    tiny = run.groups().loc["tiny"]
    assert not tiny["(own)"]
    assert dict(tiny[["b", "w"]]) == pytest.approx(streamreg.solve(frame[:2], "y", features=["b", "w"]).reference.coef)
    new = frame[:3].assign(g=["tiny", "new", None])
    with pytest.warns(UserWarning, match="2 of no group .* 1 of a group with too few"):
        np.testing.assert_allclose(run.predict(new), streamreg.solve(frame.dropna(), "y", drop=["g"]).predict(new))


@pytest.mark.parametrize("l2", [0, 0.1])
def test_intervals_and_scores_from_a_file(tmp_path, l2):
    frame, new = fleet(), fleet(200, seed=1)
    streamreg.solve(frame, "y", by="g", l2=l2, out=tmp_path / "m")
    run = streamreg.load(tmp_path / "m")
    bounds, losses = run.predict(new, interval=0.9), {}
    for name, rows in frame.groupby("g"):
        alone = streamreg.solve(rows, "y", drop=["g"], l2=l2)
        np.testing.assert_allclose(bounds[new.g == name], alone.predict(new[new.g == name], interval=0.9), 1e-7)
        losses[name] = alone.score(new[new.g == name])["loss"]
    scores = run.score(new)
    assert {each["group"]: each["loss"] for each in scores["groups"]["worst"]} == pytest.approx(losses)
    assert scores["groups"]["worst"][0]["group"] == max(losses, key=losses.get)
    assert scores["loss"] == pytest.approx(((bounds.prediction - new.y) ** 2).mean())


def test_columns_that_come_late():
    records = fleet(3000).drop(columns="w").to_dict("records")
    for record in records[:2500]:
        del record["b"], record["c"]
    table = streamreg.solve(iter(records), "y", by="g", chunk_rows=100).groups()
    alone = streamreg.solve(pd.DataFrame(records).query("g == 's2'"), "y", drop=["g"]).reference
    assert table.loc["s2", "(loss)"] == pytest.approx(alone.loss)
    assert table.loc["s2", "b"] == pytest.approx(alone.coef["b"])


def test_groups_are_named_as_levels_are():
    run = streamreg.solve(fleet(40).assign(g=["7", "7.0", " 7", "8"] * 10), "y", features=["b"], by="G")
    assert run.groups()["(rows)"].to_dict() == {"7": 30, "8": 10}


def test_refusals(monkeypatch):
    frame = fleet()
    for options, word in ({"l2": "cv"}, "cv"), ({"cluster": "c"}, "--cluster"), ({"features": ["g"]}, "feature"):
        with pytest.raises(StreamregError, match=word):
            streamreg.solve(frame, "y", by="g", **options)
    with pytest.raises(StreamregError, match="softmax"):
        streamreg.solve(frame, "c", by="g")
    with pytest.raises(StreamregError, match="--by"):
        streamreg.merge(streamreg.solve(frame, "y", by="g"))
    for limit in "GROUP_SUMS", "GROUPS":
        monkeypatch.setattr(limits, limit, 3)
        with pytest.raises(StreamregError, match="at most .* groups"):
            streamreg.solve(frame, "y", by="g")


@pytest.mark.parametrize("half_life", [None, 50])
def test_the_reference_of_a_resumed_fit(tmp_path, half_life):
    frame, options = fleet(), {"target": "y", "half_life": half_life, "chunk_rows": 200}
    for rows in frame[:400], frame:
        rows.to_csv(tmp_path / "rows.csv", index=False)
        run = streamreg.fit(tmp_path / "rows.csv", by="g", out=tmp_path / "m", resume=True, **options)
    table = {entry["group"]: entry for entry in run.summary()["groups"]["table"]}
    for name, rows in frame.groupby("g"):
        alone = streamreg.fit(rows, drop=["g"], **options).reference
        assert {term: table[name]["coef"][term] for term in alone.coef} == pytest.approx(alone.coef)
        assert table[name]["stderr"]["b"] == pytest.approx(alone.stderr["b"])


def test_other_families_in_fit_need_a_file():
    frame = fleet().assign(y=lambda rows: rows.y > 1.5)[["g", "b", "y"]]
    pd.testing.assert_frame_equal(
        streamreg.fit(frame, "y", by="g").groups(), streamreg.solve(frame, "y", by="g").groups()
    )
    run = streamreg.fit(iter(frame.to_dict("records")), "y", by="g")
    assert run.summary()["weights"] == "online"
    assert "all groups together" in run.notes["groups"]


def test_another_program_predicts_from_the_model_section(tmp_path):
    frame = fleet()[["g", "b", "w", "y"]]
    run = streamreg.solve(frame, "y", by="g", out=tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m") as archive:
        model = json.loads(archive.read("model.json"))["model"]
    own, places = model["weights"]["groups"], frame.g.map(model["groups"]["names"].index)
    values = frame[[term["name"] for term in model["numeric_terms"]]].to_numpy()
    slopes = np.reshape(own["numeric"], (-1, 2))[places]
    assert all(own["own"])
    np.testing.assert_allclose(np.take(own["intercept"], places) + (slopes * values).sum(axis=1), run.predict(frame))


def test_reports_give_the_loss_of_the_groups_fits():
    reports = []
    run = streamreg.fit(fleet(), "y", by="g", callback=reports.append)
    assert reports[-1]["reference_loss"] == pytest.approx(run.summary()["groups"]["reference"]["loss"])


@pytest.mark.parametrize(
    "terms", ["c * d", "c + c:d", "c:d", "b * c * d", "(b + w) * c", "b * c + I(b**2):c", "0 + c * d", "0 + d + c"]
)
def test_a_group_that_lacks_a_baseline_takes_its_own_first_level(terms):
    frame = fleet().assign(d=np.resize(list("uvwv"), 900))
    frame.loc[(frame.g == "s2") & (frame.d == "u"), "d"] = "w"
    check_alone(frame, formula=f"y ~ {terms}")
