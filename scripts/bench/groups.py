"""A model for each of many groups."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from river import linear_model, preprocessing

import streamreg as sr
from bench.harness import COMMAND, FOLDER, cached, peak_megabytes

FEATURES = 10
RIVER_ROWS = 100_000  # that are timed, once each group has its pipeline


def _write(path: Path, groups: int, rows: int) -> None:
    random = np.random.default_rng(0)
    group, x = random.integers(groups, size=rows), random.normal(size=(FEATURES, rows))
    y = (x * random.normal(size=(FEATURES, groups))[:, group]).sum(axis=0) + random.normal(size=rows)
    columns = {"sensor": np.char.add("s", group.astype(str)), **{f"x{j}": x[j] for j in range(FEATURES)}, "y": y}
    pq.write_table(pa.table(columns), path, row_group_size=100_000)


def _fleet(groups: int, rows: int) -> Path:
    return cached(f"fleet-{groups}-{rows}.parquet", partial(_write, groups=groups, rows=rows))


def _seconds(run: Callable[[], object]) -> np.ndarray:
    """Wall time, and processor time on all cores."""
    started = np.array([time.perf_counter(), time.process_time()])
    run()
    return np.array([time.perf_counter(), time.process_time()]) - started


def _river_seconds_a_row(path: Path) -> np.ndarray:
    """Reading the rows and making the pipelines are not counted."""
    records = next(pq.ParquetFile(path).iter_batches(RIVER_ROWS)).to_pylist()
    rows = [(record.pop("sensor"), record.pop("y"), record) for record in records]
    models = {
        group: preprocessing.StandardScaler() | linear_model.LinearRegression() for group in {g for g, *_ in rows}
    }

    def learn() -> None:
        for group, y, x in rows:
            models[group].predict_one(x)
            models[group].learn_one(x, y)

    return _seconds(learn) / len(rows)


def groups() -> None:
    """`fit --by` on interleaved groups of 10 features, in wall time and in processor time."""
    print("| Groups | Rows | Time | `fit --by` | Dict of River pipelines | Ratio | Target |\n|" + " --- |" * 7)
    for rows in 500_000, 2_000_000:
        path = _fleet(10_000, rows)
        best = np.min([_seconds(partial(sr.fit, path, "y", by="sensor")) for _ in range(2)], axis=0) / rows
        for clock, ours, river in zip(("wall", "processor"), best, _river_seconds_a_row(path), strict=True):
            verdict = "met" if river >= 30 * ours else "missed"
            times = f"{clock} | {ours * 1e9:,.0f} ns | {river * 1e9:,.0f} ns"
            print(f"| 10,000 | {rows:,} | {times} | {river / ours:.1f}x as fast | ≥ 30x: {verdict} |", flush=True)
    command = [*COMMAND, "fit", _fleet(100_000, 2_000_000), "--target", "y", "--by", "sensor"]
    peak = peak_megabytes([*command, "--out", FOLDER / "out.model", "--overwrite"])
    print(f"\n100,000 groups, with the checkpoint: {peak:,.0f} MB at the peak")
