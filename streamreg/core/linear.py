"""A linear model in the user's units. Learners and solvers both give one, and all predictions use it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from streamreg.core.block import Block
from streamreg.core.jit import kernel
from streamreg.core.simd import floats_at
from streamreg.core.terms import Term, by_name, wide_levels


@dataclass(frozen=True, eq=False)
class Linear:
    intercept: float
    dense: np.ndarray
    missing: np.ndarray  # what a dense column adds to a row that lacks it
    slot: np.ndarray
    unseen: np.ndarray  # what a categorical column adds for a level that the model has not met

    def __getitem__(self, term: Term) -> float:
        values = getattr(self, term.kind)
        return float(values[term.position]) if term.position < len(values) else 0.0

    def named(self, terms: Iterable[Term]) -> Mapping[str, float]:
        """A dict, unless there are wide columns."""
        wide = [(levels, self.of_slots(levels.slots)) for levels in wide_levels(terms)]
        return by_name({term.name: self[term] for term in terms}, wide)

    def of_slots(self, slots: np.ndarray) -> np.ndarray:
        """Slots that came after the model was fitted have 0."""
        return np.append(self.slot, 0.0).take(slots, mode="clip")

    def towards(self, other: "Linear", fraction: float) -> "Linear":
        """The model part of the way from this one to `other`, which may have more terms."""
        parts = []
        for start, end in zip(self._arrays(), other._arrays(), strict=True):
            start = np.pad(start, (0, len(end) - len(start)))
            parts.append(start + fraction * (end - start))
        return Linear(self.intercept + fraction * (other.intercept - self.intercept), *parts)

    def negated(self) -> "Linear":
        return Linear(-self.intercept, *(-array for array in self._arrays()))

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.dense, self.missing, self.slot, self.unseen

    def margins(self, block: Block) -> np.ndarray:
        """Columns that came after the model was fitted add nothing."""
        out = np.empty(len(block))
        addresses = block.addresses[: len(self.dense)]
        _margins(addresses, block.stride, block.slots, self.intercept, *self._arrays(), out)
        if block.sparse is not None:
            out += block.sparse.dot(self.slot)
        if block.offsets is not None:
            out += block.offsets
        return out


@kernel
def _margins(
    addresses: np.ndarray,
    stride: int,
    slots: np.ndarray,
    intercept: float,
    dense: np.ndarray,
    missing: np.ndarray,
    levels: np.ndarray,
    unseen: np.ndarray,
    out: np.ndarray,
) -> None:
    span = 2048 if stride == 1 else 128
    for start in range(0, len(out), span):
        part = out[start : start + span]
        for i in range(len(part)):
            part[i] = intercept
        for j in range(len(addresses)):
            column, slope, fill = floats_at(addresses[j] + 8 * start * stride), dense[j], missing[j]
            for i in range(len(part)):
                x = column[i * stride]
                part[i] += slope * x if abs(x) < np.inf else fill
        for c in range(min(len(slots), len(unseen))):
            for i in range(len(part)):
                slot = slots[c, start + i]
                part[i] += levels[slot] if 0 <= slot < len(levels) else unseen[c]
