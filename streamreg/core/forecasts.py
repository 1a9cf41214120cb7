"""What was known when a row was predicted. It waits with the row, so that a late label is judged against it.

A table of forecasts has these fields in each row. `origins` gives, for each row of a block, its row of that table.
A row that is its own origin is predicted, and fills it. Any other brings the label of the row that did.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block
from streamreg.core.simd import WIDTH

LANE_MARGINS = 0  # a vector
LAST_RESIDUAL, MARGIN, PREDICTION, KNOWN_ROWS = range(WIDTH, WIDTH + 4)  # the learner's
MEAN_TARGET, LAST_TARGET, SCORED_ROWS = range(WIDTH + 4, WIDTH + 7)  # the baselines'
LOWER, UPPER = range(WIDTH + 7, WIDTH + 9)
FIELDS = WIDTH + 9
# With groups, the row's group follows, and then the learner's fields for the pooled learner and for the group's own.
GROUP = FIELDS
POOLED, OWN, GROUPED_FIELDS = (GROUP + 1 + k * (KNOWN_ROWS + 1) for k in range(3))


def blank(rows: int, like: Block) -> np.ndarray:
    """A table for so many rows of this kind."""
    return np.zeros((rows, FIELDS if like.groups is None else GROUPED_FIELDS))


class LateLabels(NamedTuple):
    forecasts: np.ndarray
    origins: np.ndarray
    first_row: int = 0  # the number of the block's first row in the table

    def part(self, start: int, end: int) -> "LateLabels":
        """For these rows of the block."""
        return LateLabels(self.forecasts, self.origins[start:end], self.first_row + start)


class Events(NamedTuple):
    """Rows to predict, rows to learn and rows for both, in the order in which that happens."""

    block: Block
    times: np.ndarray | None
    late: LateLabels
    asked: np.ndarray  # the rows that wanted a prediction,
    asked_rows: np.ndarray  # and which they were of the rows that were read

    @classmethod
    def immediate(cls, block: Block, times: np.ndarray | None) -> "Events":
        """For rows that come with their labels."""
        rows = np.arange(len(block))
        return cls(block, times, LateLabels(blank(len(block), block), rows), rows, rows)


def swap_classes(forecasts: np.ndarray) -> None:
    sections = [0] if forecasts.shape[1] == FIELDS else [0, POOLED, OWN]
    for start in sections:
        forecasts[:, start + LANE_MARGINS : start + MARGIN + 1] *= -1
    for field in MEAN_TARGET, LAST_TARGET, *(start + PREDICTION for start in sections):
        forecasts[:, field] = 1 - forecasts[:, field]
