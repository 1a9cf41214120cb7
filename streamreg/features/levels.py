"""Categorical columns: cells to level names, and names to the slots that models know them by."""

import copy
import re
import unicodedata
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamreg.core import limits
from streamreg.core.block import Layout
from streamreg.core.jit import kernel
from streamreg.features import cells
from streamreg.sources import spelling

JOINER = "\x1f"  # between the levels of an interaction
_WORDS = re.compile(r"[^\W\d_]\D{2,}")
_BOOLEAN = re.compile("true|false", re.IGNORECASE)


@dataclass
class Coded:
    """Each row's index into `names`. The empty name is "missing"."""

    codes: np.ndarray
    names: list[str]

    def missing(self) -> np.ndarray:
        return np.array([not name for name in self.names], bool)[self.codes]

    def take(self, rows: np.ndarray | None) -> "Coded":
        """These rows, with only their own levels, in order of first appearance."""
        codes, order = _renumber(np.array(self.codes if rows is None else self.codes[rows], np.int32), len(self.names))
        return Coded(codes, [self.names[k] for k in order.tolist()])

    def crossed(self, other: "Coded") -> "Coded":
        pairs, codes = np.unique(self.codes.astype(np.int64) * len(other.names) + other.codes, return_inverse=True)
        both = ((self.names[k // len(other.names)], other.names[k % len(other.names)]) for k in pairs.tolist())
        return Coded(codes, [a + JOINER + b if a and b else "" for a, b in both])


@kernel
def _renumber(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    new, order, seen = np.full(count, -1, np.int32), np.empty(count, np.int64), 0
    for i in range(len(codes)):
        if new[codes[i]] < 0:
            new[codes[i]], order[seen] = seen, codes[i]
            seen += 1
        codes[i] = new[codes[i]]
    return codes, order[:seen]


def coded(column: pa.Array, absent: frozenset[str]) -> Coded:
    """Levels are text, so that 7, 7.0 and "7" are one level in any file format. `absent` words are missing."""
    if not pa.types.is_dictionary(column.type):
        simple = column.type in (pa.string(), pa.large_string(), pa.int64(), pa.int32(), pa.float64())
        column = (column if simple else cells.as_text(column)).dictionary_encode()
    values = column.dictionary
    if pa.types.is_floating(values.type):
        names = [str(int(v)) if v and v.is_integer() else "0" if v == 0 else str(v or "") for v in values.to_pylist()]
        text = spelling.texts("" if name in ("inf", "-inf") else name for name in names)
    else:
        text = pc.replace_substring_regex(pc.utf8_trim_whitespace(cells.as_text(values)), r"^(-?\d+)[.,]0+$", r"\1")
    names = [name if not name or name.isascii() else _composed(name) for name in [*text.to_pylist(), ""]]
    for k in np.flatnonzero(spelling.among(text, absent) | spelling.flags(text.is_null())).tolist():
        names[k] = ""
    if len(names) < 16:
        names = [name.lower() if _BOOLEAN.fullmatch(name) else name for name in names]
    return Coded(cells.view(column.indices.cast(pa.int32()), np.int32, len(names) - 1), names)


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\u00a0", " "))


def _word(name: str) -> str | None:
    """What Male, male and MALE share. Short codes, such as the genotypes Aa and AA, and ids keep their case."""
    if not _WORDS.fullmatch(name) or not (
        name.islower() or name.isupper() or name.istitle() or name == name.capitalize()
    ):
        return None
    return unicodedata.normalize("NFKC", name).casefold()


def in_order(names: list[str]) -> list[str]:
    """Sorted as numbers if all are numbers, and otherwise as text."""
    try:
        return sorted(names, key=float)
    except ValueError:
        return sorted(names)


@dataclass
class Levels:
    """One column's slots. Past a limit, new levels share a fixed number of slots by their hash."""

    slots: dict[str, int]  # by name; that of the empty name is for rows without a level
    hashed: int = -1  # the first shared slot, once there are any
    missing: int = 0  # rows
    _words: dict[str | None, int] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._words = {word: slot for name, slot in self.slots.items() if (word := _word(name))}

    @classmethod
    def start(cls, layout: Layout) -> "Levels":
        """Add a categorical column to the layout."""
        layout.blanks.append(layout.slot_count)
        layout.slot_count += 1
        return cls({"": layout.blanks[-1]})

    def copy(self) -> "Levels":
        made = copy.copy(self)
        made.slots, made._words = dict(self.slots), dict(self._words)
        return made

    def find(self, names: list[str], layout: Layout | None) -> np.ndarray:
        """The slots of these levels. New ones get a slot in `layout`; without one, -1."""
        known = self.slots
        return np.array([known[name] if name in known else self._meet(name, layout) for name in names], np.int32)

    def _meet(self, name: str, layout: Layout | None) -> int:
        if (word := _word(name)) in self._words:
            return self._words[word]
        if layout is not None and self.hashed < 0:
            if len(self.slots) <= limits.NAMED_LEVELS:
                self.slots[name] = layout.slot_count
                self._words |= {word: layout.slot_count} if word else {}
                layout.slot_count += 1
                return self.slots[name]
            self.hashed = layout.slot_count
            layout.slot_count += limits.HASHED_LEVELS
        if self.hashed >= 0:
            return self.hashed + xxhash.xxh3_64_intdigest((word or name).encode()) % limits.HASHED_LEVELS
        others = {self.slots.get(name.upper()), self.slots.get(name.lower())} - {None}  # ua for UA
        return others.pop() or -1 if len(others) == 1 else -1

    def twins(self) -> list[str]:
        """Some levels that differ only in letter case."""
        return [f"{name} and {name.upper()}" for name in self.slots if name != name.upper() in self.slots][:3]
