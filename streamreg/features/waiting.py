"""Late labels: rows that were predicted and wait, by id, for their targets, and labels that wait for their rows."""

import copy
import math
from collections import Counter, OrderedDict
from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from streamreg.core import forecasts
from streamreg.core.block import Block
from streamreg.core.forecasts import Events, LateLabels
from streamreg.core.sparse import SparseRows
from streamreg.core.tally import WAITING, Tally
from streamreg.features.held_terms import HeldTerms, TermsInHand
from streamreg.features.parse import NO_GROUP, NO_OFFSET, ZERO_EXPOSURE, Parsed
from streamreg.features.strays import EXPIRED, ORPHANED, PARTIAL, REPEATED, SPARSE, Strays, checksum_of, features_of

_EARLY = "waiting for its row"


class HeldRows(NamedTuple):
    """Oldest first. The arrays have a column for each, and `forecasts` a row."""

    ids: list[str]
    dense: np.ndarray
    slots: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    forecasts: np.ndarray
    sparse: SparseRows | None


class EarlyLabel(NamedTuple):
    target: float
    weight: float  # NaN if it has none
    features: int


class _Matches(NamedTuple):
    labels: np.ndarray  # the rows of a block that bring a held row's label,
    cells: np.ndarray  # and where that is held
    orphans: list[int]  # labels without a row
    answered: dict[int, EarlyLabel]  # the rows whose labels came first


def _unusable(block: Block, parsed: Parsed, row: int) -> str | None:
    """Why a record cannot be learned as an ordinary row. A label would have taken what it lacks from its row."""
    weights = parsed.block.weights
    if weights is not None and not math.isfinite(weights[row]):
        return "missing weight"
    offsets = parsed.block.offsets
    if offsets is not None and not math.isfinite(offsets[row]):
        return NO_OFFSET
    if block.groups is not None and block.groups[row] < 0:
        return NO_GROUP
    if parsed.incomplete is not None and parsed.incomplete[row]:
        return "missing feature"
    return None


