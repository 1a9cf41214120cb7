"""The five promises of docs/architecture.md, as properties."""

import tracemalloc

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import assert_same, frame_of, regression, table

import streamreg as sr

LOG_LINK = ["poisson", "gamma", "tweedie"]
KINDS = ["lms", "ridge", "logistic", "huber", "quantile", "proportions", "softmax", *LOG_LINK]
MODELS = pytest.mark.parametrize("kind", KINDS)
PER_MODEL = settings(max_examples=max(settings().max_examples // 5, 1))
SEEDS = st.integers(0, 999)


def in_range(kind, y):
    """Any numbers, as targets of this kind of model."""
    if kind == "proportions":
        return np.round(np.arctan(y) / np.pi + 0.5, 1)
    if kind == "softmax":
        return np.where(np.isnan(y), None, np.array(["low", "middle", "high", "top"])[np.digitize(y, [-1, 1, 4])])
    if kind == "gamma":
        return np.maximum(abs(y), 0.125)
    return np.maximum(y, 0) if kind in LOG_LINK else y


def model_of(kind):
    return "logistic" if kind == "proportions" else kind


def case(kind, rows, seed=0):
    """A table, and the keywords that fit it."""
    frame, options = table(rows, seed, classes=kind == "logistic"), {"model": model_of(kind)}
    if kind != "logistic":
        frame["y"] = in_range(kind, frame["y"])
    if kind in ("poisson", "proportions"):
        frame["n"] = np.random.default_rng(seed).integers(1, 5, rows)
        options["exposure" if kind == "poisson" else "weight"] = "n"
    return frame, options


def save(frame, path):
    if path.suffix == ".parquet":
        frame.to_parquet(path, row_group_size=64)
    elif path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)


def predictions(frame, folder, **options):
    sr.fit(frame, "y", predictions=folder / "p.parquet", overwrite=True, **options)
    written = pd.read_parquet(folder / "p.parquet")
    return figures_of(written if options["model"] == "softmax" else written["prediction"])


def figures_of(predicted):
    """Of several classes, the probabilities."""
    return np.asarray(predicted.drop(columns="prediction") if isinstance(predicted, pd.DataFrame) else predicted)


@MODELS
@PER_MODEL
@given(
    SEEDS,
    st.sampled_from([{}, {"batch_size": 25}, {"lr": 0.01, "batch_size": 6}, {"l1": 0.01}, {"half_life": 100}]),
    st.lists(st.tuples(st.integers(30, 199), st.sampled_from(["parquet", "csv", "jsonl"])), min_size=1, max_size=3),
    st.sampled_from([None, 3, 50]),
    st.integers(1, 4),
    st.booleans(),
)
def test_chunks_layout_format_threads_and_resuming_change_nothing(
    tmp_path_factory, kind, seed, options, shards, chunk_rows, threads, resume
):
    (frame, model), folder = case(kind, sum(rows for rows, _ in shards), seed), tmp_path_factory.mktemp("d")
    options, start = options | model | {"window": 40}, 0
    saving = {"out": folder / ".model", "resume": True} if resume else {}
    for k, (rows, suffix) in enumerate(shards):
        save(frame[start : start + rows], folder / f"{k}.{suffix}")
        start += rows
        if resume or start == len(frame):
            with dask.config.set(num_workers=threads):
                run = sr.fit(folder, "y", chunk_rows=chunk_rows, **options, **saving)
    expected = sr.fit(frame, "y", **options)
    assert_same(run, expected, 1e-7)
    pd.testing.assert_frame_equal(run.history, expected.history)


@MODELS
@PER_MODEL
@given(SEEDS, st.sampled_from([1, 16]), st.sampled_from(["auto", 0.01]), st.integers(0, 199))
def test_a_prediction_knows_nothing_of_its_own_or_later_targets(tmp_path_factory, kind, seed, batch_size, lr, row):
    X, y = regression(200, 3, seed)
    y, folder = (y > 1.5) * 1.0, tmp_path_factory.mktemp("p")
    changed = np.where(np.arange(200) < row, y, 1 - y)
    if kind == "softmax":
        y[:3] = changed[:3] = [-2, 0, 1]  # the same classes, in the same order
    options = {"model": model_of(kind), "batch_size": batch_size, "lr": lr}
    one, two = (predictions(frame_of(X, in_range(kind, v)), folder, **options) for v in (y, changed))
    assert (one[: row + 1] == two[: row + 1]).all()


@MODELS
@PER_MODEL
@given(SEEDS, st.sampled_from([1e-150, 1e-9, -1, 1e9, 1e150]), st.sampled_from([0, -3e3, 1e7]))
def test_units_and_offsets_change_no_prediction(tmp_path_factory, kind, seed, unit, offset):
    (frame, model), folder = case(kind, 400, seed), tmp_path_factory.mktemp("u")
    other = frame.assign(a=(frame["a"] + offset) * unit)
    np.testing.assert_allclose(*(predictions(f, folder, **model) for f in (frame, other)), atol=1e-7)
    one, two = (sr.fit(f, "y", **model) for f in (frame, other))
    slack = 100 if kind == "quantile" else 1  # an offset rounds the column, and the loss's corner magnifies that
    for weights in "online", "reference":
        found = one.predict(frame, weights=weights), two.predict(other, weights=weights)
        np.testing.assert_allclose(*map(figures_of, found), atol=1e-7 * slack)
    term = "low: a" if kind == "softmax" else "a"
    assert two.reference.coef[term] * unit == pytest.approx(one.reference.coef[term], rel=1e-6 * slack)


@MODELS
@PER_MODEL
@given(arrays(float, (40, 4), elements=st.floats(allow_nan=False, allow_infinity=False), fill=st.floats(-9, 9)))
def test_no_finite_input_makes_a_learner_diverge(tmp_path_factory, kind, values):
    frame = frame_of(values[:, 1:], values[:, 0] > 0 if kind == "logistic" else in_range(kind, values[:, 0]))
    found = predictions(pd.concat([frame] * 5), tmp_path_factory.mktemp("f"), model=model_of(kind), real=values.ravel())
    assert np.isfinite(found).all()


ROWS = {"1,1,2": None, "3,2,5": None, "2,1,": "missing target", "2,,1": "missing weight", "2,0,1": "zero weight"}
ROWS |= {
    ",1,2": "missing feature",
    "word,1,2": "unreadable value",
    "1,2": "wrong number of fields",
    "1,-1,": "negative weight",
}


@given(
    st.lists(st.sampled_from(list(ROWS)), max_size=40),
    st.sampled_from([None, 1, 7]),
    st.sampled_from([sr.fit, sr.solve]),
    st.sampled_from([None, "quantile", "softmax", *LOG_LINK]),
)
def test_rows_read_are_rows_used_plus_rows_skipped(tmp_path_factory, rows, chunk_rows, command, model):
    rows = [*(f"{k},1,{1 + k % 3 * (model == 'softmax')}" for k in range(50)), *rows, "1,1,2"]
    (path := tmp_path_factory.mktemp("r") / "d.csv").write_text("\n".join(["x,w,y", *rows]))
    found = command(path, "y", model=model, weight="w", missing="drop", on_error="skip", chunk_rows=chunk_rows).rows
    reasons = pd.Series([ROWS.get(row) for row in rows])
    assert found == {"read": len(rows), "used": reasons.isna().sum(), "skipped": reasons.value_counts().to_dict()}


@pytest.mark.parametrize(("kind", "window"), [*((kind, {}) for kind in KINDS), ("lms", {"window": "10s", "time": "t"})])
def test_memory_does_not_grow_with_the_rows(kind, window):
    frame, model = case(kind, 20_000)
    options, held = model | window, []

    def tables():
        for k in range(100):
            held.append(tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes())
            yield frame.assign(t=20_000.0 * k + frame.index)

    sr.fit(frame.assign(t=frame.index), "y", **options)
    tracemalloc.start()
    try:
        run = sr.fit(tables(), "y", **options)
    finally:
        tracemalloc.stop()
    assert min(held[-20:]) < max(held[10:30]) + 200_000
    assert len(run.history) <= 257
