"""One dict at a time as numbers, with keys that come and go."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from typing import Any

from streamreg.core import limits
from streamreg.core.block import Layout
from streamreg.core.errors import StreamregError, excerpt
from streamreg.core.linear import Linear
from streamreg.features import casing, kinds
from streamreg.features.levels import FEW_LEVELS, NO_SLOT, Levels, caseless, level_name, lower_if_boolean
from streamreg.features.vocabulary import Vocabulary
from streamreg.sources import spelling

Record = Mapping[Any, Any]  # any hashable keys; the values are numbers, text or None
SparseTerm = tuple[int, float]  # a slot, and its amount

_LATE_COLUMNS = 256
_CACHED_TEXTS = 1 << 17
_CACHED_LENGTH = 256  # of a text that is not kept anyway, as a level's name
_MISSING = -2  # in place of a slot, for a spelling of missing
_CACHES = ("_text_slots", "_provisional", "dense_values")


class RecordEncoder:
    """Which dense column or slot each key, or each level of a key, has.

    The first row's numbers are dense columns, as are up to 256 later keys. Counts and any further keys are sparse
    terms, so that a bag of words costs only what a row has. Text is a level, as it is in a column of a table.
    """

    def __init__(self, standardized: bool) -> None:
        self.standardized = standardized
        # The textbook's sparse vector has zeros for its absent keys. Standardised, zero is just some value.
        self.absent = math.nan if standardized else 0.0
        self.layout = Layout()
        self.columns: dict[Hashable, int] = {}
        self.levels: dict[Hashable, Levels] = {}
        self._room: int | None = None  # for more dense columns; there is no limit in the first row
        # Sparse numbers share one table, and its limit, with the levels of any keys past the limit on columns.
        self._shared = Levels.start(self.layout)
        self._number_slots: dict[Hashable, int] = {}
        self._shared_levels: dict[tuple[Hashable, str], int] = {}
        self._scales: dict[int, float] = {}  # the largest value of each sparse number, which is its unit
        self._reset_caches()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in _CACHES}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._reset_caches()

    def _reset_caches(self) -> None:
        self._text_slots: dict[tuple[Hashable, str], int] = {}
        self._provisional: dict[Hashable, list[str]] = {}  # cached texts, such as NA, that a new level may change
        self.dense_values = _getter(list(self.columns))

    def encode(self, record: Record, learning: bool) -> tuple[list[float], list[SparseTerm]]:
        """A record's dense values and sparse terms. Only `learning` adds columns and levels."""
        columns = self.columns
        values = [self.absent] * len(columns)
        texts, others = [], []
        # Nothing is added until every value is read, so that a refused record leaves no trace.
        for item in record.items():
            key, value = item
            if isinstance(value, str):
                texts.append(item)
                continue
            try:
                number = math.nan if value is None else float(value)
            except (TypeError, ValueError, OverflowError):
                _require_missing(key, value)
                number = math.nan
            if key in columns:
                values[columns[key]] = number
            elif math.isfinite(number):
                is_count = number == 1 and not isinstance(value, float)
                others.append((key, number, is_count))

        terms = []
        for item in texts:
            slot = self._text_slots.get(item)
            if slot is None:
                slot = self._text_slot(*item, learning)
            if slot != _MISSING:
                terms.append((slot, 1.0))
            elif item[0] in columns:
                values[columns[item[0]]] = math.nan
        if others:
            self._place(others, values, terms, learning)
        if learning and self._room is None:
            self._room = _LATE_COLUMNS
        return values, terms

    def _place(
        self, numbers: list[tuple[Hashable, float, bool]], values: list[float], terms: list[SparseTerm], learning: bool
    ) -> None:
        """Add each number that has no dense column yet to `values`, as a new column, or else to `terms`."""
        room = self._room
        new_columns: dict[Hashable, float] = {}
        for key, number, is_count in numbers:
            slot = self._number_slots.get(key)
            if slot is None:
                if room is None or (not is_count and len(new_columns) < room):
                    new_columns[key] = number
                    continue
                slot = self._number_slot(key, learning)
            if self.standardized and number:
                if learning and abs(number) > self._scales.get(slot, 0.0):
                    self._scales[slot] = abs(number)
                number /= self._scales.get(slot, 1.0)
            terms.append((slot, number))
        if learning and new_columns:
            for key, number in new_columns.items():
                self.columns[key] = len(values)
                values.append(number)
            self.dense_values = _getter(list(self.columns))
            if room is not None:
                self._room = room - len(new_columns)

    def _number_slot(self, key: Hashable, learning: bool) -> int:
        name = repr((key,))
        slot = self._shared_slot(name, learning)
        if name in self._shared.slots:
            self._number_slots[key] = slot
        return slot

    def _shared_slot(self, name: str, learning: bool) -> int:
        return self._shared.slot(name, self.layout if learning else None)

    def _text_slot(self, key: Hashable, text: str, learning: bool) -> int:
        name = self._level_name(key, text)
        if not name:
            self._cache(key, text, _MISSING)
            return _MISSING
        if key not in self.levels:
            if len(self.levels) >= limits.COLUMNS:
                return self._shared_level_slot(key, name, learning)
            if not learning:
                return NO_SLOT
            self.levels[key] = Levels.start(self.layout)

        levels = self.levels[key]
        count_before = len(levels.slots)
        if count_before < FEW_LEVELS:
            name = lower_if_boolean(name)
        if learning and _shows_that_case_matters(name, levels):
            levels = self.levels[key] = replace(levels, case=casing.NEVER)
            self._reset_caches()
        slot = levels.slot(name, self.layout if learning else None)
        if count_before < len(levels.slots) <= kinds.JUDGED_LEVELS:
            for stale in self._provisional.pop(key, ()):
                del self._text_slots[key, stale]
        if learning or name in levels.slots:  # otherwise the level may yet get a slot of its own
            self._cache(key, text, slot)
        return slot

    def _level_name(self, key: Hashable, text: str) -> str:
        name = level_name(text, spelling.MISSING, Vocabulary.names)
        if not name and key in self.levels and _may_be_level(text):
            seen = list(islice(self.levels[key].slots, kinds.JUDGED_LEVELS))
            return level_name(text, spelling.MISSING.difference(kinds.meaningful_among(seen)))
        return name

    def _shared_level_slot(self, key: Hashable, name: str, learning: bool) -> int:
        count_before = len(self._shared.slots)
        slot = self._shared_slot(repr((key, caseless(name))), learning)
        if len(self._shared.slots) > count_before:
            self._shared_levels[key, name] = slot
        return slot

    def _cache(self, key: Hashable, text: str, slot: int) -> None:
        if len(text) > _CACHED_LENGTH and (key not in self.levels or text not in self.levels[key].slots):
            return
        if len(self._text_slots) >= _CACHED_TEXTS:
            self._text_slots.clear()
            self._provisional.clear()
        self._text_slots[key, text] = slot
        if _may_be_level(text):
            self._provisional.setdefault(key, []).append(text)

    def coefficients(self, linear: Linear) -> dict[Hashable, float]:
        """The weights by key, in the features' own units. A level's is named `key[level]`; hashed terms have none."""
        named = {key: float(linear.dense[j]) for key, j in self.columns.items()}
        for key, slot in self._number_slots.items():
            named[key] = float(linear.slot[slot]) / self._scales.get(slot, 1.0)
        for key, name, slot in self._named_levels():
            named[f"{key}[{name}]"] = float(linear.slot[slot])
        return named

    def _named_levels(self) -> Iterator[tuple[Hashable, str, int]]:
        for key, levels in self.levels.items():
            for name, slot in levels.slots.items():
                if self._level_name(key, name):  # NA keeps its slot when later levels show that it is missing
                    yield key, name, slot
        for (key, name), slot in self._shared_levels.items():
            yield key, name, slot


def _shows_that_case_matters(name: str, levels: Levels) -> bool:
    """Whether this name is the first to show it, as aBc does beside abc."""
    if levels.case == casing.NEVER or name in levels.slots or len(levels.slots) > kinds.JUDGED_LEVELS:
        return False
    lowered = name.lower()
    twins = [other for other in levels.slots if other.lower() == lowered]
    return bool(twins) and casing.is_meaning([name, *twins])


def _may_be_level(text: str) -> bool:
    return text.strip().lower() in kinds.MAY_BE_LEVELS


def _require_missing(key: Hashable, value: object) -> None:
    """Refuse a value that is no number, unless it is one of pandas' missing values."""
    if str(value) not in ("<NA>", "NaT"):
        raise StreamregError(f"feature {excerpt(key)} is {excerpt(value)}; give a number, text or None") from None


def _getter(keys: list[Hashable]) -> Callable[[Record], Sequence[object]]:
    """A function that gives a record's values for these keys, or raises KeyError."""
    if len(keys) > 1:  # with fewer, itemgetter gives no tuple
        return itemgetter(*keys)
    return lambda record: [record[key] for key in keys]
