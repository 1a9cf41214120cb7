"""The reference at the end of `fit`'s input, with further passes where its one pass was not enough."""

from contextlib import suppress
from functools import partial

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.engine.decoding import Purpose
from streamreg.engine.parallel.grouped import finish_groups
from streamreg.engine.parallel.summing import Passes
from streamreg.engine.reader import Reader
from streamreg.engine.state import State
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.passes import Reweigh
from streamreg.exact.reference import Reference

_FEW_ROWS = 65_536
_OTHER_ROWS = "the source has other rows than the run has learned"


def finish_reference(state: State, reader: Reader) -> None:
    if state.reference is None or not state.tally.used or (state.ended and state.solution is not None):
        return
    can_reread = reader.source.rewindable and not (state.settings.id or state.has_carried_reference)
    if can_reread and state.reference.cut_blocks and state.tally.used <= _FEW_ROWS:
        state.reference = _from_the_start(state, reader) or state.reference
    reference, terms, rival = state.reference, state.encoder.terms(), state.rival_weights()
    state.solution = reference.finish(terms, rival)
    state.notes.pop("passes", None)
    if reference.needs_passes and can_reread:
        read = partial(_aged_pass, state, reader) if state.settings.half_life else Passes(reader, state).reweighed
        with suppress(StreamregError):  # some of the rows came from an earlier run's source
            state.solution = reference.refine(terms, rival, read)
            state.notes["passes"] = "A check on real rows found the one-pass reference off, so it took further passes"
    reference.forget_rows()
    finish_groups(state, reader)


def _aged_pass(state: State, reader: Reader, reweigh: Reweigh) -> tuple[Accumulator, np.ndarray]:
    """A pass in order, since under a half-life a row's weight depends on its place."""
    assert state.reference is not None and state.settings.half_life
    plain, rows_left = state.reference.moments, state.tally.used
    moments, figures = Accumulator(plain.intercept, plain.standardize), np.zeros(1)
    for block, _ in reader.chunks(state.encoder, Purpose.REVISIT):
        rows_left -= len(block)
        if rows_left < 0 or block.slots.min(initial=0) < 0:
            raise StreamregError(_OTHER_ROWS)
        ages = rows_left + np.arange(len(block))[::-1]
        weights = np.maximum(block.row_weights() * 2.0 ** (-ages / state.settings.half_life), 1e-300)
        reweighed, more = reweigh(block.retarget(block.target, weights))
        moments.add(reweighed)
        figures = figures + more
    if rows_left:
        raise StreamregError(_OTHER_ROWS)
    moments.rows = plain.rows
    return moments.named(state.encoder.terms()), figures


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
