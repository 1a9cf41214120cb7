"""`score`, against scikit-learn and plain NumPy."""

import json
import tracemalloc

import dask
import numpy as np
import pandas as pd
import pytest
from scipy import signal, special, stats
from sklearn import calibration, metrics
from support import ROOT, table

import streamreg as sr
from streamreg.core import batch_means
from streamreg.families import ranking

MODELS = ROOT / "tests" / "models"


def weighted(frame):
    return frame.assign(w=np.random.default_rng(5).uniform(0.1, 3, len(frame)))


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in leaves(item, f"{path}/{key}").items()}


def of_numbers(y, predictions, w=None):
    oracles = {"loss": metrics.mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    return {key: oracle(y, predictions, sample_weight=w) for key, oracle in oracles.items()}


def of_classes(y, predictions, w=None):
    oracles = {"loss": metrics.log_loss, "auc": metrics.roc_auc_score}
    oracles["average_precision"] = metrics.average_precision_score
    figures = {key: oracle(y, predictions, sample_weight=w) for key, oracle in oracles.items()}
    return figures | {"accuracy": metrics.accuracy_score(y, predictions > 0.5, sample_weight=w)}


def assert_has(figures, expected, **tolerance):
    assert {key: figures[key] for key in expected} == pytest.approx(expected, **tolerance or {"rel": 1e-9})


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("model", ["linear", "huber"])
def test_a_regression(model, weight):
    train, test = weighted(table()), weighted(table(seed=1))
    run = sr.solve(train, "y", model=model, weight=weight, features=["a", "b", "kind"])
    found, used, train = run.score(test), test.dropna(subset="y"), train.dropna(subset="y")
    assert found["rows"] == {"read": 600, "used": len(used), "skipped": {"missing target": 600 - len(used)}}
    assert_has(found, of_numbers(used.y, run.predict(used), used.get(weight)))
    constant = np.full(len(used), np.average(train.y, weights=train.get(weight)))
    assert_has(found["constant"], of_numbers(used.y, constant, used.get(weight)))


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("positive", ["up", "down"])
@pytest.mark.parametrize("features", [["a", "b"], ["kind", "flag"]], ids=["distinct", "ties"])
@pytest.mark.parametrize("command", [sr.fit, sr.solve])
def test_a_classifier(command, features, positive, weight):
    train, test = (weighted(table(seed=seed, classes=True)).dropna(subset="y") for seed in (0, 1))
    run = command(train, "y", features=features, weight=weight, positive=positive)
    found, y, predictions, w = run.score(test), test.y == positive, run.predict(test), test.get(weight)
    assert_has(found, of_classes(y, predictions, w))
    constant = np.full(len(y), np.average(train.y == positive, weights=train.get(weight)))
    assert_has(found["constant"], of_classes(y, constant, w))
    confusion = metrics.confusion_matrix(y, predictions > 0.5, sample_weight=w).ravel()
    names = ["true_negative", "false_positive", "false_negative", "true_positive"]
    assert_has(found["confusion"], dict(zip(names, confusion, strict=True)))
    for part in found["calibration"]:
        inside = (part["low"] < predictions) & (predictions <= part["high"])
        means = np.average([predictions[inside], y[inside]], axis=1, weights=None if w is None else w[inside])
        assert_has(part, {"rows": inside.sum(), "predicted": means[0], "observed": means[1]})
    assert len(found["calibration"]) == len(calibration.calibration_curve(y, predictions, n_bins=10)[0])


def test_the_weights_are_those_of_predict_unless_others_are_asked_for():
    frame = table(gaps=False)
    run, solved = sr.fit(frame, "y"), sr.solve(frame, "y")
    assert run.score(frame)["weights"] == run.summary()["weights"]
    found = run.score(frame, weights="online", against=solved)
    assert (found["weights"], found["against"][0]["weights"]) == ("online", "reference")
    assert_has(found, of_numbers(frame.y, run.predict(frame, weights="online")))
    with pytest.raises(sr.StreamregError, match="no online weights"):
        solved.score(frame, weights="online")


def test_a_target_far_from_zero_and_from_the_training_mean_keeps_its_digits():
    frame = table(gaps=False)
    run = sr.solve(frame, "y", features=["a"])
    moved = frame.assign(a=frame.a + 1e9 / run.reference.coef["a"], y=frame.y + 1e9)
    assert_has(run.score(moved), of_numbers(moved.y, run.predict(moved)))


def test_a_formulas_target_is_scored_on_its_scale():
    frame = table(gaps=False)
    run, used = sr.solve(frame, formula="log(y) ~ a + b"), frame[frame.y > 0]
    found = run.score(frame)
    assert (found["target"], found["rows"]["used"]) == ("log(y)", len(used))
    assert_has(found, of_numbers(np.log(used.y), run.predict(used)))


@pytest.mark.parametrize("form", ["table", "records", "feed", "csv"])
def test_only_features_and_the_target_are_needed(form, tmp_path):
    frame = weighted(table(gaps=False))
    extras = {"key": range(600), "t": pd.date_range("2024-01-01", periods=600, freq="h"), "empty": None}
    run = sr.fit(frame.assign(**extras), "y", weight="w", id="key", time="t", window="1d")
    for rows in frame.rename(columns={"w": "W"}), frame.drop(columns="w"):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        records = rows.to_dict("records")
        found = run.score(
            {"table": rows, "records": records, "feed": iter(records), "csv": tmp_path / "rows.csv"}[form]
        )
        assert found["weight"] == {"column": "w", "used": "W" in rows}
        assert_has(found, of_numbers(rows.y, run.predict(rows), rows.get("W")))


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.model")), ids=lambda path: path.stem)
def test_saved_models_of_every_format(path):
    run, rows = sr.load(path), pd.read_csv(MODELS / "rows.csv")
    found = run.score(rows.drop(columns="key"))
    used = rows.dropna(subset=found["target"])
    y, oracle = (used.label == "up", of_classes) if "classes" in found else (used.y, of_numbers)
    assert_has(found, oracle(y, run.predict(used)))
    assert found["constant"]["prediction"] == pytest.approx(y.mean())


def test_every_row_is_counted_and_models_share_their_rows(write):
    train = {"x": [1, 2, 3, 4], "z": [1, 0, 0, 2], "w": [1, 1, 2, 1], "y": [1, 3, 2, 5]}
    first = sr.solve(train, "y", features=["x"], weight="w")
    other = sr.solve(train, "y", features=["z"], missing="drop")
    path = write("x,z,w,y\n1,1,1,2\n2,,1,3\n3,bad,1,1\nbad,1,1,1\n1,1,1,\n1,1,0,1\n1,1,,1\n1,1,1,?!\n5,3,3,4\n")
    with pytest.raises(sr.StreamregError, match="line 5, column 'x'"):
        first.score(path)
    found = first.score(path, against=[other], on_error="skip", na=["?!"])
    reasons = {"unreadable value": 1, "missing target": 2, "zero weight": 1, "missing weight": 1}
    assert found["rows"] == {"read": 9, "used": 2, "skipped": reasons | {"unusable by another model": 2}}
    assert "line 4, column 'z'" in found["skipped_examples"]["unusable by another model"][0]
    shared = {"x": [1, 5], "z": [1, 3]}
    assert_has(found, of_numbers([2, 4], first.predict(shared), [1, 3]))
    assert_has(found["against"][0], of_numbers([2, 4], other.predict(shared), [1, 3]))


def test_a_column_may_be_a_number_to_one_model_and_levels_to_another(write):
    path = write("k,y\n" + "01,1\n02,4\n03,2\n01,2\n" * 3)
    as_number, as_levels = sr.solve(path, "y", formula="y ~ I(k)"), sr.solve(path, "y", categorical=["k"])
    found = as_number.score(path, against=as_levels)
    assert [found["loss"], found["against"][0]["loss"]] == pytest.approx([as_number.reference.loss, 0.125])


def test_a_label_that_the_model_never_met_is_a_bad_row():
    run, rows = sr.solve(table(classes=True), "y", features=["b"]), {"b": [0, 0.1, 0], "y": ["UP", "down", "flat"]}
    with pytest.raises(sr.StreamregError, match="'flat' is a third class"):
        run.score(rows)
    assert run.score(rows, on_error="skip")["rows"]["skipped"]["third class"] == 1


@pytest.mark.filterwarnings("error")
def test_figures_that_do_not_exist_are_null():
    classifier, line = sr.solve(table(classes=True), "y", features=["b"]), sr.solve(table(), "y", features=["b"])
    found = classifier.score({"b": [0, 1e9], "y": ["down", "down"]}, against=classifier)
    assert found["auc"] is found["average_precision"] is found["against"][0]["difference"]["auc"]["low"] is None
    found = line.score({"b": [0, 1e308], "y": [1, 2]}, against=line)
    assert found["rows"]["skipped"]["no finite prediction"] == 1
    assert found["r2"] is found["against"][0]["difference"]["loss"]["low"] is None
    assert line.score({"b": [0, 1], "y": [1, 1e200]}, against=line)["loss"] is None


def test_errors():
    frame, classes = table(), table(classes=True)
    run, classifier = sr.solve(frame, "y"), sr.solve(classes, "y")
    zero_one = frame.assign(y=(frame.y > 0) * 1)
    cases = [
        (run, frame.drop(columns="y"), [], "no column 'y'"),
        (run, frame.drop(columns="y").to_dict("records"), [], "no column 'y'"),
        (run, iter(frame.drop(columns="y").to_dict("records")), [], "a value in the column 'y'"),
        (run, frame[:0], [], "has no rows"),
        (run, frame, [sr.solve(frame, "b")], "model 2 predicts 'b', not 'y'"),
        (run, frame, [sr.solve(frame, formula="log(y) ~ a")], r"predicts 'log\(y\)'"),
        (run, frame, [classifier], "judged by log-loss, not MSE"),
        (classifier, classes, [sr.solve(classes, "y", positive="down")], "predicts 'down' against 'up'"),
        (classifier, classes, [sr.solve(zero_one, "y", model="logistic")], "the same classes"),
    ]
    for model, source, against, message in cases:
        with pytest.raises(sr.StreamregError, match=message):
            model.score(source, against=against)


# Differences


def pair(classes, weight=None):
    train = weighted(table(classes=classes, gaps=False))
    return [sr.solve(train, "y", features=features, weight=weight) for features in (["a", "b"], ["a", "kind"])]


@pytest.mark.parametrize("classes", [False, True])
def test_an_interval_of_independent_rows_is_the_jackknifes(classes, monkeypatch):
    monkeypatch.setattr(batch_means, "_CLEARLY_LARGER", 1e-6)  # or one figure in ten would take batch means
    first, other = pair(classes, "w")
    test = weighted(table(250, seed=3, gaps=False, classes=classes))
    y, oracle = ((test.y == "up").to_numpy(), of_classes) if classes else (test.y.to_numpy(), of_numbers)
    ours, theirs, w = first.predict(test), other.predict(test), test.w.to_numpy()

    def differences(rows):
        return pd.Series(oracle(y[rows], ours[rows], w[rows])) - pd.Series(oracle(y[rows], theirs[rows], w[rows]))

    rows = np.arange(len(y))
    errors = pd.DataFrame([differences(rows != row) for row in rows]).std(ddof=0) * np.sqrt(len(y) - 1)
    found = first.score(test, against=other)["against"][0]["difference"]
    assert {key: figure["value"] for key, figure in found.items()} == pytest.approx(dict(differences(rows)))
    for key, figure in found.items():
        assert figure["errors"] == "independent"
        assert (figure["high"] - figure["low"]) / 2 == pytest.approx(stats.t.ppf(0.975, 249) * errors[key], rel=0.05)


def simulated(random, rows, memory, classes):
    noise = random.normal(size=(3, rows + 200))
    a, b, error = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise)[:, 200:]
    y = a + 0.8 * b + error
    return {"a": a, "b": b, "y": y > 0.5 if classes else y}


