"""`solve` and `merge`: exact fits, with no learner."""

import copy
import functools
import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from streamreg import outputs, starting, store
from streamreg.core.errors import StreamregError, shown
from streamreg.engine.scheduler import Scheduler
from streamreg.exact import folds, passes, solvers
from streamreg.exact.moments import Moments
from streamreg.exact.reference import Reference
from streamreg.exact.solution import Solution
from streamreg.features.encoder import Encoder
from streamreg.features.kinds import CATEGORY, UNKNOWN
from streamreg.reducing import Passes, Sums, within_limit
from streamreg.run import Run, load
from streamreg.settings import Settings, split
from streamreg.sources.base import Reading, Source
from streamreg.sources.opening import open_source


def solve(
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
    l1: float | str = 0.0,
    l2: float | str = 0.0,
    best_subset: int | None = None,
    robust_errors: bool = False,
    out: Any = None,
    overwrite: bool = False,
    progress: bool = False,
    chunk_rows: int | None = None,
    scheduler: Any = None,
    on_error: str | None = None,
    na: Sequence[str] | None = None,
    format: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Run:
    """The exact fit alone, in parallel. Sources and keywords are as in `fit`; `l1` and `l2` may be "cv".

    >>> solve({"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]}, "y").reference.coef
    {'x': 2.0}
    """
    settings, reading = split("solve", locals())
    schema, source = settings.schema(), open_source(source, reading)
    with ExitStack() as stack:
        stack.callback(source.close)
        if source.endless:
            raise StreamregError("solve needs input that ends; use fit for a topic")
        outputs.check({"--out": out}, source, overwrite)
        if out is not None:
            stack.enter_context(store.lock(out))
        display = None
        if progress:
            from streamreg.monitor.terminal import Progress

            display = stack.enter_context(Progress())
        pool = stack.enter_context(Scheduler(scheduler))
        run = Run(settings, starting.first_look(schema, source))
        _solve(run, Passes(source, pool, starting.skips(source, reading), display))
        if out is not None:
            store.write(run, out)
    return run


def _solve(run: Run, reader: Passes) -> None:
    settings, schema = run.settings, run.encoder.schema
    model = "logistic" if run.is_classifier else settings.model or "linear"
    validated = "cv" in (settings.l1, settings.l2)
    asked = {
        "cv": validated,
        "--best-subset": settings.best_subset is not None,
        "--robust-errors": settings.robust_errors,
    }
    asked = {name: given for name, given in asked.items() if given}
    if asked and model != "linear":
        raise StreamregError(f"{next(iter(asked))} is for linear models, and this one is {model}")
    if asked.keys() - {"cv"} and (len(asked) > 1 or settings.l1 or settings.l2):
        raise StreamregError(f"{list(asked)[-1]} is for plain least squares; give it without the other options")
    if (model != "linear" or settings.robust_errors) and not reader.source.rewindable:
        raise StreamregError("this fit reads its rows several times; give a file or a table, or use fit")
    if schema.labels is not None and len(schema.labels.names) < 2:
        raise StreamregError(f"all rows of {shown(schema.target)} are of one class; a logistic model needs two")

    def check(encoder: Encoder) -> None:
        if settings.best_subset is not None:
            solvers.check_subset(settings.best_subset, sum(not term.baseline for term in encoder.terms()))

    blank = Moments(schema.intercept, settings.standardize, full=model != "logistic")
    with within_limit(run.encoder):
        blank.extend(len(run.encoder.dense), run.encoder.layout)
    check(run.encoder)
    parts = reader.first(run, [blank.copy() for _ in range(folds.FOLDS if validated else 1)], check)
    starting.check_used(run)
    plain, again = _keep(run, model, parts), functools.partial(reader.later, run)
    if model != "linear":
        _set(run, getattr(passes, model)(plain, again, settings.l1, settings.l2))
    else:
        run.solution = passes.robust(plain, again) if settings.robust_errors else _from_moments(run)


def _keep(run: Run, model: str, parts: list[Moments]) -> Moments:
    terms = run.encoder.terms()
    run.exact = Reference(model, 0.0, 0.0, run.encoder.schema.intercept, run.settings.standardize, None)
    run.folds, run.ended = [part.named(terms) for part in parts] if len(parts) > 1 else [], True
    run.exact.moments = (folds.combined(parts) if run.folds else parts[0]).named(terms)
    return run.exact.moments


def _from_moments(run: Run) -> Solution:
    settings = run.settings
    if run.folds:
        return folds.cross_validate(run.folds, settings.l1, settings.l2)
    if settings.best_subset is not None:
        return run.moments.best_subset(settings.best_subset)
    return run.moments.solve(settings.l1, settings.l2)


def _set(run: Run, solution: Solution) -> None:
    run.solution = solution
    if solution.separation:
        run.notes["separation"] = (
            "Separation: some terms tell the classes apart without error, so the likelihood has no maximum, and "
            "their coefficients and standard errors mean nothing; add --l2 for a finite fit"
        )


def refine(run: Run, source: Source, reading: Reading, scheduler: Scheduler) -> None:
    """Replace a one-pass logistic reference that the rows' order has defeated, if they can be read again."""
    assert run.exact is not None
    if source.rewindable and not (run.settings.half_life or run.settings.id):
        reader = Passes(source, scheduler, starting.skips(source, reading))
        plain, settings = run.exact.whole().named(run.encoder.terms()), run.settings
        try:
            solution = passes.logistic(plain, functools.partial(reader.later, run), settings.l1, run.exact.ridge(plain))
        except StreamregError:  # some of the rows came from an earlier run's files
            return
        solution.l2, solution.approximate, run.solution = settings.l2, True, solution
        run.notes["order"] = "The classes changed much along the rows, so the reference took further passes over them"


def merge(*models: Any, out: Any = None, overwrite: bool = False) -> Run:
    """Join runs or model files into exactly the least-squares fit of all their rows, matching terms by name."""
    models = tuple(models[0]) if len(models) == 1 and isinstance(models[0], list | tuple) else models
    if not models:
        raise StreamregError("give the models to merge")
    outputs.check({"--out": out}, None, overwrite, tuple(m for m in models if not isinstance(m, Run)))
    merged: Run | None = None
    for k, model in enumerate(models):
        name = f"model {k + 1}" if isinstance(model, Run) else os.fspath(model)
        run = copy.deepcopy(model) if isinstance(model, Run) else load(model)
        if run.exact is None or run.exact.loss != "linear" or run.settings.half_life or run.settings.robust_errors:
            raise StreamregError(
                f"{name} cannot be merged exactly: only least-squares moments add up, without --half-life or "
                "--robust-errors; solve all the rows together"
            )
        sums = Sums(run.encoder, run.folds or [run.exact.moments], run.tally)
        if merged is None:
            merged, total = Run(_solving(run.settings), run.encoder), sums
            merged.tally = run.tally
        elif problem := _mismatch(merged, run):
            raise StreamregError(f"{name} does not belong with the models before it: {problem}")
        else:
            total.join(sums)
        merged.position.advance(run.position.marks)
    assert merged is not None
    _keep(merged, "linear", total.parts)
    merged.solution = _from_moments(merged)
    if out is not None:
        merged.save(out)
    return merged


def _solving(settings: Settings) -> Settings:
    shared = "target features categorical drop formula weight missing intercept standardize na l1 l2 best_subset"
    return Settings("solve", **{name: getattr(settings, name) for name in shared.split()})


def _mismatch(merged: Run, run: Run) -> str | None:
    one, two = merged.encoder.schema, run.encoder.schema
    if one.response != two.response:
        return f"its target is {shown(two.target)}, not {shown(one.target)}"
    ignored = (
        "target",
        "features",
        "categorical",
        "drop",
        "formula",
        "na",
    )  # what these did is compared below
    if difference := merged.settings.difference(_solving(run.settings), ignored):
        return f"they differ in {difference}"
    terms = [{":".join(factor.label for factor in recipe): recipe for recipe in s.recipes} for s in (one, two)]
    if one.intercept != two.intercept:
        return "only one has an intercept"
    if odd := terms[0].keys() ^ terms[1].keys():
        return f"only one has the feature {shown(min(odd))}; solve each with the same -x list"
    for name, recipe in terms[0].items():
        if recipe != terms[1][name]:
            return f"{shown(name)} is built otherwise; give each the same knots, bounds and bandwidth"
    for name, kind in one.kinds.items():
        if UNKNOWN not in (kind, two.kinds[name]) and (kind == CATEGORY) != (two.kinds[name] == CATEGORY):
            return f"{shown(name)} is categorical in only one; solve each with the same -c list"
    for this, that in (merged.encoder, two), (run.encoder, one):
        for name, words in that.meaningful.items():
            if name in this.missing() and words != this.schema.meaningful.get(name):
                return (
                    f"{shown(words[0].upper())} is a level of {shown(name)} in one, and was read as missing in another"
                )
    for key, mark in run.position.marks.items():
        if "start" in mark and merged.position.marks.get(key, {}).get("start") == mark["start"]:
            return f"both hold the rows of {key}, which would count twice"
    return None
