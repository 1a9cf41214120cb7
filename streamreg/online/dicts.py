"""One dict at a time on the compiled step, with keys that come and go."""

import math
import struct
from collections.abc import Callable, Hashable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from streamreg.core.block import Layout, address
from streamreg.core.errors import StreamregError, shown
from streamreg.online import fields as f
from streamreg.online.weights import Weights

_LATE_COLUMNS = 256


class Rows:
    """The first row's numbers are dense columns, as are up to 256 later keys. Words, counts and any further
    keys are sparse terms, so that a bag of words costs only what a row has.

    `levels` gives the slots of names, as `features.levels.Levels` does.
    """

    _index: Any = None  # the last data frame's columns,
    _names: Any = None  # and their list

    def __init__(self, weights: Weights, levels: Any, layout: Layout) -> None:
        self.weights, self.levels, self.layout = weights, levels, layout
        self.columns: dict[Hashable, int] = {}
        self.room = -1  # for more dense columns; there is no limit in the first row
        self.sizes: dict[int, float] = {}  # the largest value of each sparse number, which is its unit
        self.keys: dict[int, Hashable] = {}  # of the named sparse terms
        self._restore()

    def _restore(self, terms: int = 8) -> None:
        width, weights = len(self.columns), self.weights
        # The textbook's sparse vector has zeros for its absent keys. Standardised, zero is just some value.
        self.absent = math.nan if weights.head[f.SCALED] else 0.0
        self._known = {key: slot for slot, key in self.keys.items()}
        self._numbers, self._terms = np.zeros(3 + width + terms), terms
        self._slots = np.zeros(terms, np.int32)
        self._addresses = address(self._numbers) + 24 + 8 * np.arange(width + 1)
        self._memory, self._slot_memory = self._numbers.data.cast("B"), self._slots.data
        self._amounts: Any = self._numbers[3 + width :].data
        self._pack = struct.Struct(f"8x{2 + width}d").pack_into
        self._get = itemgetter(*self.columns) if width > 1 else _getter(list(self.columns))
        self._run, self._width = weights.run, width
        self._bind()

    def _bind(self) -> None:
        self.weights.reserve(self._width, self.layout.slot_count, self._terms)
        self._plain = call = self.weights.call.copy()
        start = address(self._numbers)
        call[f.ROW_COUNT :] = (
            *(1, address(self._addresses), 0, address(self._slots), start + 8 * (3 + self._width), 0),
            *(start + 8, start + 16, start, 0, -1),
        )
        self._mixed = call.copy()
        self._mixed_memory = self._mixed.data

    def run(self, x: Mapping[Any, Any], y: float, w: float) -> float:
        """Predict a row, and learn it unless `y` is NaN."""
        if len(x) == self._width and type(x) is dict:
            try:
                self._pack(self._memory, 0, y, w, *self._get(x))
            except (KeyError, struct.error):
                pass
            else:
                return self._run(self._plain)
        return self._run_any(x, y, w)

    def _run_any(self, x: Mapping[Any, Any], y: float, w: float) -> float:
        learning, columns, known = y == y and w > 0, self.columns, self._known
        values, sparse, fresh = [self.absent] * self._width, list[Any](), list[Any]()
        for key, value in x.items():
            if isinstance(value, str):
                sparse.append(((key, value), None))
                continue
            try:
                number = math.nan if value is None else float(value)
            except (TypeError, ValueError, OverflowError):
                if str(value) not in ("<NA>", "NaT"):
                    raise StreamregError(
                        f"feature {shown(key)} is {shown(value)}; give a number, text or None"
                    ) from None
                number = math.nan
            if key in columns:
                values[columns[key]] = number
            elif math.isfinite(number):
                is_count = self.room >= 0 and (
                    (number == 1 and not isinstance(value, float)) or len(fresh) >= self.room
                )
                (sparse if (key,) in known or is_count else fresh).append(((key,), number))
        if fresh and learning:
            columns.update((key, j) for j, ((key,), _) in enumerate(fresh, len(columns)))
            values += [number for _, number in fresh]
        if learning:
            self.room = _LATE_COLUMNS if self.room < 0 else self.room - len(fresh)
        if len(columns) > self._width or len(sparse) > self._terms:
            self._restore(2 * len(sparse) + 8)
        for k, (key, number) in enumerate(sparse):
            slot = self._known[key] if key in self._known else self._slot(key, learning)
            if number is not None and self.absent != 0 and number:
                if learning and abs(number) > self.sizes.get(slot, 0):
                    self.sizes[slot] = abs(number)
                number /= self.sizes.get(slot, 1.0)
            self._slot_memory[k], self._amounts[k] = slot, 1.0 if number is None else number
        self._mixed_memory[f.SLOT_COLUMNS] = len(sparse)
        self._pack(self._memory, 0, y, w, *values)
        return self._run(self._mixed)

    def _slot(self, key: tuple[Any, ...], learning: bool) -> int:
        before = self.layout.slot_count
        slot = int(self.levels.find([repr(key)], self.layout if learning else None)[0])
        if self.layout.slot_count == before + 1:
            self.keys[slot], self._known[key] = key, slot
        if self.layout.slot_count > before:
            self._bind()
        return slot

    def coefficients(self) -> tuple[float, dict[Any, float]]:
        linear = self.weights.linear()
        named: dict[Any, float] = {key: float(linear.dense[j]) for key, j in self.columns.items()}
        for key, slot in self._known.items():
            assert isinstance(key, tuple)
            named[key[0] if len(key) == 1 else f"{key[0]}[{key[1]}]"] = float(linear.slot[slot]) / self.sizes.get(
                slot, 1.0
            )
        return linear.intercept, named


def _getter(keys: list[Hashable]) -> Callable[[Mapping[Any, Any]], list[Any]]:
    return lambda x: [x[key] for key in keys]
