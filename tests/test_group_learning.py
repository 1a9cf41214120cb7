"""`fit --by`: a learner for each group, and a pooled one for the groups that are new."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.core import limits
from streamreg.online import fields, slabs
from streamreg.online.weights import Weights


def fleet(groups: int, rows: int, spread: float = 1.0) -> pd.DataFrame:
    random = np.random.default_rng(0)
    group, (a, b) = random.integers(groups, size=rows), random.normal(size=(2, rows))
    level, slope = spread * random.normal(size=(2, groups))[:, group]
    y = 3 * level + (1 + slope) * a - b + 0.1 * random.normal(size=rows)
    return pd.DataFrame({"g": [f"s{k}" for k in group], "a": a, "b": b, "y": y})


def answers(tmp_path: Path, rows: object, **options: object) -> tuple[sr.Run, pd.DataFrame]:
    run = sr.fit(rows, "y", predictions=tmp_path / "p.csv", overwrite=True, **options)
    return run, pd.read_csv(tmp_path / "p.csv")


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(slabs, "SLAB", 4)


def test_a_fixed_rate_takes_the_textbook_step_in_each_group(tmp_path):
    rows = fleet(6, 1500)
    _, given = answers(tmp_path, rows, by="g", lr=0.05, standardize=False)
    weights, own, pooled = {name: np.zeros(3) for name in [None, *rows.g]}, [], []
    for group, a, b, y in rows.itertuples(index=False):
        x = np.array([1, a, b])
        for name, predictions in (None, pooled), (group, own):
            predictions.append(weights[name] @ x)
            weights[name] += 0.05 * (y - predictions[-1]) * x
    is_own, is_pooled = np.isclose(given.prediction, own), np.isclose(given.prediction, pooled)
    assert (is_own | is_pooled).all() and is_own[-1000:].all() and is_pooled[~rows.g.duplicated()].all()
    assert given.g.tolist() == rows.g.tolist()


@pytest.mark.parametrize("options", [{}, {"l1": 0.01, "l2": 0.01}, {"batch_size": 7}, {"lr": 0.05, "batch_size": 7}])
def test_a_group_learns_as_its_rows_would_alone(options, monkeypatch):
    def start_sparing(weights, *settings):
        start(weights, *settings)
        weights.head[fields.IS_SPARING] = 1

    start = Weights.__init__
    monkeypatch.setattr(Weights, "__init__", start_sparing)
    rows = fleet(6, 1500).assign(c=np.resize(list("uvw"), 1500))
    rows.loc[100::17, "b"] = np.nan
    alone = rows[rows.g == "s5"]
    grouped = sr.fit(rows, "y", by="g", reference=False, **options).predict(alone)
    assert grouped == pytest.approx(sr.fit(alone.drop(columns="g"), "y", reference=False, **options).predict(alone))


def test_groups_that_are_alike_lose_little_to_one_model():
    rows = fleet(300, 3000, spread=0.0)
    one = sr.fit(rows.drop(columns="g"), "y").summary()["online"]["rolling"]
    assert sr.fit(rows, "y", by="g").summary()["online"]["rolling"] < 1.2 * one


@pytest.mark.parametrize("each", [40, 400])
def test_the_saved_weights_suit_groups_whose_rows_came_together(each):
    rows = fleet(12, 12 * each).sort_values("g", kind="stable")
    errors = sr.fit(rows, "y", by="g").predict(rows, weights="online") - rows.y
    assert (errors**2).groupby(rows.g).mean().max() < 0.5


@pytest.mark.parametrize(
    "options",
    [
        {"interval": 0.9},
        {"delay": 30, "interval": 0.9, "l2": 0.01},
        {"model": "logistic", "delay": 5},
        {"model": "poisson"},
        {"model": "quantile", "quantile": 0.8},
    ],
)
def test_chunks_and_a_resume_change_nothing(tmp_path, options):
    rows = fleet(9, 1200).assign(c=[f"v{k % (1 + k // 300)}" for k in range(1200)])
    rows["y"] = {"logistic": rows.y > 0, "poisson": rows.y.abs().round()}.get(options.get("model"), rows.y)
    rows.to_csv(source := tmp_path / "rows.csv", index=False)
    options = options | {"by": "g", "reference": False}
    whole, expected = answers(tmp_path, source, **options)
    files = {"out": tmp_path / "m", "predictions": tmp_path / "q.csv", "chunk_rows": 110}
    reports = sr.watch(source, "y", **files, **options)
    next(reports)
    reports.close()
    assert 0 < sr.load(tmp_path / "m").rows["read"] < len(rows)
    resumed = sr.fit(source, "y", resume=True, **files, **options)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "q.csv"), expected)
    assert sr.load(tmp_path / "m").predict(rows) == pytest.approx(whole.predict(rows))
    assert resumed.summary()["online"]["worst_groups"] == whole.summary()["online"]["worst_groups"]


def test_a_late_column_reaches_every_group():
    records = fleet(9, 900).to_dict("records")
    for record in records[:300]:
        del record["b"]
    rows = pd.DataFrame(records)
    small, large = (sr.fit(iter(records), "y", by="g", reference=False, chunk_rows=size) for size in (50, 900))
    assert small.predict(rows) == pytest.approx(large.predict(rows))


def test_a_label_by_id_goes_to_the_group_of_its_row(tmp_path):
    rows, records = fleet(6, 600), []
    for k, (group, a, b, _) in enumerate(rows.itertuples(index=False)):
        records.append({"id": k, "g": group, "a": a, "b": b})
        if k >= 20:
            records.append({"id": k - 20, "y": rows.y[k - 20]})
    _, by_id = answers(tmp_path, iter(records), by="g", id="id", chunk_rows=70)
    _, delayed = answers(tmp_path, rows, by="g", delay=20)
    assert by_id.prediction.to_numpy() == pytest.approx(delayed.prediction.to_numpy())
    assert by_id.g.tolist() == delayed.g.tolist() == rows.g.tolist()


def test_intervals_and_losses_are_of_each_group(tmp_path):
    rows = fleet(5, 5000)
    rows["y"] *= np.where(rows.g == "s3", 30, 1)
    run, given = answers(tmp_path, rows, by="g", interval=0.9)
    assert rows.y.between(given.lower, given.upper)[1000:].groupby(rows.g).mean().between(0.85, 0.95).all()
    losses = ((rows.y - given.prediction) ** 2).groupby(rows.g).mean().sort_values(ascending=False)
    worst = run.summary()["online"]["worst_groups"]
    assert [entry["group"] for entry in worst] == losses.index.tolist()
    assert [entry["progressive"] for entry in worst] == pytest.approx(losses.tolist())


def test_only_the_group_that_changes_raises_an_alert(tmp_path):
    rows = fleet(100, 100_000)
    rows.loc[(rows.g == "s7") & (rows.index > 60_000), "y"] += rows.a
    run = sr.fit(rows, "y", by="g", out=tmp_path / "m")
    (alert,) = run.alerts
    assert (alert["group"], alert["terms"][0]) == ("s7", "a") and 60_000 < alert["row"] < 90_000
    assert sr.fit(rows, "y", by="g", chunk_rows=7001).alerts == sr.load(tmp_path / "m").alerts == [alert]


def test_too_many_learners_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "GROUP_LEARNER_BYTES", 100_000)
    with pytest.raises(sr.StreamregError, match="use fewer groups"):
        sr.fit(fleet(50, 500), "y", by="g")


def test_the_fleet_pipeline(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "pipelines" / "sensor_fleet.py"))["main"]()
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["s42", "rolling"]
