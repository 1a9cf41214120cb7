"""Late labels: rows that were predicted and wait, by id, for their targets."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block
from streamreg.core.tally import Tally

HELD = "waiting for its label"


class HeldRows(NamedTuple):
    """Oldest first. The arrays have a column for each."""

    ids: list[str]
    dense: np.ndarray
    slots: np.ndarray
    weights: np.ndarray
    predictions: np.ndarray


@dataclass
class Joined:
    block: Block  # without the labels that found no row
    kept: np.ndarray  # which of the given rows are in it
    origins: np.ndarray  # for each row, the row of this block on whose prediction it is scored,
    earlier: np.ndarray  # unless that was made in an earlier block and stands here
    held: np.ndarray  # the rows that now wait,
    cells: list[int]  # and where

    def scored(self, predictions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(self.earlier[rows]), predictions[self.origins[rows]], self.earlier[rows])

    def asked(self) -> np.ndarray:
        """The rows that wanted a prediction: all but the labels of held rows."""
        return np.isnan(self.earlier) & (self.origins == np.arange(len(self.origins)))


class Waiting:
    """Each record counts as a row read. A held one is skipped, under a reason that follows its fate; the
    record that brings its label is the row used.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.cells: OrderedDict[str, int] = OrderedDict()  # oldest first; ~i for row i of the block in hand
        self.dense: np.ndarray = np.empty((0, 0))
        self.slots: np.ndarray = np.empty((0, 0), np.int32)
        self.extras: np.ndarray = np.empty((2, 0))  # weight and prediction
        self.had = [np.zeros(0, bool)] * 2  # which dense and categorical columns held rows have had
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self.cells)

    def rows(self) -> HeldRows:
        used = list(self.cells.values())
        return HeldRows(list(self.cells), self.dense[:, used], self.slots[:, used], *self.extras[:, used])

    def set_rows(self, rows: HeldRows) -> None:
        self.cells, self._free = OrderedDict((key, k) for k, key in enumerate(rows.ids)), []
        self.dense, self.slots, self.extras = rows.dense, rows.slots, np.array([rows.weights, rows.predictions])

    def set_predictions(self, prediction: float) -> None:
        self.extras[1] = prediction

    def join(self, block: Block, ids: list[str], featureless: np.ndarray, tally: Tally) -> "Joined":
        """Give each label its held row's features, and hold the rows without one."""
        self._widen(block)
        dense, slots = np.array(block.dense).reshape(block.width, len(block)), block.slots.copy()
        # A label may bring keys of its own, such as who gave it. They do not make it a row with features.
        present = np.vstack([np.isfinite(dense), slots != np.array(block.layout.blanks, np.int32)[:, None]])
        had = np.logical_or.accumulate(present & ~np.isfinite(block.target), axis=1)
        had |= np.append(*self.had)[:, None].astype(bool)
        featureless = featureless | (had.any(axis=0) & ~(present & had).any(axis=0))
        self.had = np.split(had[:, -1], [block.width]) if len(block) else self.had
        cells, capacity, pairs, orphans, freed = self.cells, self.capacity, [], [], []
        before, expired, replaced, anonymous = len(cells), 0, 0, 0
        for i, (key, labelled) in enumerate(zip(ids, np.isfinite(block.target).tolist(), strict=True)):
            cell = cells.pop(key, None)
            if cell is not None:
                freed.append(cell)
            if labelled:
                if cell is not None:
                    pairs.append((i, cell))
                elif featureless[i]:
                    orphans.append(i)
            elif not key:
                anonymous += 1
            else:
                cells[key], replaced = ~i, replaced + (cell is not None)
                if len(cells) > capacity:
                    freed.append(cells.popitem(last=False)[1])
                    expired += 1
        fates = {
            HELD: len(cells) - before,
            "joined to its label": len(pairs),
            "expired without a label": expired,
        }
        fates |= {"replaced by a later row with its id": replaced, "missing target": anonymous}
        for reason, count in (fates | {"label without a held row": len(orphans)}).items():
            tally.skip(reason, count)

        rows, sources = np.array(pairs, np.int64).reshape(-1, 2).T
        stored, here = sources >= 0, sources < 0
        weights = np.ones(len(block)) if block.weights is None else block.weights.copy()
        for values, store in (dense, self.dense), (slots, self.slots), (weights[None], self.extras[:1]):
            values[:, rows[stored]], values[:, rows[here]] = (
                store[:, sources[stored]],
                values[:, ~sources[here]],
            )
        earlier, origins, kept = np.full(len(block), np.nan), np.arange(len(block)), np.ones(len(block), bool)
        earlier[rows[stored]], origins[rows[here]], kept[orphans] = (
            self.extras[1, sources[stored]],
            ~sources[here],
            False,
        )
        self._free += [cell for cell in freed if cell >= 0]
        held, cells_taken = self._hold(dense, slots, weights)
        if block.weights is not None:  # the label's own weight counts first
            weights = np.where(np.isfinite(block.weights), block.weights, np.nan_to_num(weights, nan=1.0))
        block = Block(dense, slots, block.target, None if block.weights is None else weights, block.layout)
        places = np.cumsum(kept) - 1
        block = block.take(kept) if orphans else block
        return Joined(block, kept, places[origins[kept]], earlier[kept], places[held], cells_taken)

    def _hold(self, dense: np.ndarray, slots: np.ndarray, weights: np.ndarray) -> tuple[list[int], list[int]]:
        new = []
        for key in reversed(self.cells):
            if self.cells[key] >= 0:
                break
            new.append(key)
        if (short := len(new) - len(self._free)) > 0:
            size = self.extras.shape[1]
            more = min(max(short, size), self.capacity - size)
            self.dense, self.slots, self.extras = (
                np.pad(a, [(0, 0), (0, more)]) for a in (self.dense, self.slots, self.extras)
            )
            self._free += range(size, size + more)
        rows, cells = [~self.cells[key] for key in new], [self._free.pop() for _ in new]
        self.cells.update(zip(new, cells, strict=True))
        self.dense[:, cells], self.slots[:, cells], self.extras[0, cells] = (
            dense[:, rows],
            slots[:, rows],
            weights[rows],
        )
        return rows, cells

    def _widen(self, block: Block) -> None:
        if (block.width, len(block.slots)) != (len(self.dense), len(self.slots)):
            self.had = [
                np.pad(had, (0, n - len(had))) for had, n in zip(self.had, (block.width, len(block.slots)), strict=True)
            ]
            held = Block(list(self.dense), self.slots, self.extras[1]).widened(block.width, block.layout)
            self.dense, self.slots = np.array(held.dense).reshape(block.width, len(held)), held.slots

    def remember(self, joined: "Joined", predictions: np.ndarray) -> None:
        self.extras[1, joined.cells] = predictions[joined.held]

    def swap_classes(self) -> None:
        self.extras[1] = 1 - self.extras[1]
