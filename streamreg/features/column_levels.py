"""The slots of a table's categorical column. Names come in bulk, so that a level costs no Python."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.core import limits
from streamreg.core.block import Layout
from streamreg.core.named import large_strings, taken
from streamreg.features import casing, cells
from streamreg.features.levels import NO_SLOT, rewritten
from streamreg.features.name_table import NameTable, digests
from streamreg.sources import spelling

_LISTED_SPELLINGS = 100  # of a column, for the summary
_WORDLIKE = r"(^|\x1f)\D{3,}($|\x1f)"  # no other name has a form that its spellings share


@dataclass
class ColumnLevels:
    """Past a limit, new levels share a fixed number of slots by their hash."""

    table: NameTable  # slots by name; the first is that of the empty name, for rows without a level
    hashed: int = -1  # the first shared slot, once there are any
    missing: int = 0  # rows
    case: str = casing.WORDS  # the rule for names that differ only in letter case
    spellings: list[str] = field(default_factory=list)  # some that were learned as a level of another case
    # Both are made when they are first needed.
    _forms: NameTable | None = None  # slots by shared form, where that is not the name itself
    _codes: NameTable | None = None  # slots of the levels of digits, without their leading zeros

    @classmethod
    def start(cls, layout: Layout, case: str) -> "ColumnLevels":
        """Add a categorical column to the layout."""
        layout.blanks.append(layout.slot_count)
        layout.slot_count += 1
        return cls(table_of(large_strings([""]), np.array(layout.blanks[-1:])), case=case)

    def __len__(self) -> int:
        """The levels that have names, without "missing"."""
        return len(self.table) - 1

    @property
    def missing_slot(self) -> int:
        return int(self.table.values()[0])

    def copy(self) -> "ColumnLevels":
        forms = None if self._forms is None else self._forms.copy()
        return replace(self, table=self.table.copy(), spellings=list(self.spellings), _forms=forms)

    def forms(self, names: pa.Array) -> pa.Array:
        """Texts that are equal for two names just when they are one level."""
        if self.case == casing.NEVER:
            return names
        is_plain = spelling.flags(pc.and_(pc.string_is_ascii(names), pc.equal(pc.ascii_lower(names), names)))
        if is_plain.all():
            return names
        may_differ = ~is_plain & spelling.matching(names, _WORDLIKE)
        return rewritten(names, may_differ, lambda name: casing.shared_form(name, self.case) or name)

    def find(
        self, names: pa.Array, layout: Layout | None, may_widen: Callable[[int], bool] = lambda place: True
    ) -> np.ndarray:
        """The slots of these levels. New ones get a slot in `layout`; without one, NO_SLOT.

        `may_widen` is asked once, with the place of the first name past the usual limit, whether naming goes on.
        """
        slots = self.table.find(names)
        if not len(places := np.flatnonzero(slots == NO_SLOT)):
            return slots
        others = taken(names, places)
        forms = self.forms(others)
        found = self._find_forms(forms, are_names=forms is others)
        is_respelt = found != NO_SLOT
        if layout is not None and self.hashed < 0:
            new = np.flatnonzero(~is_respelt)
            found[new] = self._add(
                taken(others, new), taken(forms, new), layout, lambda place: may_widen(int(places[new[place]]))
            )
            if forms is not others:  # a level may be new in two spellings
                is_respelt = (found != NO_SLOT) & (self.table.find(others) == NO_SLOT)
        if layout is not None and is_respelt.any() and len(self.spellings) < _LISTED_SPELLINGS:
            spellings = [*self.spellings, *taken(others, np.flatnonzero(is_respelt)).to_pylist()]
            self.spellings = list(dict.fromkeys(spellings))[:_LISTED_SPELLINGS]
        if len(rest := np.flatnonzero(found == NO_SLOT)):
            if self.hashed >= 0:
                found[rest] = self.hashed + (digests(forms)[rest] % limits.HASHED_LEVELS).astype(np.int32)
            else:
                found[rest] = self._slots_of_unseen(taken(others, rest))
        slots[places] = found
        return slots

    def _find_forms(self, forms: pa.Array, are_names: bool) -> np.ndarray:
        if self._forms is None:
            made = NameTable()
            self._enter_forms(made, self.table.names(), self.forms(self.table.names()), self.table.values())
            self._forms = made
        slots = self._forms.find(forms) if len(self._forms) else np.full(len(forms), NO_SLOT, np.int32)
        return slots if are_names else np.maximum(slots, self.table.find(forms))

    @staticmethod
    def _enter_forms(table: NameTable, names: pa.Array, forms: pa.Array, slots: np.ndarray) -> None:
        if len(differing := np.flatnonzero(spelling.flags(pc.not_equal(names, forms)))):
            table.add(taken(forms, differing), slots[differing])

    def _add(self, names: pa.Array, forms: pa.Array, layout: Layout, may_widen: Callable[[int], bool]) -> np.ndarray:
        """Give each new level a slot, under its first spelling. Those past the limit get NO_SLOT."""
        assert self._forms is not None
        codes, firsts = _distinct(forms)
        usual_room = limits.NAMED_LEVELS - len(self)
        is_wide = usual_room < 0 or (len(firsts) > usual_room and may_widen(firsts[usual_room]))
        room = max(limits.WIDE_LEVELS - len(self), 0) if is_wide else usual_room
        kept = firsts[:room]
        first_slot = layout.slot_count
        slots = first_slot + np.arange(len(kept))
        names = taken(names, kept)
        self.table.add(names, slots)
        self._enter_forms(self._forms, names, taken(forms, kept), slots)
        self._codes = None
        layout.slot_count += len(kept)
        if len(firsts) > room:
            self.hashed = layout.slot_count
            layout.slot_count += limits.HASHED_LEVELS
        return np.where(codes < room, first_slot + codes, NO_SLOT)

    def _slots_of_unseen(self, names: pa.Array) -> np.ndarray:
        """In a prediction an unseen ua stands for UA, and 501 for 00501, unless it could stand for two levels."""
        is_format_1 = self.case == casing.LETTERS
        slots = np.full(len(names), NO_SLOT, np.int32)
        if self.case != casing.NEVER:
            upper = self.table.find(_recased(names, pc.ascii_upper, str.upper))
            lower = self.table.find(_recased(names, pc.ascii_lower, str.lower))
            is_clear = (upper == NO_SLOT) | (lower == NO_SLOT) | (upper == lower)
            if not is_format_1:  # Aa shows that aa is no spelling of AA
                is_clear &= self.table.find(_recased(names, pc.ascii_capitalize, str.capitalize)) == NO_SLOT
            slots[is_clear] = np.maximum(upper, lower)[is_clear]
        places, codes = _codes_among(names)
        if len(places) and not is_format_1:
            slots[places] = self._slots_by_code().find(codes)
        return slots

    def _slots_by_code(self) -> NameTable:
        if self._codes is None:
            places, codes = _codes_among(self.table.names())
            numbers, firsts = _distinct(codes)
            only = firsts[np.bincount(numbers) == 1]
            self._codes = table_of(taken(codes, only), self.table.values()[places[only]])
        return self._codes

    def merged(self) -> list[tuple[str, str]]:
        """Each of the `spellings`, with the level that it was read as."""
        if not self.spellings:
            return []
        spellings = sorted(self.spellings)
        entries = np.searchsorted(self.table.values(), self.find(large_strings(spellings), None))
        return list(zip(spellings, taken(self.table.names(), entries).to_pylist(), strict=True))

    def possible_twins(self) -> dict[str, None]:
        """The names whose upper or lower case is another level, and those levels, in order of arrival."""
        names = self.table.names()
        slots = []
        for in_bulk, singly in (pc.ascii_upper, str.upper), (pc.ascii_lower, str.lower):
            recased = _recased(names, in_bulk, singly)
            places = np.flatnonzero(spelling.flags(pc.not_equal(recased, names)))
            twins = self.table.find(taken(recased, places))
            slots += [twins[twins != NO_SLOT], self.table.values()[places[twins != NO_SLOT]]]
        entries = np.searchsorted(self.table.values(), np.unique(np.concatenate(slots)))
        return dict.fromkeys(taken(names, entries).to_pylist())


def table_of(names: pa.Array, slots: np.ndarray) -> NameTable:
    table = NameTable()
    table.add(names, slots)
    return table


def _distinct(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each text's number, by first appearance, and the first place of each number."""
    numbers = cells.view(texts.dictionary_encode().indices, np.int32, 0)
    return numbers, np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def _recased(names: pa.Array, in_bulk: Callable[[pa.Array], pa.Array], singly: Callable[[str], str]) -> pa.Array:
    """Beyond ASCII, Arrow's letter cases are not Python's."""
    is_ascii = spelling.flags(pc.string_is_ascii(names))
    return rewritten(names, ~is_ascii, singly, elsewhere=in_bulk(names))


def _codes_among(names: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The places of the names of digits, and those names without their leading zeros."""
    places = np.flatnonzero(spelling.flags(pc.utf8_is_decimal(names)))
    return places, pc.ascii_ltrim(taken(names, places), "0")
