"""The weights of a model for each group."""

import math
from dataclasses import dataclass

import numpy as np

from streamreg.core.block import Block
from streamreg.core.jit import kernel
from streamreg.core.linear import Linear
from streamreg.core.simd import floats_at
from streamreg.core.terms import Term


@dataclass(frozen=True, eq=False)
class Groupwise:
    """The arrays of a `Linear`, in C order with a row for each group, in order of arrival."""

    pooled: Linear  # of all rows; it predicts for a group that is unseen, or not `own`
    own: np.ndarray  # whether each group is predicted by its own weights
    intercepts: np.ndarray
    dense: np.ndarray
    missing: np.ndarray
    slot: np.ndarray
    unseen: np.ndarray
    intercept = math.nan  # each group has its own

    @classmethod
    def like(cls, pooled: Linear, groups: int) -> "Groupwise":
        """Groups that all have the pooled weights, to be filled in."""
        arrays = (np.tile(array, (groups, 1)) for array in (pooled.dense, pooled.missing, pooled.slot, pooled.unseen))
        return cls(pooled, np.zeros(groups, bool), np.full(groups, float(pooled.intercept)), *arrays)

    def __len__(self) -> int:
        return len(self.own)

    def __getitem__(self, term: Term) -> np.ndarray:
        """Each group's own coefficient."""
        values = getattr(self, term.kind)
        return values[:, term.position] if term.position < values.shape[1] else np.zeros(len(self))

    def of_group(self, group: int) -> Linear:
        """Its own weights, whether or not they predict for it."""
        return Linear(float(self.intercepts[group]), *(array[group] for array in self._arrays()))

    def put(self, group: int, weights: Linear) -> None:
        self.intercepts[group] = weights.intercept
        parts = weights.dense, weights.missing, weights.slot, weights.unseen
        for array, part in zip(self._arrays(), parts, strict=True):
            array[group] = part

    def negated(self) -> "Groupwise":
        return Groupwise(self.pooled.negated(), self.own, -self.intercepts, *(-array for array in self._arrays()))

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.dense, self.missing, self.slot, self.unseen

    def is_known(self, groups: np.ndarray) -> np.ndarray:
        return (groups >= 0) & (groups < len(self))

    def is_own(self, groups: np.ndarray) -> np.ndarray:
        """Whether each of these rows is predicted by its group's weights."""
        return np.append(self.own, False)[np.where(self.is_known(groups), groups, -1)]

    def margins(self, block: Block) -> np.ndarray:
        """Columns that came after the model was fitted add nothing."""
        out = self.pooled.margins(block)
        if block.groups is None:
            return out
        rows = np.flatnonzero(self.is_own(block.groups))
        addresses = block.addresses[: self.dense.shape[1]]
        _margins(addresses, block.stride, block.slots, block.groups, rows, self.intercepts, *self._arrays(), out)
        if block.offsets is not None:
            out[rows] += block.offsets[rows]
        return out


@kernel
def _margins(
    addresses: np.ndarray,
    stride: int,
    slots: np.ndarray,
    groups: np.ndarray,
    rows: np.ndarray,
    intercepts: np.ndarray,
    dense: np.ndarray,
    missing: np.ndarray,
    levels: np.ndarray,
    unseen: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in rows:
        group = groups[i]
        margin = intercepts[group]
        for j in range(len(addresses)):
            x = floats_at(addresses[j])[i * stride]
            margin += dense[group, j] * x if abs(x) < np.inf else missing[group, j]
        for c in range(min(len(slots), unseen.shape[1])):
            slot = slots[c, i]
            margin += levels[group, slot] if 0 <= slot < levels.shape[1] else unseen[group, c]
        out[i] = margin