@pytest.mark.parametrize("memory", [0.0, 0.9])
@pytest.mark.parametrize("kind", ["numbers", "classes", "binned"])
def test_intervals_cover(kind, memory, monkeypatch):
    random, classes = np.random.default_rng(0), kind != "numbers"
    train = simulated(random, 2000, 0.0, classes)
    first, other = (sr.solve(train, "y", features=[name]) for name in "ab")
    truth = first.score(simulated(random, 1_000_000, 0.0, classes), against=other)["against"][0]["difference"]
    if kind == "binned":
        monkeypatch.setattr(ranking, "EXACT_ROWS", 1000)
    covered = []
    for _ in range(100 if kind == "binned" else 300):
        found = first.score(simulated(random, 4000, memory, classes), against=other)["against"][0]["difference"]
        covered.append({key: found[key]["low"] <= truth[key]["value"] <= found[key]["high"] for key in truth})
    coverage = pd.DataFrame(covered).mean()
    assert coverage.min() >= 0.9, coverage
    assert coverage.mean() <= 0.98, coverage


@pytest.mark.parametrize("kind", ["numbers", "classes", "binned"])
def test_chunks_and_threads_do_not_change_the_result(kind, monkeypatch, tmp_path):
    if kind == "binned":
        monkeypatch.setattr(ranking, "EXACT_ROWS", 500)
    first, other = pair(kind != "numbers", "w")
    test = weighted(table(1500, seed=2, classes=kind != "numbers")).sort_values("b")
    test.to_parquet(tmp_path / "test.parquet")
    expected = leaves(first.score(test, against=other))
    assert "batch means" in expected.values()
    for source, chunk_rows, threads in (test, 7, 1), (tmp_path / "test.parquet", 333, 3):
        with dask.config.set(num_workers=threads):
            found = first.score(source, against=other, chunk_rows=chunk_rows)
        assert leaves(found) == {
            name: pytest.approx(leaf, rel=1e-9) if isinstance(leaf, float) else leaf for name, leaf in expected.items()
        }


