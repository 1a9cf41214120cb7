"""The five promises of docs/architecture.md, as properties."""

import tracemalloc

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import assert_same, frame_of, regression, table

import streamreg as sr

MODELS = st.sampled_from(["lms", "ridge", "logistic", "huber"])
SEEDS = st.integers(0, 999)


def save(frame, path):
    if path.suffix == ".parquet":
        frame.to_parquet(path, row_group_size=64)
    elif path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)


def predictions(frame, folder, **options):
    sr.fit(frame, "y", predictions=folder / "p.parquet", overwrite=True, **options)
    return pd.read_parquet(folder / "p.parquet")["prediction"].to_numpy()


@given(
    SEEDS,
    MODELS,
    st.sampled_from([{}, {"batch_size": 25}, {"lr": 0.01, "batch_size": 6}, {"l1": 0.01}, {"half_life": 100}]),
    st.lists(st.tuples(st.integers(30, 199), st.sampled_from(["parquet", "csv", "jsonl"])), min_size=1, max_size=3),
    st.sampled_from([None, 3, 50]),
    st.integers(1, 4),
    st.booleans(),
)
def test_chunks_layout_format_threads_and_resuming_change_nothing(
    tmp_path_factory, seed, model, options, shards, chunk_rows, threads, resume
):
    frame, folder = (
        table(sum(rows for rows, _ in shards), seed, classes=model == "logistic"),
        tmp_path_factory.mktemp("d"),
    )
    options, start = options | {"model": model, "window": 40}, 0
    saving = {"out": folder / ".model", "resume": True} if resume else {}
    for k, (rows, kind) in enumerate(shards):
        save(frame[start : start + rows], folder / f"{k}.{kind}")
        start += rows
        if resume or start == len(frame):
            with dask.config.set(num_workers=threads):
                run = sr.fit(folder, "y", chunk_rows=chunk_rows, **options, **saving)
    expected = sr.fit(frame, "y", **options)
    assert_same(run, expected, 1e-7)
    pd.testing.assert_frame_equal(run.history, expected.history)


@given(SEEDS, MODELS, st.sampled_from([1, 16]), st.sampled_from(["auto", 0.01]), st.integers(0, 199))
def test_a_prediction_knows_nothing_of_its_own_or_later_targets(tmp_path_factory, seed, model, batch_size, lr, row):
    X, y = regression(200, 3, seed)
    y, folder = (y > 1.5) * 1.0, tmp_path_factory.mktemp("p")
    changed = np.where(np.arange(200) < row, y, 1 - y)
    one, two = (predictions(frame_of(X, v), folder, model=model, batch_size=batch_size, lr=lr) for v in (y, changed))
    assert (one[: row + 1] == two[: row + 1]).all()


@given(SEEDS, MODELS, st.sampled_from([1e-150, 1e-9, -1, 1e9, 1e150]), st.sampled_from([0, -3e3, 1e7]))
def test_units_and_offsets_change_no_prediction(tmp_path_factory, seed, model, unit, offset):
    frame, folder = table(400, seed, classes=model == "logistic"), tmp_path_factory.mktemp("u")
    other = frame.assign(a=(frame["a"] + offset) * unit)
    np.testing.assert_allclose(*(predictions(f, folder, model=model) for f in (frame, other)), atol=1e-7)
    one, two = (sr.fit(f, "y", model=model) for f in (frame, other))
    for weights in "online", "reference":
        np.testing.assert_allclose(one.predict(frame, weights=weights), two.predict(other, weights=weights), atol=1e-7)
    assert two.reference.coef["a"] * unit == pytest.approx(one.reference.coef["a"], rel=1e-6)


@given(arrays(float, (40, 4), elements=st.floats(allow_nan=False, allow_infinity=False), fill=st.floats(-9, 9)), MODELS)
def test_no_finite_input_makes_a_learner_diverge(tmp_path_factory, values, model):
    frame = frame_of(values[:, 1:], values[:, 0] > 0 if model == "logistic" else values[:, 0])
    found = predictions(pd.concat([frame] * 5), tmp_path_factory.mktemp("f"), model=model, real=values.ravel())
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
)
def test_rows_read_are_rows_used_plus_rows_skipped(tmp_path_factory, rows, chunk_rows, command):
    rows = [*(f"{k},1,1" for k in range(50)), *rows, "1,1,2"]
    (path := tmp_path_factory.mktemp("r") / "d.csv").write_text("\n".join(["x,w,y", *rows]))
    found = command(path, "y", weight="w", missing="drop", on_error="skip", chunk_rows=chunk_rows).rows
    reasons = pd.Series([ROWS.get(row) for row in rows])
    assert found == {"read": len(rows), "used": reasons.isna().sum(), "skipped": reasons.value_counts().to_dict()}


@pytest.mark.parametrize("options", [{}, {"model": "logistic"}, {"window": "10s", "time": "t"}])
def test_memory_does_not_grow_with_the_rows(options):
    frame, held = table(20_000, classes="model" in options), []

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
