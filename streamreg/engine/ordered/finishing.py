"""The reference at the end of `fit`'s input, with further passes where its one pass was not enough."""

from streamreg.core.errors import StreamregError
from streamreg.engine.decoding import Purpose
from streamreg.engine.parallel.summing import Passes
from streamreg.engine.reader import Reader
from streamreg.engine.state import State
from streamreg.exact import passes
from streamreg.exact.reference import Reference

_FEW_ROWS = 65_536


def finish_reference(state: State, reader: Reader) -> None:
    if state.reference is None or state.solution is not None or not state.tally.used:
        return
    can_reread = reader.source.rewindable and not state.settings.id
    if can_reread and state.reference.cut_blocks and state.tally.used <= _FEW_ROWS:
        state.reference = _from_the_start(state, reader) or state.reference
    state.solution = state.reference.finish(state.encoder.terms())
    if state.solution.unreliable and can_reread and not state.settings.half_life:
        _refine(state, state.reference, reader)


def _from_the_start(state: State, reader: Reader) -> Reference | None:
    """A run that ended kept its last rows only as a quadratic, which a few rows pin down poorly.

    Gives None if some of the rows came from an earlier run's source.
    """
    reference, rows = state.new_reference(state.settings.l1, state.settings.l2), 0
    try:
        for block, _ in reader.chunks(state.encoder, Purpose.REVISIT):
            if block.slots.min(initial=0) < 0:
                return None
            reference.add(block)
            rows += len(block)
    except StreamregError:  # an earlier run may have read them with other options
        return None
    return reference if rows == state.tally.used else None


def _refine(state: State, reference: Reference, reader: Reader) -> None:
    """Replace a one-pass fit that the rows' order has defeated."""
    plain, read = reference.moments.named(state.encoder.terms()), Passes(reader, state).reweighed
    try:
        solution = passes.solve(state.family, plain, read, reference.l1, reference.ridge())
    except StreamregError:  # some of the rows came from an earlier run's source
        return
    solution.l2, solution.approximate = reference.l2, True
    state.solution = solution
    state.notes["order"] = "The classes changed much along the rows, so the reference took further passes over them"
