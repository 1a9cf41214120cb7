"""`solve` for several classes. It may take many passes, so rows that are few enough are read only once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamreg.core.block import Block, joined
from streamreg.core.errors import StreamregError, excerpt
from streamreg.engine.decoding import Purpose
from streamreg.engine.parallel.summing import CHANGED, Passes, folds_of, within_limit
from streamreg.engine.state import State
from streamreg.exact import folds
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.softmax import passes, validation
from streamreg.exact.softmax.basis import check_size
from streamreg.exact.softmax.expansion import Summer
from streamreg.exact.softmax.validation import Fold
from streamreg.exact.solution import Solution

_HELD_CELLS = 1 << 22
Task = Callable[[Block], np.ndarray]


def check_terms(state: State) -> None:
    """As the first pass meets them, for a quick refusal."""
    encoder = state.encoder
    with within_limit(encoder):
        check_size(len(encoder.dense) + encoder.layout.slot_count - 2 * len(encoder.levels), len(state.classes().names))


def solve(state: State, plain: Accumulator, reading: Passes) -> Solution:
    settings, classes = state.settings, state.classes()
    parts, state.folds = state.folds, []  # only those of least squares are of use later
    is_small = state.tally.used * (plain.width + plain.slot_columns + 2) <= _HELD_CELLS
    rows = _HeldRows(state, reading) if is_small and not state.encoder.schema.sparse else _StreamedRows(reading)
    class_weights = rows.every(partial(passes.weights_by_class, len(classes.names)))
    if np.count_nonzero(class_weights) < 2:
        target = excerpt(state.encoder.schema.target)
        raise StreamregError(f"all usable rows of {target} are of one class; a softmax model needs at least two")
    with within_limit(state.encoder):
        if not parts:
            return passes.solve(plain, rows.every, classes, class_weights, settings.l1, settings.l2)
        folds.check(parts)
        split = [Fold(rows.of_fold(k, False), rows.of_fold(k, True), part.weight) for k, part in enumerate(parts)]
        return validation.cross_validate(plain, rows.every, split, classes, class_weights, settings.l1, settings.l2)


class _HeldRows:
    def __init__(self, state: State, reading: Passes) -> None:
        blocks, fold_of_row, first_row = [], [], 0
        for block, parsed in reading.reader.chunks(state.encoder, Purpose.REVISIT):
            blocks.append(block)
            fold_of_row.append(folds_of(parsed, first_row))
            first_row += parsed.tally.read
        if sum(map(len, blocks)) != state.tally.used:
            raise StreamregError(CHANGED)
        self.rows, self.fold_of_row = joined(blocks), np.concatenate(fold_of_row)

    def every(self, task: Task) -> np.ndarray:
        return task(self.rows)

    def of_fold(self, fold: int, held_out: bool) -> Summer:
        return lambda task: task(self.rows.take((self.fold_of_row == fold) == held_out))


@dataclass
class _StreamedRows:
    reading: Passes

    def every(self, task: Task) -> np.ndarray:
        return passes.summer(self.reading.reweighed)(task)

    def of_fold(self, fold: int, held_out: bool) -> Summer:
        return lambda task: self.reading.by_fold(_OnFold(task, fold, held_out))[fold][1]


@dataclass
class _OnFold:
    task: Task
    fold: int
    held_out: bool

    def __call__(self, block: Block, fold_of_row: np.ndarray) -> list[tuple[Block, np.ndarray]]:
        figures = [np.zeros(1)] * folds.FOLDS
        figures[self.fold] = self.task(block.take((fold_of_row == self.fold) == self.held_out))
        return [(passes.bare(block).take(fold_of_row != fold), own) for fold, own in enumerate(figures)]
