"""The sparse terms of rows that wait, by id, for their labels."""

from typing import NamedTuple

import numpy as np

from streamreg.core.sparse import SparseRows
from streamreg.features.keys import SparseTerms


class HeldTerms:
    def __init__(self) -> None:
        self.by_cell: dict[int, SparseRows] = {}  # one row each
        self.label_keys: set[str] = set()  # those that labels bring of their own, such as who gave them

    def rows(self, cells: list[int]) -> SparseRows | None:
        if not self.by_cell:
            return None
        no_terms = SparseRows.empty(1)
        return SparseRows.stacked([SparseRows.empty(0), *(self.by_cell.get(cell, no_terms) for cell in cells)])

    def hold(self, sparse: SparseRows, rows: list[int], cells: list[int]) -> None:
        self.by_cell.update((cell, sparse.row(row)) for row, cell in zip(rows, cells, strict=True))

    def given_to_labels(self, sparse: SparseRows, labels: np.ndarray, cells: np.ndarray) -> SparseRows:
        """A block's terms, with each label's replaced by its row's. Cell ~i is row i of the block."""
        is_stored = cells >= 0
        stored = self.rows(cells[is_stored].tolist()) or SparseRows.empty(int(is_stored.sum()))
        sources = np.arange(len(sparse))
        sources[labels[is_stored]] = len(sparse) + np.arange(len(stored))
        sources[labels[~is_stored]] = ~cells[~is_stored]
        return SparseRows.stacked([sparse, stored]).take(sources)


class TermsInHand(NamedTuple):
    """The sparse terms of a block's records, by slot and by name."""

    held: HeldTerms
    rows: SparseRows
    named: SparseTerms

    def has_features(self, row: int) -> bool:
        """For a record with a target."""
        return not self._keys(row) <= self.held.label_keys

    def meet_label(self, label: int, cell: int) -> None:
        """A label that shares no term with its row has only keys of its own."""
        if keys := self._keys(label):
            row = self.rows.row(~cell) if cell < 0 else self.held.by_cell.get(cell, SparseRows.empty(1))
            if set(row.slots.tolist()).isdisjoint(self.rows.row(label).slots.tolist()):
                self.held.label_keys |= keys

    def as_bytes(self, row: int) -> bytes:
        """The same whatever the order of the record's keys."""
        terms = self.rows.row(row)
        order = np.argsort(terms.slots)
        return terms.slots[order].tobytes() + terms.values[order].tobytes()

    def _keys(self, row: int) -> set[str]:
        return {name.partition("[")[0] for name in self.named.of_row(row)}