# Long sources


@pytest.mark.parametrize("shape", ["plain", "rare", "narrow", "sorted", "saturated", "ties"])
def test_bins_rank_nearly_exactly(shape, monkeypatch):
    monkeypatch.setattr(ranking, "EXACT_ROWS", 5000)
    random = np.random.default_rng(1)
    x, w = random.normal(size=100_000), random.uniform(0.5, 2, 100_000)
    x = {"sorted": np.sort(x), "ties": x.round(1)}.get(shape, x)
    y = random.random(len(x)) < special.expit(2 * x - 6 * (shape == "rare"))
    predictions = special.expit({"narrow": 1e-7 * x - 3, "saturated": 400 * x}.get(shape, x))
    ranked = ranking.Ranking(1)
    ranked.add(y.astype(np.int8), w, predictions[None])
    expected = of_classes(y, predictions, w)
    assert not ranked.is_exact
    assert_has(expected, ranked.figures(0), abs=1e-4)


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(ranking, "EXACT_ROWS", 10_000)
    part = pd.DataFrame(simulated(np.random.default_rng(0), 20_000, 0.0, True))
    first, other = (sr.solve(part, "y", features=[name]) for name in "ab")
    peaks = []
    for parts in 10, 100:
        tracemalloc.start()
        found = first.score((part for _ in range(parts)), against=other)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (found["ranking"], found["rows"]["used"]) == ("binned", 2_000_000)
    assert peaks[1] < peaks[0] + 8e6


# The command


@pytest.mark.parametrize("classes", [False, True])
def test_the_command(classes, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, other = pair(classes, "w")
    first.save("new.model")
    other.save("old.model")
    table(seed=1, classes=classes).to_csv("test.csv", index=False, sep=";")
    arguments = ["score", "new.model", "test.csv", "--against", "old.model", "--delimiter", ";"]
    report, expected = json.loads(cli(*arguments, "--json")[1]), first.score("test.csv", against=["old.model"])
    own, compared = report.pop("models")
    assert own.pop("path") == "new.model"
    assert own | report | {"against": [compared]} == expected
    status, out, error = cli(*arguments)
    assert (status, error) == (0, "")
    for text in "new.model (reference)", "constant", "new.model minus old.model", "better", "no column w":
        assert text in out
    assert ("observed share" in out) == classes
    assert max(map(len, out.splitlines())) <= 80
    status, out, error = cli("score", "new.model", "test.csv", "--against", "absent.model")
    assert (status, out, error.count("\n")) == (2, "", 1)
