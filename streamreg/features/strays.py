"""Telling a label from an ordinary row, when a record has a target and no row is held under its id.

A record's features are a set of bits: the lowest for any sparse terms, then by turns a dense and a categorical column.
"""

import zlib
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block

REPEATED = "repeated label"
ORPHANED = "label without a held row"

SPARSE = 1  # the feature that stands for all sparse terms

# In place of a checksum, which is never negative:
EXPIRED = -1  # no label came
PARTIAL = -2  # the label had fewer features than its row


class Past(NamedTuple):
    """A row that waits no longer."""

    size: int  # how many features it had
    checksum: int  # of the features' values in its label


class Strays:
    """What the feed has shown of its rows and labels. It remembers `capacity` rows that wait no longer."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.in_any_row = 0  # the features that some record without a target had,
        self.in_every_row: int | None = None  # and that all of them had
        self.in_labels: int | None = None  # those that came with labels which had fewer than their rows
        self.in_sparse = 0  # until then, those of the records with a target that lacked half of `in_every_row`
        self.in_hand: set[int] = set()  # the features of the chunk's records with a target, until they are looked at
        self.past: OrderedDict[str, Past] = OrderedDict()  # by id, oldest first
        self.doubted: OrderedDict[str, int] = OrderedDict()  # the features of rows that may have been labels
        self.misjudged = False  # whether the first label to meet its row showed that some of those were
        self.has_foresight = False

    def foresee(self, later: "Strays") -> None:
        """Start with what the same records have shown of rows and labels."""
        self.in_any_row, self.in_labels, self.has_foresight = later.in_any_row, later.in_labels, True

    def meet_row(self, key: str, features: int) -> None:
        self.in_any_row |= features
        self.in_every_row = features if self.in_every_row is None else self.in_every_row & features
        self.past.pop(key, None)
        if key in self.doubted:
            self.meet_label(self.doubted[key], features.bit_count())
            del self.doubted[key]

    def meet_label(self, features: int, row_size: int) -> bool:
        """Take note of a label whose row is known. Returns whether it has fewer features than that row."""
        shared = features & self.in_any_row
        is_partial = shared.bit_count() < row_size
        if is_partial:
            is_first = self.in_labels is None
            self.in_labels = (self.in_labels or 0) | shared
            if is_first:
                self.misjudged = any(self.is_label(doubted, 0) for doubted in set(self.doubted.values()))
        return is_partial

    def retire(self, key: str, size: int, checksum: int) -> None:
        self.past[key] = Past(size, checksum)
        if len(self.past) > self.capacity:
            self.past.popitem(last=False)

    def too_late(self, key: str, features: int, checksum: Callable[[], int]) -> str | None:
        """If the record is the label of a row that waits no longer, the reason to skip it.

        The target has no say: to skip only the records that repeat it would bias the fit.
        """
        past = self.past.get(key)
        if past is None:
            return None
        if past.checksum == EXPIRED:
            is_partial = self.meet_label(features, past.size)
            return ORPHANED if is_partial or not features else None
        shared = features & self.in_any_row
        if not shared:
            is_repeat = True
        elif shared.bit_count() >= past.size:
            is_repeat = past.checksum != PARTIAL and past.checksum == checksum()
        elif self.in_labels is None:
            is_repeat = self._could_be_label(shared)
        else:
            is_repeat = not shared & ~self.in_labels
        return REPEATED if is_repeat else None

    def doubt(self, key: str, features: int) -> None:
        """Take note of a record that is learned as a row. If its id comes again, that shows what labels look like."""
        may_lack_features = self.in_every_row is None or bool(self.in_any_row & ~features)
        if key and self.in_labels is None and may_lack_features:
            self.doubted[key] = features
            if len(self.doubted) > self.capacity:
                self.doubted.popitem(last=False)

    def is_label(self, features: int, coming_row: int) -> bool:
        """A label may bring keys of its own, such as who gave it, and some of its row's, such as the site.

        `coming_row` has the features of a later record in hand with the same id and no target, if there is one.
        """
        lacks_its_rows_features = bool(coming_row & ~features)
        if self.in_labels is None and lacks_its_rows_features:
            return True
        if not self.in_any_row:
            return False
        shared = features & self.in_any_row
        if not shared:
            return True
        if self.in_labels is not None:
            is_like_labels = not shared & ~self.in_labels
            return is_like_labels and shared != self.in_any_row
        return self._could_be_label(shared)

    def _could_be_label(self, features: int) -> bool:
        """Before a label has shown its keys. Labels all lack the same features, and sparse rows lack different ones."""
        if not self._lacks_half(features):
            return False
        for other in filter(self._lacks_half, self.in_hand):
            self.in_sparse |= other
        self.in_hand.clear()
        self.in_sparse |= features
        return self._lacks_half(self.in_sparse)

    def _lacks_half(self, features: int) -> bool:
        usual = self.in_every_row or 0
        lacking = (usual & ~features).bit_count()
        return lacking > 0 and 2 * lacking >= usual.bit_count()


def checksum_of(numbers: np.ndarray, slots: np.ndarray, terms: bytes, features: int) -> int:
    """Of one record's values for these features. Columns that are added later do not change it."""
    has_number, has_level = from_bits(features, len(numbers), len(slots))
    values = numbers[has_number].tobytes() + slots[has_level].tobytes() + (terms if features & SPARSE else b"")
    return zlib.crc32(hex(features).encode() + values)


def features_of(block: Block, dense: np.ndarray) -> list[int]:
    """Each row's features among the columns."""
    has_number = np.isfinite(dense)
    zeroed = [column for column in block.layout.zeroed if column < block.width]
    has_number[zeroed] &= dense[zeroed] != 0  # another level's slope is 0 whatever the record has
    has_level = block.slots != np.array(block.layout.blanks, np.int32)[:, None]
    return to_bits(has_number, has_level)


def to_bits(numeric: np.ndarray, categorical: np.ndarray) -> list[int]:
    """A set of bits for each column of these masks."""
    flags = np.zeros((numeric.shape[1], 1 + 2 * max(len(numeric), len(categorical))), bool)
    flags[:, 1 : 1 + 2 * len(numeric) : 2] = numeric.T
    flags[:, 2 : 2 + 2 * len(categorical) : 2] = categorical.T
    packed = np.packbits(flags, axis=1, bitorder="little")
    data, step = packed.tobytes(), packed.shape[1]
    return [int.from_bytes(data[start : start + step], "little") for start in range(0, len(data), step)]


def from_bits(features: int, numeric: int, categorical: int) -> tuple[list[bool], list[bool]]:
    """The masks of one set of bits, for this many columns of each kind."""
    return (
        [bool(features >> 2 * column + 1 & 1) for column in range(numeric)],
        [bool(features >> 2 * column + 2 & 1) for column in range(categorical)],
    )
