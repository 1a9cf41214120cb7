"""`solve`: the exact fit, with no learner."""

from contextlib import ExitStack

from streamreg.core import atomic, limits
from streamreg.core.errors import StreamregError, excerpt
from streamreg.engine import checkpoint, outputs
from streamreg.engine.parallel import grouped, multiclass
from streamreg.engine.parallel.summing import Passes, within_limit
from streamreg.engine.reader import Reader
from streamreg.engine.settings import Job, Settings
from streamreg.engine.state import State
from streamreg.exact import absorption, clusters, folds, passes, solvers, validation
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.solution import Solution
from streamreg.features.encoder import Encoder
from streamreg.features.naming import check_bases

_SEPARATION = (
    "Separation: some terms fit their rows without error, so the likelihood has no maximum, and their "
    "coefficients and standard errors mean nothing; add --l2 for a finite fit"
)


def solve(reader: Reader, settings: Settings, job: Job) -> State:
    with ExitStack() as stack:
        stack.enter_context(reader)
        schema, terminal = settings.schema(), None
        if reader.source.endless:
            raise StreamregError("solve needs input that ends; use fit for a topic")
        outputs.check({"--out": job.out}, reader.source, job.overwrite)
        if job.out is not None:
            stack.enter_context(atomic.lock(job.out))
        if job.progress:
            from streamreg.monitor.terminal import Progress

            terminal = stack.enter_context(Progress())
        state = State(settings, reader.first_look(schema, patient=True, every_class=True))
        # Tasks meet late keys on their own, and would not agree which are sparse. But each late column
        # has two terms, so that this many are refused first.
        state.encoder.schema.most_columns = len(state.encoder.schema.kinds) + limits.TERMS // 2
        _check_options(state, reader.source.rewindable)
        _solve(state, Passes(reader, state, terminal))
        if job.out is not None:
            checkpoint.save(state, job.out)
    return state


def _check_options(state: State, can_reread: bool) -> None:
    settings, family, schema = state.settings, state.family, state.encoder.schema
    flags = {
        "--best-subset": settings.best_subset is not None,
        "--robust-errors": settings.robust_errors and not settings.cluster,  # clustered errors are robust too
        "--cluster": bool(settings.cluster),
    }
    unpenalised_only = [flag for flag, given in flags.items() if given]
    if flags["--best-subset"] and not family.is_quadratic:
        raise StreamregError(f"--best-subset is for linear models, and this one is {family.name}")
    if family.is_multiclass and unpenalised_only:
        raise StreamregError(f"{unpenalised_only[0]} is not for the softmax model; leave it out")
    if family.is_kinked and settings.is_validated:
        raise StreamregError(f"cv is not for the {family.name} model; give --l1 or --l2 a number")
    if family.is_kinked and unpenalised_only:
        raise StreamregError(f"{unpenalised_only[0]} is not for the {family.name} model, whose loss has no curvature")
    if unpenalised_only and (len(unpenalised_only) > 1 or settings.l1 or settings.l2):
        fit = "plain least squares" if family.is_quadratic else "a fit with no penalty"
        raise StreamregError(f"{unpenalised_only[-1]} is for {fit}; give it without the other options")
    if (settings.has_sandwich or not family.is_quadratic) and not can_reread:
        raise StreamregError("this fit reads its rows several times; give a file or a table, or use fit")
    if schema.labels is not None and len(schema.labels.names) < 2:
        raise StreamregError(f"all rows of {excerpt(schema.target)} are of one class; a classifier needs two")


def _solve(state: State, reading: Passes) -> None:
    settings = state.settings

    def check(encoder: Encoder) -> None:
        if state.family.is_multiclass:
            multiclass.check_terms(state)
        if settings.l1:
            with within_limit(encoder):
                absorption.check_whole_matrix(len(encoder.dense) + sum(map(len, encoder.levels.values())))
        if settings.best_subset is not None:
            solvers.check_subset(settings.best_subset, sum(not term.baseline for term in encoder.terms()))

    blank = state.new_reference(0.0, 0.0).moments
    with within_limit(state.encoder):
        blank.extend(len(state.encoder.dense), state.encoder.layout)
    check(state.encoder)
    parts = [blank.copy() for _ in range(folds.FOLDS if settings.is_validated else 1)]
    group_sums = grouped.first_pass(reading, parts[0], check) if settings.by else None
    if group_sums is None:
        parts = reading.first(parts, check)
    state.check_used()
    check_bases(state.encoder.schema, state.encoder.levels, state.encoder.slopes)
    plain = keep_moments(state, parts)
    state.solution = _with_sandwich(state, plain, reading) if settings.has_sandwich else _fit(state, plain, reading)
    if group_sums is not None:
        state.solution.groups = grouped.solve(state, group_sums, reading.reader)
    state.encoder.schema.cluster = None  # rows to score need none
    if state.solution.separation:
        state.notes["separation"] = _SEPARATION


def _fit(state: State, plain: Accumulator, reading: Passes) -> Solution:
    family, l1, l2 = state.family, state.settings.l1, state.settings.l2
    if family.is_quadratic:
        return solve_moments(state)
    if family.is_multiclass:
        return multiclass.solve(state, plain, reading)
    if not state.folds:
        return passes.solve(family, plain, reading.reweighed, l1, l2)
    parts, state.folds = state.folds, []  # only those of least squares are of use later
    return validation.cross_validate(family, parts, reading.reweighed, reading.by_fold, l1, l2)


def _with_sandwich(state: State, plain: Accumulator, reading: Passes) -> Solution:
    encoder, effects = state.encoder, _effects(state.encoder)
    if state.settings.cluster:
        terms = sum(term.group not in effects for term in encoder.terms())
        clusters.check_before_fitting(reading.scores, state.tally.used, terms)
    elif state.family.is_quadratic and not effects:  # the moments are quicker, but count every level
        return passes.robust_errors(plain, reading.reweighed)
    return clusters.with_errors(_fit(state, plain, reading), plain, reading.reweighed, reading.scores, effects)


def _effects(encoder: Encoder) -> list[int]:
    """The categorical columns that came after | in the formula."""
    names = list(encoder.levels)
    return [names.index(name) for name in encoder.absorbed()]


def keep_moments(state: State, parts: list[Accumulator]) -> Accumulator:
    """End a run with these moments of all its rows: one set, or one for each fold. Gives their sum."""
    terms = state.encoder.terms()
    parts = [part.named(terms) for part in parts]
    state.folds, state.ended = parts if len(parts) > 1 else [], True
    state.reference = state.new_reference(0.0, 0.0)
    state.reference.moments = folds.combined(parts) if state.folds else parts[0]
    return state.reference.moments


def solve_moments(state: State) -> Solution:
    settings = state.settings
    if state.folds:
        return folds.cross_validate(state.folds, settings.l1, settings.l2)
    if settings.best_subset is not None:
        return solvers.best_subset(state.moments(), settings.best_subset)
    return solvers.solve(state.moments(), settings.l1, settings.l2)
