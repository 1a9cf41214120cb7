"""The latest rows of each group, side by side in one table, so that a kernel can search them."""

import numpy as np
import pyarrow as pa

from streamreg.features import recall, strings
from streamreg.features.name_table import ABSENT, NameTable

_START, _END, _ROOM, _DROPPED = range(4)  # a group's rows are from START to END, and may grow up to ROOM


class RecentRows:
    """A group that outgrows its room moves to the table's free end. A full table is packed into a new one."""

    def __init__(self, width: int) -> None:
        self.table = np.empty((0, width))
        self.names = NameTable()
        self.held = 0  # rows, in all groups
        self._spans = np.zeros((0, 4), np.int64)
        self._used = 0  # of the table

    @classmethod
    def unpacked(cls, names: pa.Array, counts: np.ndarray, dropped: np.ndarray, table: np.ndarray) -> "RecentRows":
        rows, ends = cls(table.shape[1]), np.cumsum(counts)
        rows.numbers(names)
        rows.table, rows.held, rows._used = table, len(table), len(table)
        rows._spans = np.column_stack([ends - counts, ends, ends, dropped])
        return rows

    def packed(self) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
        """The groups' names, how many rows each holds and has dropped, and a copy of those rows."""
        groups = np.arange(len(self.names))
        starts, ends = self.bounds(groups)
        counts, table = ends - starts, np.empty((self.held, self.table.shape[1]))
        recall.move_rows(self.table, starts, counts, table, np.cumsum(counts) - counts)
        return self.names.names(), counts, self.dropped(groups), table

    def numbers(self, names: pa.Array) -> np.ndarray:
        """Of groups with these distinct names. New ones are added."""
        numbers = self.names.find(names).astype(np.int64)
        if len(new := np.flatnonzero(numbers == ABSENT)):
            numbers[new] = len(self.names) + np.arange(len(new))
            self.names.add(strings.taken(names, new), numbers[new].astype(np.int32))
        if len(self.names) > len(self._spans):
            self._spans = np.pad(self._spans, [(0, 2 * len(self.names) - len(self._spans)), (0, 0)])
        return numbers

    def bounds(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._spans[groups, _START], self._spans[groups, _END]

    def dropped(self, groups: np.ndarray) -> np.ndarray:
        """How many earlier rows each has had. A row's number in its group stays, though its place may change."""
        return self._spans[groups, _DROPPED]

    def last(self, groups: np.ndarray) -> np.ndarray:
        """The TIME and CLOCK of each group's latest row."""
        starts, ends = self.bounds(groups)
        stamps = np.full((len(groups), recall.FIRST_VALUE), -np.inf)
        stamps[ends > starts] = self.table[ends[ends > starts] - 1, : recall.FIRST_VALUE]
        return stamps

    def keep(self, groups: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
        old_starts, old_ends = self.bounds(groups)
        self.held += int((ends - starts).sum() - (old_ends - old_starts).sum())
        self._spans[groups, _DROPPED] += starts - old_starts
        self._spans[groups, _START], self._spans[groups, _END] = starts, ends

    def make_room(self, groups: np.ndarray, new_rows: np.ndarray) -> None:
        spans, table = self._spans, self.table
        is_full = spans[groups, _END] + new_rows > spans[groups, _ROOM]
        if not is_full.any():
            return
        moved, sizes = groups[is_full], self._sizes(groups[is_full], new_rows[is_full])
        if self._used + sizes.sum() > len(table):
            moved, coming = np.arange(len(self.names)), np.zeros(len(self.names), np.int64)
            coming[groups] = new_rows
            sizes = self._sizes(moved, coming)
            self.table, self._used = np.empty((sizes.sum() * 5 // 4, table.shape[1])), 0
        starts, ends = self.bounds(moved)
        places = self._used + np.cumsum(sizes) - sizes
        recall.move_rows(table, starts, ends - starts, self.table, places)
        spans[moved, _START], spans[moved, _END], spans[moved, _ROOM] = places, places + ends - starts, places + sizes
        self._used += int(sizes.sum())

    def _sizes(self, groups: np.ndarray, new_rows: np.ndarray) -> np.ndarray:
        """With room to spare in proportion to what is held, so that moving costs each row a constant."""
        starts, ends = self.bounds(groups)
        return (ends - starts) * 5 // 4 + new_rows + 2