class Waiting:
    """Each record counts as a row read. A held one is skipped, under a reason that follows its fate; the
    record that brings its label is the row used. A label that comes first is held instead, and its row is used.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.cells: OrderedDict[str, int] = OrderedDict()  # oldest first; ~i for row i of the block in hand
        self.dense: np.ndarray = np.empty((0, 0))
        self.slots: np.ndarray = np.empty((0, 0), np.int32)
        self.weights: np.ndarray = np.empty(0)
        self.offsets: np.ndarray = np.empty(0)
        self.forecasts: np.ndarray = np.empty((0, forecasts.FIELDS))
        self.terms = HeldTerms()
        self.sizes: dict[str, int] = {}  # how many features each held row has
        self.early: OrderedDict[str, EarlyLabel] = OrderedDict()  # oldest first
        self.strays = Strays(capacity)
        self._free: list[int] = []
        self._pending: tuple[list[int], np.ndarray] = [], np.empty(0, np.intp)  # cells, and places among the events
        self._unexposed = np.empty(0, np.intp)  # the places among the events of rows with zero exposure

    def __len__(self) -> int:
        return len(self.cells)

    def rows(self) -> HeldRows:
        used = list(self.cells.values())
        stores = self.dense[:, used], self.slots[:, used], self.weights[used], self.offsets[used]
        return HeldRows(list(self.cells), *stores, self.forecasts[used], self.terms.rows(used))

    def without_past(self) -> Self:
        """A view for saving that has no id or checksum of a row that waits no longer."""
        waiting = copy.copy(self)
        waiting.strays = copy.copy(self.strays)
        waiting.strays.past, waiting.strays.doubted = OrderedDict(), OrderedDict()
        return waiting

    def set_rows(self, rows: HeldRows) -> None:
        self.cells, self._free = OrderedDict((key, k) for k, key in enumerate(rows.ids)), []
        _, self.dense, self.slots, self.weights, self.offsets, self.forecasts, sparse = rows
        self.terms.by_cell = {} if sparse is None else {cell: sparse.row(cell) for cell in range(len(sparse))}

    def join(self, block: Block, times: np.ndarray | None, parsed: Parsed, tally: Tally) -> Events:
        """Give each label its held row's features, and hold the rows without one. Labels without a row are left out."""
        self._widen(block)
        dense, slots = np.array(block.dense).reshape(block.width, len(block)), block.slots.copy()
        weights = block.row_weights().copy()
        offsets = np.zeros(len(block)) if block.offsets is None else block.offsets.copy()
        labels, cells, orphans, answered = self._match(block, parsed, dense, tally)
        target = block.target.copy()
        own_weights = weights.copy()
        for row, label in answered.items():  # like any row that has its target, it is predicted before it is learned
            target[row], own_weights[row] = label.target, label.weight

        is_stored = cells >= 0
        stored_labels, stored_cells = labels[is_stored], cells[is_stored]
        near_labels, near_rows = labels[~is_stored], ~cells[~is_stored]
        for values, store in (dense, self.dense), (slots, self.slots), (weights, self.weights), (offsets, self.offsets):
            values[..., stored_labels] = store[..., stored_cells]
            values[..., near_labels] = values[..., near_rows]
        kept = np.ones(len(block), bool)
        kept[orphans] = False
        places, size = np.cumsum(kept) - 1, len(block) - len(orphans)
        origins = places.copy()
        origins[stored_labels], origins[near_labels] = size + np.arange(len(stored_labels)), places[near_rows]
        table = np.concatenate([forecasts.blank(size, block), self.forecasts[stored_cells]])

        # Read first, since new rows take the cells that these labels free.
        sparse = None if block.sparse is None else self.terms.given_to_labels(block.sparse, labels, cells)
        held_rows, held_cells = self._hold(dense, slots, weights, offsets)
        if sparse is not None:
            self.terms.hold(sparse, held_rows, held_cells)
        self._pending = held_cells, places[held_rows]
        if block.weights is not None:  # the label's own weight counts first
            weights = np.where(np.isfinite(own_weights), own_weights, np.nan_to_num(weights, nan=1.0))
        is_unexposed = offsets == -np.inf  # such a row is answered with 0, and its label tells nothing
        if is_unexposed.any():
            tally.skip(ZERO_EXPOSURE, int(np.count_nonzero(is_unexposed & kept & np.isfinite(target))))
            target[is_unexposed], offsets[is_unexposed] = np.nan, 0.0
        self._unexposed = places[is_unexposed & kept]
        events = Block(dense, slots, target, None if block.weights is None else weights, block.layout, sparse)
        events.offsets = None if block.offsets is None else offsets
        if block.groups is not None:  # a label belongs to the group of its row
            events.groups = block.groups.copy()
            events.groups[stored_labels] = table[size:, forecasts.GROUP]
            events.groups[near_labels] = block.groups[near_rows]
        if orphans:
            events, origins, times = events.take(kept), origins[kept], None if times is None else times[kept]
        asked_rows = np.flatnonzero(kept)[origins == np.arange(size)]
        return Events(events, times, LateLabels(table, origins), places[asked_rows], asked_rows)

    def _match(self, block: Block, parsed: Parsed, dense: np.ndarray, tally: Tally) -> _Matches:
        ids, featureless = parsed.ids, parsed.featureless
        assert ids is not None and featureless is not None
        cells, strays = self.cells, self.strays
        features = features_of(block, dense)
        rows_before, labels_before = len(cells), len(self.early)
        pairs, orphans, freed, answered, fates = [], [], [], {}, Counter[str]()
        labelled, weights = np.isfinite(block.target).tolist(), block.row_weights()
        unlabelled = (
            {}
            if strays.in_labels is not None
            else {ids[row]: row for row in np.flatnonzero(~np.isfinite(block.target))}
        )
        terms = None
        if block.sparse is not None and parsed.sparse is not None:
            terms = TermsInHand(self.terms, block.sparse, parsed.sparse)
            for row in np.flatnonzero(block.sparse.counts).tolist():
                features[row] |= SPARSE
        strays.in_hand = set(compress(features, labelled))

        def checksum(row: int) -> int:
            sparse = b"" if terms is None else terms.as_bytes(row)
            return checksum_of(dense[:, row], block.slots[:, row], sparse, features[row] & strays.in_any_row)

        def coming_row(key: str, row: int) -> int:
            return features[unlabelled[key]] if key and unlabelled.get(key, -1) > row else 0

        for row, (key, target, present) in enumerate(zip(ids, block.target.tolist(), features, strict=True)):
            cell = cells.pop(key, None)
            if cell is not None:
                freed.append(cell)
            if labelled[row]:
                if terms is not None and present & SPARSE:
                    if cell is not None:
                        terms.meet_label(row, cell)
                    if not terms.has_features(row):
                        present = features[row] = present & ~SPARSE
                if cell is not None:
                    pairs.append((row, cell))
                    self._note_pair(key, self.sizes.pop(key, 0), present, partial(checksum, row))
                elif reason := strays.too_late(key, present, partial(checksum, row)):
                    orphans.append(row)
                    fates[reason] += 1
                elif featureless[row] or strays.is_label(present, coming_row(key, row)):
                    orphans.append(row)
                    self._hold_label(key, EarlyLabel(target, float(weights[row]), present), fates)
                else:
                    strays.doubt(key, present)
                    if reason := _unusable(block, parsed, row):
                        orphans.append(row)
                        fates[reason] += 1
                continue
            strays.meet_row(key, present)
            if not key:
                fates["missing target"] += 1
            elif key in self.early:
                label = answered[row] = self.early.pop(key)
                self._note_pair(key, present.bit_count(), label.features, partial(checksum, row))
            else:
                cells[key], self.sizes[key] = ~row, present.bit_count()
                if cell is not None:
                    fates["replaced by a later row with its id"] += 1
                if len(cells) > self.capacity:
                    freed.append(self._expire_oldest())
                    fates["expired without a label"] += 1
        tally.skip(WAITING, len(cells) - rows_before)
        tally.skip(_EARLY, len(self.early) - labels_before)
        tally.skip("joined to its label", len(pairs))
        tally.skip("joined to its row", len(answered))
        for reason, count in fates.items():
            tally.skip(reason, count)
        self._free += [cell for cell in freed if cell >= 0]
        labels, sources = np.array(pairs, np.int64).reshape(-1, 2).T
        return _Matches(labels, sources, orphans, answered)

    def _note_pair(self, key: str, row_size: int, label_features: int, checksum: Callable[[], int]) -> None:
        is_partial = self.strays.meet_label(label_features, row_size)
        self.strays.retire(key, row_size, PARTIAL if is_partial else checksum())

    def _expire_oldest(self) -> int:
        """Gives the cell that it had."""
        key, cell = self.cells.popitem(last=False)
        self.strays.retire(key, self.sizes.pop(key, 0), EXPIRED)
        return cell

    def _hold_label(self, key: str, label: EarlyLabel, fates: Counter[str]) -> None:
        if not key:
            fates[ORPHANED] += 1
        elif key in self.early:
            fates[REPEATED] += 1
        else:
            self.early[key] = label
            if len(self.early) > self.capacity:
                self.early.popitem(last=False)
                fates[ORPHANED] += 1

    def _hold(
        self, dense: np.ndarray, slots: np.ndarray, weights: np.ndarray, offsets: np.ndarray
    ) -> tuple[list[int], list[int]]:
        """Store the block's rows that wait. Gives them, and their cells."""
        new = []
        for key in reversed(self.cells):
            if self.cells[key] >= 0:
                break
            new.append(key)
        if (short := len(new) - len(self._free)) > 0:
            size = len(self.weights)
            more = min(max(short, size), self.capacity - size)
            self.dense, self.slots = (np.pad(store, [(0, 0), (0, more)]) for store in (self.dense, self.slots))
            self.weights, self.forecasts = np.pad(self.weights, (0, more)), np.pad(self.forecasts, [(0, more), (0, 0)])
            self.offsets = np.pad(self.offsets, (0, more))
            self._free += range(size, size + more)
        rows, cells = [~self.cells[key] for key in new], [self._free.pop() for _ in new]
        self.cells.update(zip(new, cells, strict=True))
        self.dense[:, cells], self.slots[:, cells], self.weights[cells] = dense[:, rows], slots[:, rows], weights[rows]
        self.offsets[cells] = offsets[rows]
        return rows, cells

    def _widen(self, block: Block) -> None:
        if not len(self.forecasts):
            self.forecasts = forecasts.blank(0, block)
        sizes = block.width, len(block.slots)
        if sizes != (len(self.dense), len(self.slots)):
            held = Block(list(self.dense), self.slots, self.weights).widened(block.width, block.layout)
            self.dense, self.slots = np.array(held.dense).reshape(block.width, len(held)), held.slots

    def remember(self, events: Events) -> None:
        """Store the forecasts of the rows that the last `join` held."""
        cells, places = self._pending
        events.late.forecasts[self._unexposed, forecasts.PREDICTION] = 0.0
        self.forecasts[cells] = events.late.forecasts[places]

    def flush(self, tally: Tally) -> None:
        """Labels may yet come, to a resumed run."""

    def start_classes(self) -> None:
        self.forecasts[:, forecasts.PREDICTION] = 0.5  # as a classifier that knew nothing would say

    def swap_classes(self, has_learned: bool) -> None:
        self.early = OrderedDict((key, label._replace(target=1 - label.target)) for key, label in self.early.items())
        if has_learned:
            forecasts.swap_classes(self.forecasts)
