"""`merge`: the least-squares fit of several runs' rows, from their moments."""

from collections.abc import Iterable

from streamreg.core.errors import StreamregError, excerpt
from streamreg.engine.parallel.solving import keep_moments, solve_moments
from streamreg.engine.parallel.summing import Sums
from streamreg.engine.settings import Settings
from streamreg.engine.state import State
from streamreg.features.encoder import Encoder
from streamreg.features.kinds import CATEGORY, UNKNOWN

# What these settings did to the columns is compared, since it can be spelt in several ways.
_COLUMN_SETTINGS = ("target", "features", "categorical", "drop", "formula", "na")
_FIT_SETTINGS = ("weight", "missing", "intercept", "standardize", "l1", "l2", "best_subset")


def merge(runs: Iterable[tuple[str, State]]) -> State:
    """Each run comes with its name for messages. None of them is changed."""
    merged: State | None = None
    for name, run in runs:
        if run.settings.by:
            raise StreamregError(f"{name} was fitted with --by, which merge does not take; solve all the rows together")
        sums = _sums_of(name, run)
        if merged is None:
            merged, total = State(_as_solved(run.settings), sums.encoder, sums.tally), sums
        elif problem := _mismatch(merged, run):
            raise StreamregError(f"{name} does not belong with the models before it: {problem}")
        else:
            total.join(sums)
        merged.position.advance(run.position.marks)
    if merged is None:
        raise StreamregError("give the models to merge")
    keep_moments(merged, total.parts)
    merged.solution = solve_moments(merged)
    return merged


def _sums_of(name: str, run: State) -> Sums:
    if run.encoder.history is not None:
        raise StreamregError(f"{name} has lag or trailing, which cannot reach into another's rows; solve them together")
    if run.reference is None or not run.family.is_quadratic or run.settings.half_life or run.settings.has_sandwich:
        raise StreamregError(
            f"{name} cannot be merged exactly: only least-squares moments add up, without --half-life, "
            "--cluster or --robust-errors; solve all the rows together"
        )
    if run.has_carried_reference:
        raise StreamregError(f"{name} also holds the rows of its --init model, which could count twice; solve its own")
    return Sums(run.encoder, run.folds or [run.reference.moments], run.tally).copy()


def _as_solved(settings: Settings) -> Settings:
    return Settings("solve", **{name: getattr(settings, name) for name in _COLUMN_SETTINGS + _FIT_SETTINGS})


def _mismatch(merged: State, run: State) -> str | None:
    one, two = merged.encoder.schema, run.encoder.schema
    if one.response != two.response:
        return f"its target is {excerpt(two.target)}, not {excerpt(one.target)}"
    if difference := merged.settings.difference(_as_solved(run.settings), ignored=_COLUMN_SETTINGS):
        return f"they differ in {difference}"
    if problem := _column_mismatch(merged.encoder, run.encoder):
        return problem
    for source, mark in run.position.marks.items():
        if "start" in mark and merged.position.marks.get(source, {}).get("start") == mark["start"]:
            return f"both hold the rows of {source}, which would count twice"
    return None


def _column_mismatch(first: Encoder, second: Encoder) -> str | None:
    one, two = first.schema, second.schema
    if one.intercept != two.intercept:
        return "only one has an intercept"
    ours, theirs = ({":".join(factor.label for factor in recipe): recipe for recipe in s.recipes} for s in (one, two))
    if unshared := ours.keys() ^ theirs.keys():
        return f"only one has the feature {excerpt(min(unshared))}; solve each with the same -x list"
    for name, recipe in ours.items():
        if recipe != theirs[name]:
            return f"{excerpt(name)} is built otherwise; give each the same knots, bounds and bandwidth"
    for name, kind in one.kinds.items():
        both = kind, two.kinds[name]
        if UNKNOWN not in both and both.count(CATEGORY) == 1:
            return f"{excerpt(name)} is categorical in only one; solve each with the same -c list"
    for encoder, other in (first, two), (second, one):
        for name, words in other.meaningful.items():
            if name in encoder.missing() and words != encoder.schema.meaningful.get(name):
                level = excerpt(words[0].upper())
                return f"{level} is a level of {excerpt(name)} in one, and was read as missing in another"
    return None
