"""The weights of groups' learners just after certain rows, by which the monitor can explain an alert."""

from typing import NamedTuple

import numpy as np

WEIGHT, MEAN, DEVIATION, RECENT_MEAN = range(4)  # of a dense column, in the user's units
FIELDS = 4


class Readings(NamedTuple):
    counts: np.ndarray  # for each row of a block, its number among its group's labelled rows, or 0
    places: np.ndarray  # and its place in `values`, or -1
    values: np.ndarray  # (places, FIELDS, dense columns), for the learner to fill

    @classmethod
    def every(cls, rows: int, counts: np.ndarray, width: int) -> "Readings":
        """One for each so many rows of a group."""
        wanted, places = np.flatnonzero((counts > 0) & (counts // rows * rows == counts)), np.full(len(counts), -1)
        places[wanted] = np.arange(len(wanted))
        return cls(counts, places, np.zeros((len(wanted), FIELDS, width)))

    def part(self, start: int, end: int) -> "Readings":
        return Readings(self.counts[start:end], self.places[start:end], self.values)
