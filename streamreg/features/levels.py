"""Categorical columns: cells to level names, and names to the slots that models know them by."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamreg.core import limits
from streamreg.core.block import Layout
from streamreg.core.jit import kernel
from streamreg.core.state import Saved, require
from streamreg.features import cells
from streamreg.sources import spelling

JOINER = "\x1f"  # between the levels of an interaction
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
    names = [*text.to_pylist(), ""]
    for k in np.flatnonzero(spelling.among(text, absent) | spelling.flags(text.is_null())).tolist():
        names[k] = ""
    if len(names) < 16:
        names = [name.lower() if _BOOLEAN.fullmatch(name) else name for name in names]
    return Coded(cells.view(column.indices.cast(pa.int32()), np.int32, len(names) - 1), names)


def absent_words(na: frozenset[str], na_is_level: bool) -> frozenset[str]:
    return (spelling.MISSING - {"na"} if na_is_level else spelling.MISSING) | na


def in_order(names: list[str]) -> list[str]:
    """Sorted as numbers if all are numbers, and otherwise as text."""
    try:
        return sorted(names, key=float)
    except ValueError:
        return sorted(names)


class Levels(Saved):
    """One column's slots. Past a limit, new levels share a fixed number of slots by their hash."""

    def __init__(self, layout: Layout) -> None:
        self.slots = {"": layout.slot_count}
        self.hashed = -1  # the first shared slot, once there are any
        self.missing = 0  # rows
        layout.blanks.append(layout.slot_count)
        layout.slot_count += 1

    def _restore(self) -> None:
        require(all(type(slot) is int and slot >= 0 for slot in self.slots.values()))

    def find(self, names: list[str], layout: Layout | None) -> np.ndarray:
        """The slots of these levels. New ones get a slot in `layout`; without one, -1."""
        known = self.slots
        slots = [known.get(name, -1) for name in names]
        if -1 in slots:
            for k in [k for k, slot in enumerate(slots) if slot < 0]:
                if layout is not None and self.hashed < 0 and names[k] not in known:
                    if len(known) <= limits.NAMED_LEVELS:
                        known[names[k]] = layout.slot_count
                        layout.slot_count += 1
                    else:
                        self.hashed = layout.slot_count
                        layout.slot_count += limits.HASHED_LEVELS
                if names[k] in known:
                    slots[k] = known[names[k]]
                elif self.hashed >= 0:
                    slots[k] = self.hashed + xxhash.xxh3_64_intdigest(names[k].encode()) % limits.HASHED_LEVELS
        return np.array(slots, np.int32)
