"""Learners with the same settings and terms, among which a compiled driver shares out a block's rows one by one."""

import copy
from collections.abc import Sequence

import numpy as np

from streamreg.core.jit import inline
from streamreg.core.simd import floats_at, int32s_at, int64s_at
from streamreg.online import fields as f
from streamreg.online.step import run_auto, run_fixed
from streamreg.online.weights import Weights


class Bank:
    """`calls` has a row for each member, which the driver passes to `step`.

    The first member is the `lead`. Its own `call` describes the rows, and it keeps the units of the sparse terms.
    """

    def __init__(self, members: list[Weights]) -> None:
        self.members = members
        self._table = np.zeros((len(members), f.CALL), np.int64)
        self._sizes: tuple[int, ...] = ()  # that all members have room for

    def __reduce__(self) -> tuple[type, tuple[list[Weights]]]:
        return Bank, (self.members,)  # the rest holds addresses

    def __copy__(self) -> "Bank":
        return Bank([copy.copy(member) for member in self.members])

    def __len__(self) -> int:
        return len(self.members)

    @property
    def lead(self) -> Weights:
        return self.members[0]

    @property
    def calls(self) -> np.ndarray:
        return self._table[: len(self)]

    def add(self, member: Weights) -> None:
        """It must have the lead's terms."""
        if len(self) == len(self._table):
            self._table = np.pad(self._table, [(0, len(self)), (0, 0)])
        self.members.append(member)
        self._enter(len(self) - 1)

    def follow_lead(self, zeroed: Sequence[int] = ()) -> None:
        """Make room in all members for the terms that the lead has room for."""
        lead = self.lead
        sizes = lead.width, len(lead.levels), len(lead.typical), *lead.call[: f.AT_SCRATCH + 1].tolist()
        if sizes == self._sizes:
            return
        self._sizes = sizes
        for index, member in enumerate(self.members):
            member.reserve(lead.width, len(lead.levels), 0, zeroed)
            member.reserve_typical(len(lead.typical))
            self._enter(index)

    def _enter(self, index: int) -> None:
        self._table[index] = self.members[index].call
        self._table[index, f.AT_SCRATCH] = self.lead.call[f.AT_SCRATCH]

    def readable(self) -> list[Weights]:
        """The members, each with what it needs to give its weights in the user's units."""
        for member in self.members:
            member.units = self.lead.units
        return self.members


@inline
def room_for_row(rows: np.ndarray) -> np.ndarray:
    """The memory that `select_row` needs, given the call that describes a block."""
    return np.empty(f.CALL + 1 + rows[f.PADDED] + rows[f.SLOT_COLUMNS], np.int64)


@inline
def select_row(rows: np.ndarray, i: int, one: np.ndarray) -> None:
    """Make `one` a call for row i alone, with no target, offset or outputs. Its values are gathered behind it."""
    width, at_addresses = rows[f.WIDTH_OF], np.int64(one.ctypes.data) + 8 * f.CALL
    at_values = at_addresses + 8
    at_slots = at_values + 8 * rows[f.PADDED]
    for j in range(width):
        floats_at(at_values)[j] = floats_at(int64s_at(rows[f.AT_ADDRESSES])[j])[i * rows[f.STRIDE]]
    for c in range(rows[f.SLOT_COLUMNS]):
        int32s_at(at_slots)[c] = int32s_at(rows[f.AT_SLOTS])[c * rows[f.ROW_COUNT] + i]
    for at in range(f.ROW_COUNT, f.CALL):
        one[at] = 0
    one[f.CALL] = at_values
    one[f.ROW_COUNT], one[f.AT_ADDRESSES], one[f.AT_SLOTS], one[f.DIVERGED_AT] = 1, at_addresses, at_slots, -1
    for at in f.SLOT_COLUMNS, f.AT_SPARSE_SLOTS, f.AT_VALUES, f.MOST_SLOTS:
        one[at] = rows[at]
    one[f.AT_STARTS] = rows[f.AT_STARTS] + 8 * i if rows[f.AT_STARTS] else 0
    one[f.AT_WEIGHTS] = rows[f.AT_WEIGHTS] + 8 * i if rows[f.AT_WEIGHTS] else 0


@inline
def step(calls: np.ndarray, member: int, one: np.ndarray) -> float:
    """Run a member on the row that `one` describes. Returns its prediction, or NaN if it diverges."""
    for at in range(f.ROW_COUNT):
        one[at] = calls[member, at]
    return run_fixed(one) if floats_at(one[f.AT_HEAD])[f.LR] else run_auto(one)
