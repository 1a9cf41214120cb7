"""The passes of a fit with groups. Workers parse, and one thread sums, so that only one copy of the sums is held."""

from collections.abc import Callable, Iterator
from functools import partial

from streamreg.core.block import Block
from streamreg.core.errors import StreamregError
from streamreg.engine.decoding import Purpose
from streamreg.engine.parallel.summing import CHANGED, Passes, within_limit
from streamreg.engine.reader import Reader
from streamreg.engine.state import State
from streamreg.exact.absorption import TooManyTerms
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.group_fits import GroupFits
from streamreg.exact.groups import fits, passes
from streamreg.exact.groups.reference import GroupedReference
from streamreg.exact.groups.sums import GroupSums
from streamreg.features.encoder import Encoder

_NO_GROUP_FITS = "The reference is of all groups together: {}, so predictions use the learners' weights"


def first_pass(reading: Passes, pooled: Accumulator, check: Callable[[Encoder], None]) -> GroupSums:
    """Count the rows, meet the levels and the groups, and fill `pooled` too."""
    encoder, sums = reading.state.encoder, GroupSums(pooled.intercept, pooled.standardize)
    for block in reading.in_order():
        with within_limit(encoder):
            sums.add(block)
            pooled.add(block)
        check(encoder)
    return sums


def solve(state: State, sums: GroupSums, reader: Reader) -> GroupFits:
    """After the pooled fit."""
    assert state.solution is not None and isinstance(state.reference, GroupedReference)
    terms = state.encoder.terms()
    if not state.family.is_quadratic:
        return passes.solve(sums, terms, state.solution, partial(_revisited, state, reader))
    state.reference.groups = sums
    return fits.least_squares(sums, terms, state.solution)


def finish_groups(state: State, reader: Reader) -> None:
    """At the end of `fit`: the groups' fits of a loss that is not quadratic, if the rows can be read again."""
    settings, solution = state.settings, state.solution
    if not settings.by or state.family.is_quadratic or solution is None:
        return
    state.notes.pop("groups", None)
    if not reader.source.rewindable or settings.id or settings.half_life:
        reason = f"a {state.family.name} fit for each takes further passes over a file, without --id or --half-life"
        state.notes["groups"] = _NO_GROUP_FITS.format(reason)
        return
    sums, read = GroupSums(solution.has_intercept, settings.standardize), partial(_revisited, state, reader)
    try:
        for block in read():
            sums.add(block)
        solution.groups = passes.solve(sums, state.encoder.terms(), solution, read)
    except TooManyTerms as error:
        state.notes["groups"] = _NO_GROUP_FITS.format(error)
    except StreamregError:
        state.notes["groups"] = _NO_GROUP_FITS.format("some of the rows that were learned cannot be read again")


def _revisited(state: State, reader: Reader) -> Iterator[Block]:
    rows = 0
    for block, _ in reader.chunks(state.encoder, Purpose.REVISIT):
        assert block.groups is not None
        if min(block.slots.min(initial=0), block.groups.min(initial=0)) < 0:
            raise StreamregError(CHANGED)
        rows += len(block)
        yield block
    if rows != state.tally.used:
        raise StreamregError(CHANGED)
