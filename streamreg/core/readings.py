"""The weights of groups' learners just after certain rows, by which the monitor can explain an alert."""

from typing import NamedTuple

import numpy as np

WEIGHT, MEAN, DEVIATION, RECENT_MEAN = range(4)  # of a dense column, in the user's units
FIELDS = 4


class Readings(NamedTuple):
    places: np.ndarray  # for each row of a block, its place in `values`, or -1
    values: np.ndarray  # (places, FIELDS, dense columns), for the learner to fill

    @classmethod
    def after(cls, is_wanted: np.ndarray, width: int) -> "Readings":
        places = np.where(is_wanted, np.cumsum(is_wanted) - 1, -1)
        return cls(places, np.zeros((np.count_nonzero(is_wanted), FIELDS, width)))
