"""`fit` and `watch`."""

import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from datetime import timedelta
from typing import Any, Self

from streamreg.api.keywords import (
    SourceLike,
    all_arguments,
    documented,
    given_settings,
    job_from,
    marks_absent_settings,
    reader_from,
)
from streamreg.api.run import Run, state_of
from streamreg.core.atomic import PathLike
from streamreg.engine.ordered.loop import Loop
from streamreg.engine.ordered.reporting import Report
from streamreg.engine.ordered.starting import Start


@documented(
    model='"lms", "ridge", "huber", "quantile", "poisson", "gamma", "tweedie", "logistic" or "softmax". By default, '
    "logistic for two labels, softmax for more, and otherwise lms.",
    lr='"auto" needs no tuning. A number gives the textbook step.',
    l1="The L1 penalty.",
    l2="The L2 penalty. By default it is 0, or 0.0001 for ridge.",
    batch_size="Rows between changes of the weights.",
    epochs="Passes over the data, at most.",
    tol="Stop when an epoch changes the loss by less.",
    reference="Whether to find the exact answer beside the learner.",
    half_life="The rows over which the reference forgets half of what it knew. By default it forgets nothing.",
    window='Of the rolling loss: a number of rows, or a duration such as "15min".',
    time="The time column for a window or a delay by duration. By default, the one date column.",
    id="The column by which a late label finds its row, which is predicted at once and learned then.",
    delay="Replay the labels late: a row's comes after so many more rows, or a duration, have been predicted.",
    interval="A level such as 0.9, for bounds on each prediction. Their coverage is reported.",
    hold="How many rows may wait for their labels.",
    init="A model file or a Run to start from. Its settings are the defaults, and the scores start afresh.",
    resume="Whether to go on from the checkpoint in `out`, with its settings, if there is one.",
    overlap='"skip" or "learn", for rows that a resumed run cannot tell from learned ones. By default it stops.',
    checkpoint_every="Seconds between checkpoints.",
    predictions='A .csv or .parquet file, or "-", for each row\'s prediction from before it was learned.',
    log="A file for each report, as a line of JSON.",
    serve='A port, or "HOST:PORT", on which to serve the page, /metrics and /health.',
    callback="Is given each report.",
    follow="Whether to keep reading as the file grows, or the folder gains files.",
)
@marks_absent_settings
def fit(
    source: SourceLike,
    target: str | None = None,
    *,
    model: str | None = None,
    power: float | None = None,
    quantile: float | None = None,
    features: Sequence[str] | None = None,
    categorical: Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    formula: str | None = None,
    by: str | None = None,
    weight: str | None = None,
    offset: str | None = None,
    exposure: str | None = None,
    missing: str = "indicate",
    intercept: bool = True,
    standardize: bool = True,
    positive: object = None,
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
    delay: int | str | timedelta | None = None,
    interval: float | None = None,
    init: Run | PathLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    overlap: str | None = None,
    checkpoint_every: float = 30.0,
    predictions: PathLike | None = None,
    log: PathLike | None = None,
    serve: int | str | None = None,
    callback: Callable[[Report], object] | None = None,
    progress: bool = False,
    follow: bool = False,
    chunk_rows: int | None = None,
    scheduler: Any = None,
    on_error: str | None = None,
    na: Sequence[str] | None = None,
    real: Sequence[float] | None = None,
    format: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    kafka_config: PathLike | None = None,
) -> Run:
    """One ordered pass: an online learner, its rolling loss, and the exact answer beside it.

    Examples
    --------
    >>> run = fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}, "y")
    >>> run.reference.intercept, run.reference.coef
    (2.2, {'x': 0.6})
    """
    reports = Watch(locals(), gives_reports=callback is not None)
    with reports._loop.signal, closing(reports):  # a signal that comes during a callback leaves a checkpoint too
        for report in reports:
            assert callback is not None
            callback(report)
    if reports.interrupted_by is not None:  # the checkpoint is written: now let the signal act
        signal.raise_signal(reports.interrupted_by)
    return reports.run


class Watch:
    """A `fit` under way. Iterating over it does the work, and gives each report."""

    def __init__(self, keywords: Mapping[str, Any], gives_reports: bool) -> None:
        given, job, init = given_settings(keywords), job_from(keywords), keywords["init"]
        start = Start(given, job, state_of(init) if isinstance(init, Run) else init)
        self._loop = Loop(reader_from(keywords, marked=job.out is not None), start, job, gives_reports)
        self._reports = self._loop.run()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Report:
        return next(self._reports)

    def close(self) -> None:
        """Stop early, with a checkpoint."""
        self._reports.close()

    @property
    def run(self) -> Run:
        """The run so far, and at the end the result."""
        self._loop.learning.sums.wait()
        return Run(self._loop.state)

    @property
    def interrupted_by(self) -> int | None:
        """The signal that cut the run short. A signal is a feed's usual end, so there it does not count."""
        return None if self._loop.state.live else self._loop.signal.number


@documented(keywords="Those of `fit`.")
def watch(source: SourceLike, target: str | None = None, **keywords: Any) -> Watch:
    """`fit` as an iterator of its reports. Its `run` is the state so far; `close()` stops it with a checkpoint."""
    return Watch(with_defaults(source, target, **keywords), gives_reports=True)


def with_defaults(source: SourceLike, target: str | None, **keywords: Any) -> dict[str, Any]:
    """All of `fit`'s arguments by name."""
    return all_arguments(fit, source, target, **keywords)
