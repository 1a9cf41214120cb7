"""`fit` and `watch`."""

import signal
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import fields
from datetime import timedelta
from inspect import signature
from typing import Any

from streamreg.loop import Job, Loop
from streamreg.run import Run
from streamreg.settings import split


def fit(
    source: Any,
    target: str | None = None,
    *,
    model: str | None = None,
    features: Sequence[str] | None = None,
    categorical: Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    formula: str | None = None,
    weight: str | None = None,
    missing: str = "indicate",
    intercept: bool = True,
    standardize: bool = True,
    positive: Any = None,
    lr: float | str = "auto",
    l1: float = 0.0,
    l2: float | None = None,
    batch_size: int = 1,
    epochs: int = 1,
    tol: float | None = None,
    reference: bool = True,
    half_life: float | None = None,
    window: int | str | timedelta = 1000,
    time: str | None = None,
    id: str | None = None,
    hold: int = 100_000,
    out: Any = None,
    overwrite: bool = False,
    resume: bool = False,
    checkpoint_every: float = 30.0,
    predictions: Any = None,
    log: Any = None,
    serve: int | str | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
    progress: bool = False,
    follow: bool = False,
    chunk_rows: int | None = None,
    scheduler: Any = None,
    on_error: str | None = None,
    na: Sequence[str] | None = None,
    format: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    kafka_config: Any = None,
) -> Run:
    """One ordered pass: an online learner, its rolling loss, and the exact answer beside it.

    `source` is a path, folder, glob or URL, or a list of them; a pandas, Polars, Arrow or Dask table; or an
    iterable of tables or of dicts. Each keyword is the flag of the same name in `streamreg fit --help`.
    `callback` is given each report, and `progress` draws the command's progress on standard error.

    >>> run = fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}, "y")
    >>> run.reference.intercept, run.reference.coef
    (2.2, {'x': 0.6})
    """
    with closing(_loop(locals(), callback is not None)) as loop:
        for report in loop:
            assert callback is not None
            callback(report)
    if loop.signal is not None and not loop.run.live:  # the checkpoint is written: now let the signal act
        signal.raise_signal(loop.signal)
    return loop.run


def watch(source: Any, target: str | None = None, **keywords: Any) -> Loop:
    """`fit` as an iterator of its reports. Its `run` is the state so far; `close()` stops it with a checkpoint."""
    return start(source, target, True, **keywords)


def start(source: Any, target: str | None, watched: bool, **keywords: Any) -> Loop:
    given = signature(fit).bind(source, target, **keywords)
    given.apply_defaults()
    return _loop(given.arguments, watched)


def _loop(given: dict[str, Any], watched: bool) -> Loop:
    job = Job(**{field.name: given[field.name] for field in fields(Job)})
    return Loop(given["source"], *split("fit", given), job, watched)
