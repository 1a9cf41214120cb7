"""Rare keys of records and SciPy's sparse matrices, against their dense forms and plain loops."""

import json
import pickle
import tracemalloc
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import streamreg as sr
from streamreg.river import LMSRegressor, iter_rows

ROWS, KEYS = 3000, 560


def matrix(rows=ROWS, keys=KEYS, seed=0):
    random = np.random.default_rng(seed)
    places = np.repeat(np.arange(rows), 5), random.integers(0, keys, 5 * rows)
    X = sparse.csr_array((random.uniform(0.1, 1, 5 * rows).round(2), places), (rows, keys))
    return X, 1 + X @ random.normal(size=keys) + random.normal(size=rows) / 10


def records_of(X, y):
    rows = zip(np.split(X.indices, X.indptr[1:-1]), np.split(X.data, X.indptr[1:-1]), y.tolist(), strict=True)
    return [{f"k{j}": float(x) for j, x in zip(*row, strict=True)} | {"y": target} for *row, target in rows]


def written(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


X, y = matrix()
X.sum_duplicates()
NAMES = [f"k{j}" for j in range(KEYS)]
RECORDS = [record | {"x": i % 7 / 2, "g": "abc"[i % 3]} for i, record in enumerate(records_of(X, y))]
FRAME = pd.DataFrame(RECORDS).fillna(0.0)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return written(tmp_path_factory.mktemp("sparse") / "rows.jsonl", RECORDS)


@pytest.fixture(scope="module")
def run(path):
    return sr.fit(path, "y")


def coef(run):
    return run.summary()["online"]["coef"]


@pytest.mark.parametrize("options", [{}, {"l2": 0.01}, {"weight": "x"}])
def test_solve_gives_the_fit_of_the_table_with_zeros(path, options):
    ours, dense = sr.solve(path, "y", chunk_rows=700, **options), sr.solve(FRAME, "y", **options)
    assert ours.reference.coef == pytest.approx(dense.reference.coef, abs=1e-9)
    assert ours.predict(path) == pytest.approx(dense.predict(FRAME), abs=1e-9)
    assert ours.predict(FRAME[:50]) == pytest.approx(dense.predict(FRAME[:50]), abs=1e-9)


def test_the_reference_is_least_squares(path, run):
    design = pd.get_dummies(FRAME.drop(columns="y")).to_numpy(float)
    fitted = design @ np.linalg.lstsq(design, y)[0]
    assert run.predict(path) == pytest.approx(fitted, abs=1e-8)
    assert run.score(path)["loss"] == pytest.approx(np.mean((fitted - y) ** 2))
    bounds = run.predict(RECORDS[:20], interval=0.9)
    assert bounds.to_numpy() == pytest.approx(sr.solve(FRAME, "y").predict(FRAME[:20], interval=0.9).to_numpy())


def test_a_logistic_fit_is_that_of_the_table_with_zeros():
    labels = (y > 1).tolist()
    records = [record | {"y": label} for record, label in zip(RECORDS, labels, strict=True)]
    dense = sr.solve(FRAME.assign(y=labels), "y", l2=0.01).reference.coef
    assert sr.solve(records, "y", l2=0.01).reference.coef == pytest.approx(dense, abs=1e-5)
    assert sr.fit(records, "y", l2=0.01).reference.coef == pytest.approx(dense, abs=1e-3)


@pytest.mark.parametrize("chunk_rows", [37, 1100])
def test_chunks_do_not_matter(path, run, chunk_rows):
    assert coef(sr.fit(path, "y", chunk_rows=chunk_rows, reference=False)) == pytest.approx(coef(run))


def test_layout_does_not_matter(run, tmp_path):
    parts = [written(tmp_path / "a.jsonl", RECORDS[:9]), written(tmp_path / "b.jsonl", RECORDS[9:])]
    for source in parts, RECORDS, iter(RECORDS):
        assert coef(sr.fit(source, "y", reference=False)) == pytest.approx(coef(run))


def test_a_saved_run_predicts_and_resumes(path, run, tmp_path):
    grown, out = tmp_path / "rows.jsonl", tmp_path / "model.zip"
    sr.fit(written(grown, RECORDS[:2200]), "y", out=out)
    resumed = sr.fit(written(grown, RECORDS), "y", out=out, resume=True)
    assert coef(resumed) == pytest.approx(coef(run))
    moved = sr.fit(written(tmp_path / "moved.jsonl", RECORDS), "y", out=out, resume=True, chunk_rows=90)
    assert moved.summary()["rows"]["used"] == ROWS
    for weights in "online", "reference":
        assert sr.load(out).predict(path, weights=weights) == pytest.approx(run.predict(path, weights=weights))


def test_units_do_not_matter(path, run):
    scaled = [{key: value * 1e6 if key[-1] == "7" else value for key, value in record.items()} for record in RECORDS]
    assert sr.fit(scaled, "y", reference=False).predict(scaled) == pytest.approx(run.predict(path, weights="online"))


def test_late_labels_keep_their_rows_terms(path, run):
    assert sr.fit(path, "y", delay=50).reference.coef == pytest.approx(run.reference.coef)


def test_keys_that_come_late_become_sparse_in_any_chunks(tmp_path):
    records = [{"x": i % 5, "y": i % 3} | ({f"k{i % 1200}": 1.5} if i >= 2100 else {}) for i in range(3600)]
    source = written(tmp_path / "late.jsonl", records)
    one, other = (sr.fit(source, "y", chunk_rows=rows, reference=False) for rows in (500, 3600))
    assert coef(one) == pytest.approx(coef(other))
    assert one._state.encoder.sparse.slots


def test_cells_of_rare_keys(tmp_path):
    more = [{"a": "2", "b": True, "c": "red", "d": "NA", "e": None, "f": {"g": 3}, "y": 1}]
    *_, (x, _) = iter_rows(RECORDS + more, "y")
    assert x == {"a": 2, "b": 1, "c[red]": 1, "f.g": 3}
    with pytest.raises(sr.StreamregError, match=r"line 3001.*tags"):
        sr.fit(written(tmp_path / "list.jsonl", [*RECORDS, {"tags": [1], "y": 1}]), "y", reference=False)


def test_a_few_hundred_keys_stay_columns():
    assert "k1[missing]" in coef(sr.fit(records_of(*matrix(400, 200)), "y", reference=False))


def test_memory_follows_the_cells(tmp_path):
    source = written(tmp_path / "wide.jsonl", records_of(*matrix(5000, 19_000)))
    tracemalloc.start()
    sr.fit(source, "y", reference=False).predict(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6
    with pytest.raises(sr.StreamregError, match="4,096 terms"):
        sr.solve(source, "y")


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_a_fixed_rate_is_the_textbook_loop(form):
    weights, bias = np.zeros(KEYS), 0.0
    for row, target in zip(X.toarray(), y, strict=True):
        error = target - bias - row @ weights
        weights, bias = weights * (1 - 0.05 * 0.01) + 0.05 * error * row, bias + 0.05 * error
    learner = sr.LMS(lr=0.05, l2=0.01, standardize=False).fit(X.asformat(form), y)
    assert learner.coef_ == pytest.approx(weights)
    assert learner.predict(X.asformat(form)) == pytest.approx(X @ weights + bias)


@pytest.mark.parametrize("kind", [sr.LMS, sr.RidgeSGD, sr.HuberSGD, sr.LogisticSGD])
def test_later_matrices_may_be_stored_in_any_way(kind):
    target = y > 1 if kind is sr.LogisticSGD else y
    whole = kind().partial_fit(X, target)
    parts = pickle.loads(pickle.dumps(kind().partial_fit(sparse.csr_matrix(X[:700]), target[:700])))
    parts.partial_fit(X[700:].toarray(), target[700:])
    assert parts.coef_ == pytest.approx(whole.coef_)
    assert parts.predict(X.toarray()) == pytest.approx(whole.predict(X))
    assert kind().fit(X, target).score(X, target) > 0.75


def test_a_runs_learner_goes_on_with_the_runs_classes():
    x = np.linspace(-1, 1, 200)[np.random.default_rng(0).permutation(200)]
    frame = pd.DataFrame({"x": x, "y": np.where(x > 0, "churn", "stay")})
    whole = sr.fit(frame, "y", positive="churn").online
    learner = sr.fit(frame[:100], "y", positive="churn").online.partial_fit(frame[["x"]][100:], frame.y[100:])
    assert learner.coef_ == pytest.approx(whole.coef_)
    with pytest.raises(sr.StreamregError, match="third class"):
        learner.partial_fit(frame[["x"]][:1], ["other"])


def test_river_keeps_levels_apart_once_case_is_meaning():
    model = LMSRegressor()
    for name in "abc", "aBc", "ABC", "male", "Male":
        model.learn_one({"g": name}, 1.0)
    assert len(model.weights) == 5


@pytest.mark.parametrize("options", [{"delay": 40}, {"model": "huber"}])
def test_a_run_that_was_stopped_goes_on_exactly(path, tmp_path, options):
    out = tmp_path / "model.zip"
    with closing(sr.watch(path, "y", chunk_rows=200, out=out, **options)) as reports:
        next(report for report in reports if report["rows"]["read"] >= 1000)
    assert sr.load(out).rows["read"] < ROWS
    resumed, whole = sr.fit(path, "y", out=out, resume=True, **options), sr.fit(path, "y", **options)
    assert coef(resumed) == pytest.approx(coef(whole))
    assert resumed.reference.coef == pytest.approx(whole.reference.coef, abs=1e-6)


def test_runs_merge_by_the_names_of_their_terms(run):
    others = records_of(*matrix(seed=1))
    others = [record | {"x": 1.0, "g": "a"} for record in others]
    merged = sr.merge([run, sr.solve(others, "y")])
    assert merged.reference.coef == pytest.approx(sr.solve(RECORDS + others, "y").reference.coef)
