"""A few real rows that stand for all those of a one-pass fit.

It is a priority sample (Duffield, Lund and Thorup, 2007). Rows that pull hard, such as those of a rare class, and rows
with a wild value are nearly all kept. Each row counts for as many as it stands for.
"""

from dataclasses import dataclass

import numpy as np

from streamreg.core.block import Block, joined
from streamreg.core.jit import kernel
from streamreg.core.linear import Linear
from streamreg.exact.blockwise import ExpandedRows
from streamreg.families.base import Family

_MOST_ROWS, _MOST_CELLS = 4096, 1 << 21
_WILD_IMPORTANCE = 16_384  # in rows, shared among the wild ones of a block
# The notes on each row: the margin and residual scale of its expansion, its importance, and that over a random number.
MARGIN, SCALE, IMPORTANCE, PRIORITY = range(4)


@kernel
def _priorities(importance: np.ndarray, first: int) -> np.ndarray:
    """Each over a number in (0, 1] that depends only on the row's place in the stream, and so is the same each run."""
    priorities = np.empty(len(importance))
    for i in range(len(importance)):
        mixed = np.uint64(first + i + 1) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
        priorities[i] = importance[i] * 2.0**53 / (np.int64(mixed >> np.uint64(11)) + 1)
    return priorities


@dataclass(frozen=True)
class Sample:
    rows: Block | None = None
    notes: np.ndarray | None = None  # a row for each of those fields
    threshold: float = 0.0  # the highest priority that was left out
    offered: int = 0  # rows
    pull: float = 0.0  # their summed absolute gradient

    def with_block(self, block: Block, expanded: ExpandedRows, scale: float, is_wild: np.ndarray) -> "Sample":
        """Offer a block's rows."""
        margins = expanded.margins
        pulls = np.abs(expanded.working.pulls(margins))
        weights, offered, pull = block.row_weights(), self.offered + len(block), self.pull + float(pulls.sum())
        importance = weights + pulls * (weights.mean() * offered / max(pull, 1e-300))
        if is_wild.any():
            importance[is_wild] += weights[is_wild] * (_WILD_IMPORTANCE / is_wild.sum())
        priorities = _priorities(importance, self.offered)
        most = max(min(_MOST_ROWS, _MOST_CELLS // (block.width + 2)), 256)
        earlier = np.empty(0) if self.notes is None else self.notes[PRIORITY]
        contenders = np.concatenate([earlier, priorities[priorities > self.threshold]])
        threshold = self.threshold
        if len(contenders) > most:
            threshold = float(np.partition(contenders, -most - 1)[-most - 1])

        new = np.flatnonzero(priorities > threshold)
        parts = [block.take(new)]
        notes = [np.array([margins[new], np.full(len(new), scale), importance[new], priorities[new]])]
        if self.rows is not None and self.notes is not None:
            kept = np.flatnonzero(earlier > threshold)
            parts, notes = [self.rows.take(kept), *parts], [self.notes.take(kept, axis=1), *notes]
        return Sample(joined(parts), np.hstack(notes), threshold, offered, pull)

    def discounted(self, factor: float) -> "Sample":
        if self.rows is None or self.notes is None:
            return self
        rows = self.rows.retarget(self.rows.target, np.maximum(self.rows.row_weights() * factor, 1e-300))
        notes = self.notes * np.array([1, 1, factor, factor])[:, None]
        return Sample(rows, notes, self.threshold * factor, self.offered, self.pull)

    def with_classes_swapped(self) -> "Sample":
        if self.rows is None or self.notes is None:
            return self
        rows = self.rows.retarget(1 - self.rows.target, self.rows.weights)
        notes = self.notes * np.array([-1, 1, 1, 1])[:, None]
        return Sample(rows, notes, self.threshold, self.offered, self.pull)

    def chances(self) -> np.ndarray:
        """That each row had of being kept."""
        assert self.notes is not None
        importance = np.maximum(self.notes[IMPORTANCE], 1e-300)
        return importance / np.maximum(importance, self.threshold)

    def weights(self) -> np.ndarray:
        """Of all the rows that each stands for."""
        assert self.rows is not None
        return self.rows.row_weights() / self.chances()

    @property
    def weight(self) -> float:
        return float(self.weights().sum())

    def loss(self, family: Family, weights: Linear, scale: float) -> float:
        """The summed loss of these weights."""
        assert self.rows is not None
        return float(self.weights() @ family.losses(self.rows.target, weights.margins(self.rows), scale))
