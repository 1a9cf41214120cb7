"""What was predicted for rows of several classes."""

import numpy as np

from streamreg.core import forecasts as fc
from streamreg.core.errors import StreamregError
from streamreg.core.jit import inline

# A row that waits has these for each class: the learner's fields of `forecasts.py`, and then the base rate.
BASE_RATE = fc.KNOWN_ROWS + 1
FIELDS = BASE_RATE + 1
# Their place in the `Pool` is in this field of the row's forecast. Classes have no bounds, so it is free.
CELL = fc.LOWER


# A table of outcomes tells how each row's forecast fared: the probability that its class was given, the one that
# the base rates gave it, and whether it was the likeliest. They are NaN if a logistic learner made the forecast.
CHANCE, BASE_CHANCE, HIT = range(3)
OUTCOME_FIELDS = 3
_MOST_BYTES = 2 << 30


@inline
def base_rate(share: float, rows: float, classes: int) -> float:
    """Of a class that had this share of so many rows, with half a row more for each class."""
    return (share * rows + 0.5) / (rows + 0.5 * classes)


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
            self._grow(0, classes + classes // 8 - room)

    def take(self, count: int) -> list[int]:
        if (short := count - len(self._free)) > 0:
            size = len(self.cells)
            self._grow(max(short, size // 2), 0)
            self._free += range(size, len(self.cells))
        return [self._free.pop() for _ in range(count)]

    def _grow(self, cells: int, classes: int) -> None:
        if (len(self.cells) + cells) * (self.cells.shape[1] + classes) * FIELDS * 8 > _MOST_BYTES:
            raise StreamregError(
                f"{len(self):,} rows wait for their labels, and their forecasts for each class would take over "
                f"{_MOST_BYTES >> 30} GB; lower --hold or --delay"
            )
        self.cells = np.pad(self.cells, [(0, cells), (0, classes), (0, 0)])

    def release(self, cells: np.ndarray) -> None:
        self._free += cells[cells > 0].tolist()

    def used(self) -> np.ndarray:
        return np.setdiff1d(np.arange(1, len(self.cells)), np.array(self._free, np.int64))

    def keep_only(self, cells: np.ndarray) -> None:
        """Free all others, such as those of rows that expired."""
        self._free = np.setdiff1d(np.arange(1, len(self.cells)), cells).tolist()


def cells_of(forecasts: np.ndarray) -> np.ndarray:
    return forecasts[:, CELL].astype(np.int64)
