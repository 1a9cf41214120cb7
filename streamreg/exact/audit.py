"""A check of a one-pass fit on real rows: do the quadratics that stand for them still tell their loss?

The rows are a priority sample (Duffield, Lund and Thorup, 2007). Rows that pull hard, such as those of a rare class,
are nearly all kept, and each row counts for as many as it stands for.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block, joined
from streamreg.core.linear import Linear
from streamreg.families.base import Family, WorkingResponse

_MOST_ROWS, _MOST_CELLS = 4096, 1 << 21
# The notes on each row: the margin and residual scale of its expansion, its importance, and that over a random number.
MARGIN, SCALE, IMPORTANCE, PRIORITY = range(4)


class Findings(NamedTuple):
    """Sums over all the rows that the sample stands for."""

    misstated_loss: float  # their real loss, less what the quadratics say
    excess_loss: float  # a bound on what the real optimum could gain
    loss: float  # on the scale of those two


def _uniform(first: int, count: int) -> np.ndarray:
    """A number in (0, 1] for each of these rows of the stream, the same on each run."""
    mixed = np.arange(first + 1, first + count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return ((mixed >> np.uint64(11)).astype(np.float64) + 1) / 2.0**53


@dataclass(frozen=True)
class Sample:
    rows: Block | None = None
    notes: np.ndarray | None = None  # a row for each of those fields
    threshold: float = 0.0  # the highest priority that was left out
    offered: int = 0  # rows
    pull: float = 0.0  # their summed absolute gradient

    def with_block(self, block: Block, margins: np.ndarray, scale: float, working: WorkingResponse) -> "Sample":
        """Offer rows that were expanded at these margins."""
        pulls = np.abs(working.weights * (working.targets - margins))
        weights, offered, pull = block.row_weights(), self.offered + len(block), self.pull + float(pulls.sum())
        importance = weights + pulls * (weights.mean() * offered / max(pull, 1e-300))
        priorities = importance / _uniform(self.offered, len(block))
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
            kept = earlier > threshold
            parts, notes = [self.rows.take(kept), *parts], [self.notes[:, kept], *notes]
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

    def _weights(self) -> np.ndarray:
        assert self.rows is not None and self.notes is not None
        return self.rows.row_weights() * np.maximum(self.threshold / np.maximum(self.notes[IMPORTANCE], 1e-300), 1)

    @property
    def weight(self) -> float:
        return 0.0 if self.rows is None else float(self._weights().sum())

    def loss(self, family: Family, weights: Linear) -> float:
        """The summed loss of these weights, for a likelihood."""
        assert self.rows is not None
        return family.working_response(self.rows.target, weights.margins(self.rows), self._weights(), 1.0).loss

    def check(self, family: Family, weights: Linear, scale: float, expanded_at: Linear | None = None) -> Findings:
        """`expanded_at` asks how the rows would have fared, had they all been expanded at those weights."""
        assert self.rows is not None and self.notes is not None
        y, row_weights, margins = self.rows.target, self._weights(), weights.margins(self.rows)
        if expanded_at is None:
            then = family.working_response(y, self.notes[MARGIN], row_weights, self.notes[SCALE])
        else:
            then = family.working_response(y, expanded_at.margins(self.rows), row_weights, scale)
        now = family.working_response(y, margins, row_weights, scale)
        with np.errstate(all="ignore"):
            said_pulls, real_pulls = then.weights * (then.targets - margins), now.weights * (now.targets - margins)
            excess = float(np.nansum((real_pulls - said_pulls) ** 2 / (then.weights + now.weights)))
            if family.is_robust:  # its loss is reported from the plain moments
                return Findings(0.0, excess, float(np.sum(real_pulls * (y - margins))) / 2)
            said_loss = then.loss - then.quadratic + float(np.sum(said_pulls * (then.targets - margins))) / 2
        return Findings(now.loss - said_loss, excess, now.loss)
