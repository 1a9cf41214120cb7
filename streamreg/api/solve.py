"""`solve` and `merge`: exact fits, with no learner."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from streamreg.api.keywords import SourceLike, documented, job_from, reader_from, settings_from
from streamreg.api.run import Run, state_of
from streamreg.core.atomic import PathLike
from streamreg.engine import checkpoint, outputs, rereading
from streamreg.engine.parallel import merging, solving
from streamreg.engine.state import State


@documented(
    model='"linear", "huber", "quantile", "poisson", "gamma", "tweedie", "logistic" or "softmax". By default, '
    "logistic for two labels, softmax for more, and otherwise linear.",
    l1='The L1 penalty, or "cv" for the one with the least 5-fold error.',
    l2='The L2 penalty, or "cv".',
    best_subset="Find the best fit with at most this many terms.",
    robust_errors="Whether to give HC1 standard errors, for unequal noise.",
    time="The time column for `lag` and `trailing`. By default, the one date column.",
    cluster="A column whose groups of rows have related noise, for CR1 standard errors.",
)
def solve(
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
    l1: float | str = 0.0,
    l2: float | str = 0.0,
    best_subset: int | None = None,
    robust_errors: bool = False,
    cluster: str | None = None,
    time: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
    chunk_rows: int | None = None,
    scheduler: Any = None,
    on_error: str | None = None,
    na: Sequence[str] | None = None,
    real: Sequence[float] | None = None,
    format: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Run:
    """The exact fit alone, in parallel.

    Examples
    --------
    >>> solve({"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]}, "y").reference.coef
    {'x': 2.0}
    """
    keywords = locals()
    settings, job = settings_from("solve", keywords), job_from(keywords)
    reader = reader_from(keywords)
    settings.reading = rereading.options_of(reader)
    return Run(solving.solve(reader, settings, job))


@documented(models="Runs or model files, or one list of them.")
def merge(*models: Any, out: PathLike | None = None, overwrite: bool = False) -> Run:
    """Join runs into exactly the least-squares fit of all their rows, matching terms by name."""
    if len(models) == 1 and isinstance(models[0], list | tuple):
        models = tuple(models[0])
    files = tuple(model for model in models if not isinstance(model, Run))
    outputs.check({"--out": out}, None, overwrite, files)
    merged = Run(merging.merge(_named_states(models)))
    if out is not None:
        merged.save(out)
    return merged


def _named_states(models: Sequence[Run | PathLike]) -> Iterator[tuple[str, State]]:
    """Files are opened one at a time, so that many need no more memory than two."""
    for number, model in enumerate(models, 1):
        if isinstance(model, Run):
            yield f"model {number}", state_of(model)
        else:
            yield os.fspath(model), checkpoint.load(model)
