"""One row at a time on the compiled step, without the cost of making a Block for it."""

import struct
from collections.abc import Sequence
from functools import partial

import numpy as np

from streamreg.core.block import address
from streamreg.online import fields as f
from streamreg.online.softmax import SoftmaxWeights
from streamreg.online.weights import Weights

# The buffer's floats: these three, then the dense values, then the amounts of the sparse terms.
_PREDICTION, _TARGET, _WEIGHT, _DENSE = range(4)
_FLOAT_BYTES = 8
_SPARE_TERMS = 8


class RowBuffer:
    """Memory for one row, and the compiled step's arguments, which point into it.

    `run` takes any row. A row of `width` dense values and nothing else has a faster way, with no Python frame:
    `write(target, weight, *values)`, which raises `struct.error` unless all are numbers, then `step(dense_call)`.
    """

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.offset = np.zeros(1)  # of the next rows, if the family takes one
        self._allocate(weights.width, _SPARE_TERMS)
        self._bind(len(weights.levels))

    def __getstate__(self) -> dict[str, Weights]:
        return {"weights": self.weights}  # the rest holds addresses, which a copy must not share

    def __setstate__(self, state: dict[str, Weights]) -> None:
        RowBuffer.__init__(self, state["weights"])

    def run(
        self,
        target: float,
        weight: float,
        values: Sequence[float],
        terms: Sequence[tuple[int, float]],
        slot_count: int,
    ) -> float:
        """Predict a row, and learn it unless `target` is NaN. Returns NaN if the learner diverges.

        `terms` has the slot and amount of each sparse term. The model grows to fit `values` and `slot_count`.
        """
        if len(values) > self.width or len(terms) > self._capacity:
            self._allocate(len(values), 2 * len(terms) + _SPARE_TERMS)
            self._bind(slot_count)
        elif slot_count > self._slot_count:
            self._bind(slot_count)
        slots, amounts = self._slot_view, self._amount_view
        for k, term in enumerate(terms):
            slots[k], amounts[k] = term
        self._start_view[1] = len(terms)
        self.write(target, weight, *values)
        return self.step(self._sparse_call)

    def _allocate(self, width: int, capacity: int) -> None:
        self.width, self._capacity = width, capacity
        self._floats = np.zeros(_DENSE + width + capacity)
        self._slots = np.zeros(capacity, np.int32)
        self._starts = np.zeros(2, np.int64)
        self._column_addresses = self._address(_DENSE) + _FLOAT_BYTES * np.arange(width + 1)
        # Setting an item of a memoryview takes half as long as setting one of an array.
        self._slot_view, self._start_view = self._slots.data, self._starts.data
        self._amount_view = self._floats[_DENSE + width :].data.cast("B").cast("d")
        row_format = struct.Struct(f"{_DENSE - _TARGET + width}d")
        self.write = partial(row_format.pack_into, self._floats.data.cast("B"), _FLOAT_BYTES * _TARGET)

    def _address(self, index: int) -> int:
        return address(self._floats) + _FLOAT_BYTES * index

    def _bind(self, slot_count: int) -> None:
        """Make the step's arguments anew, since the weights' arrays may move when they grow."""
        self._slot_count = slot_count
        self.weights.reserve(self.width, slot_count, self._capacity)
        call = self.weights.call.copy()
        call[f.ROW_COUNT :] = 0
        call[f.ROW_COUNT] = 1
        call[f.AT_ADDRESSES] = address(self._column_addresses)
        call[f.AT_SPARSE_SLOTS], call[f.MOST_SLOTS] = address(self._slots), self._capacity
        start = self._address(0)
        call[f.AT_VALUES] = start + _FLOAT_BYTES * (_DENSE + self.width)
        call[f.AT_TARGET] = start + _FLOAT_BYTES * _TARGET
        call[f.AT_WEIGHTS] = start + _FLOAT_BYTES * _WEIGHT
        call[f.AT_OUT] = start + _FLOAT_BYTES * _PREDICTION
        call[f.AT_OFFSETS] = address(self.offset) if self.weights.family.takes_offset else 0
        call[f.DIVERGED_AT] = -1
        self.step = self.weights.run
        self.dense_call = call
        self._sparse_call = call.copy()
        self._sparse_call[f.AT_STARTS] = address(self._starts)


class ClassRowBuffer(RowBuffer):
    """For softmax. After a row has run, `probabilities` has its prediction."""

    def __init__(self, softmax: SoftmaxWeights) -> None:
        self.softmax = softmax
        self.probabilities = np.zeros((1, len(softmax.counts)))
        super().__init__(softmax.lead)

    def __reduce__(self) -> tuple[type, tuple[SoftmaxWeights]]:
        return ClassRowBuffer, (self.softmax,)

    def _bind(self, slot_count: int) -> None:
        super()._bind(slot_count)
        self.step = self._step

    def _step(self, call: np.ndarray) -> float:
        softmax, label = self.softmax, self._floats[_TARGET]
        if label >= (known := len(softmax.counts)):
            softmax.add_classes(int(label) + 1)
        if self.probabilities.size != len(softmax.counts):
            self.probabilities = np.zeros((1, len(softmax.counts)))
        return softmax.run_row(call, known, self.probabilities)
