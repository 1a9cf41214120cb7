"""A priority sample of the rows that a one-pass softmax fit has folded into its quadratic."""

from dataclasses import dataclass, replace

import numpy as np

from streamreg.core.block import Block, Layout, joined
from streamreg.families.softmax import log_sum_exp, probabilities

_MOST_ROWS, _MOST_CELLS = 8192, 1 << 21
_LEAST_IMPORTANCE = 0.2  # of a row that was predicted perfectly; one that was missed has 1 more


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows that pull hard, such as those of a rare class, are more likely to be kept."""

    rows: Block
    margins: np.ndarray  # by class and row, at which each was expanded
    importance: np.ndarray
    priority: np.ndarray
    threshold: float = 0.0  # the highest priority that was left out

    @classmethod
    def of(cls, rows: Block, margins: np.ndarray, truth: np.ndarray, seed: int) -> "Sample":
        """All these rows. `truth` is the row of `margins` that each one's class has."""
        missed = 1 - probabilities(margins)[truth, np.arange(len(rows))]
        importance = rows.row_weights() * (_LEAST_IMPORTANCE + missed)
        return cls(rows, margins, importance, importance / (1 - np.random.default_rng(seed).random(len(rows))))

    def joined_to(self, earlier: "Sample | None") -> "Sample":
        parts = [self] if earlier is None else [earlier, self]
        most = max(min(_MOST_ROWS, _MOST_CELLS // (self.rows.width + len(self.margins))), 256)
        threshold, priorities = max(part.threshold for part in parts), np.hstack([part.priority for part in parts])
        if len(priorities) > most:
            threshold = max(threshold, float(np.partition(priorities, -most - 1)[-most - 1]))
        kept = [(part, np.flatnonzero(part.priority > threshold)) for part in parts]
        return Sample(
            joined([part.rows.take(rows) for part, rows in kept]),
            np.hstack([part.margins[:, rows] for part, rows in kept]),
            np.hstack([part.importance[rows] for part, rows in kept]),
            np.hstack([part.priority[rows] for part, rows in kept]),
            threshold,
        )

    def discounted(self, factor: float) -> "Sample":
        rows = self.rows.retarget(self.rows.target, np.maximum(self.rows.row_weights() * factor, 1e-300))
        importance = np.maximum(self.importance * factor, 1e-300)
        return Sample(rows, self.margins, importance, self.priority * factor, self.threshold * factor)

    def with_late_classes(self, margins: np.ndarray) -> "Sample":
        """The classes that it lacks get the probabilities that they have under these margins."""
        known = len(self.margins)
        late = margins[known:] - log_sum_exp(margins[:known]) + log_sum_exp(self.margins)
        return replace(self, margins=np.vstack([self.margins, late]))

    def weighted(self, width: int, layout: Layout) -> Block:
        """Each row with the weight of all that it stands for, and with the columns that have come since."""
        weights = self.rows.row_weights() * np.maximum(self.threshold / self.importance, 1.0)
        return self.rows.retarget(self.rows.target, weights).widened(width, layout)

    def misstatements(self, margins: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's real loss at these margins less what its quadratic says, and the same of its gradient."""
        then, moves, own = probabilities(self.margins), margins - self.margins, (truth, np.arange(len(truth)))
        mean_move = np.sum(then * moves, axis=0)
        change = then * (moves - mean_move)
        said = log_sum_exp(self.margins) - margins[own] + mean_move + np.sum(change * moves, axis=0) / 2
        return log_sum_exp(margins) - margins[own] - said, probabilities(margins) - then - change
