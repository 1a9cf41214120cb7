"""What was predicted for rows of several classes."""

from typing import NamedTuple

import numpy as np

from streamreg.core import forecasts as fc

# A row that waits has these for each class: the learner's fields of `forecasts.py`, and then the base rate.
BASE_RATE = fc.KNOWN_ROWS + 1
FIELDS = BASE_RATE + 1
# Their place in the `Pool` is in this field of the row's forecast. Classes have no bounds, so it is free.
CELL = fc.LOWER


class Outcomes(NamedTuple):
    """How the forecasts of a block's rows fared. Each is NaN where a row has no label."""

    chances: np.ndarray  # the probability that the row's class was given,
    base_rates: np.ndarray  # and that the shares of the classes so far gave it
    hits: np.ndarray  # 1 if it was the likeliest


class Pool:
    """The forecasts of the rows that wait, apart from those rows: they grow with the classes, and can be large.

    Cell 0 belongs to no row. A forecast that names it was made by a logistic learner, and has all its own fields.
    """

    def __init__(self, cells: np.ndarray | None = None) -> None:
        self.cells = np.zeros((1, 2, FIELDS)) if cells is None else cells
        self._free: list[int] = []

    def __copy__(self) -> "Pool":
        pool = Pool(self.cells.copy())
        pool._free = list(self._free)
        return pool

    def __len__(self) -> int:
        return len(self.cells) - len(self._free) - 1

    def reserve(self, classes: int) -> None:
        if classes > (room := self.cells.shape[1]):
            self.cells = np.pad(self.cells, [(0, 0), (0, classes + classes // 8 - room), (0, 0)])

    def take(self, count: int) -> list[int]:
        if (short := count - len(self._free)) > 0:
            size = len(self.cells)
            self.cells = np.pad(self.cells, [(0, max(short, size // 2)), (0, 0), (0, 0)])
            self._free += range(size, len(self.cells))
        return [self._free.pop() for _ in range(count)]

    def release(self, cells: np.ndarray) -> None:
        self._free += cells[cells > 0].tolist()

    def keep_only(self, forecasts: np.ndarray) -> None:
        """Free the cells that none of these forecasts names, such as those of rows that expired."""
        self._free = np.setdiff1d(np.arange(1, len(self.cells)), cells_of(forecasts)).tolist()


def cells_of(forecasts: np.ndarray) -> np.ndarray:
    return forecasts[:, CELL].astype(np.int64)
