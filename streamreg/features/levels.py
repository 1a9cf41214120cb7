"""Categorical columns: cells to level names, and names to the slots that models know them by."""

import copy
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamreg.core import limits
from streamreg.core.block import Layout
from streamreg.core.jit import kernel
from streamreg.features import casing, cells
from streamreg.sources import spelling

JOINER = casing.JOINER
NO_SLOT = -1
FEW_LEVELS = 16  # among fewer, "missing" included, TRUE is a boolean; among more it may be a code
_LISTED_SPELLINGS = 100  # of a column, for the summary
_WHOLE_NUMBER = re.compile(r"^(-?[0-9]+)[.,]0+$")
_ENCODED_AS_THEY_ARE = (pa.string(), pa.large_string(), pa.int64(), pa.int32(), pa.float64())


@dataclass
class Coded:
    """Each row's index into `names`. The empty name is "missing"."""

    codes: np.ndarray
    names: list[str]

    def missing(self) -> np.ndarray:
        return np.array([not name for name in self.names], bool)[self.codes]

    def take(self, rows: np.ndarray | None) -> "Coded":
        """These rows, with only their own levels, in order of first appearance."""
        chosen = self.codes if rows is None else self.codes[rows]
        codes, old_codes = _renumber(np.array(chosen, np.int32), len(self.names))
        return Coded(codes, [self.names[code] for code in old_codes.tolist()])

    def padded(self, width: int) -> "Coded":
        """With the leading zeros that another tool has stripped from codes of this width."""
        names = [name.zfill(width) if _is_stripped(name) else name for name in self.names]
        return Coded(self.codes, names)

    def crossed(self, other: "Coded") -> "Coded":
        """The interaction: a level for each pair that occurs, which is missing if either part is."""
        count = len(other.names)
        pairs, codes = np.unique(self.codes.astype(np.int64) * count + other.codes, return_inverse=True)
        parts = ((self.names[pair // count], other.names[pair % count]) for pair in pairs.tolist())
        return Coded(codes, [left + JOINER + right if left and right else "" for left, right in parts])


@kernel
def _renumber(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the codes by first appearance, in place. Returns them, and the old code of each new one."""
    new_codes = np.full(count, -1, np.int32)
    old_codes = np.empty(count, np.int64)
    seen = 0
    for i in range(len(codes)):
        code = codes[i]
        if new_codes[code] < 0:
            new_codes[code] = seen
            old_codes[seen] = code
            seen += 1
        codes[i] = new_codes[code]
    return codes, old_codes[:seen]


def level_name(text: str, absent: frozenset[str], kept: frozenset[str] = frozenset()) -> str:
    """The level that a text stands for. It is "", missing, for the lower-case words in `absent`.

    Those are missing in any case, except as they are spelt in `kept`.
    """
    name = text.strip()
    whole_number = _WHOLE_NUMBER.match(name)
    if whole_number:
        name = whole_number[1]
    if name.lower() in absent and name not in kept:
        return ""
    return name if name.isascii() else _composed(name)


def level_names(texts: pa.Array, absent: frozenset[str], kept: frozenset[str] = frozenset()) -> list[str]:
    """`level_name` of each text, and "" for a null. Calling it on each would take up to twice as long."""
    texts = pc.utf8_trim_whitespace(texts)
    texts = pc.replace_substring_regex(texts, _WHOLE_NUMBER.pattern, r"\1")
    names = texts.to_pylist()
    is_missing = spelling.among(texts, absent) | spelling.flags(texts.is_null())
    for k in np.flatnonzero(is_missing).tolist():
        if names[k] not in kept:
            names[k] = ""
    return [name if name.isascii() else _composed(name) for name in names]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\u00a0", " "))


def lower_if_boolean(name: str) -> str:
    """True and TRUE as Arrow spells a boolean, so that the file format does not matter."""
    lower = name.lower()
    return lower if lower in ("true", "false") else name


def coded(column: pa.Array, absent: frozenset[str], kept: frozenset[str] = frozenset()) -> Coded:
    """Levels are text, so that 7, 7.0 and "7" are one level in any file format. `absent` words are missing."""
    if not pa.types.is_dictionary(column.type):
        if column.type not in _ENCODED_AS_THEY_ARE:
            column = cells.as_text(column)
        column = column.dictionary_encode()
    values = column.dictionary
    if pa.types.is_floating(values.type):
        texts = spelling.texts(map(_float_text, values.to_pylist()))
    else:
        texts = cells.as_text(values)
    names = level_names(texts, absent, kept)
    null_code = len(names)
    names.append("")
    if len(names) < FEW_LEVELS:
        names = [lower_if_boolean(name) for name in names]
    return Coded(cells.view(column.indices.cast(pa.int32()), np.int32, null_code), names)


def _float_text(value: float | None) -> str:
    if value is None or math.isinf(value):
        return ""
    return str(int(value)) if value.is_integer() else str(value)


def _is_stripped(name: str) -> bool:
    return name.isdecimal() and name == _without_zeros(name)


def _without_zeros(code: str) -> str:
    return code.lstrip("0") or "0"


def caseless(name: str) -> str:
    """A text that is equal for two names just when they are one level."""
    return casing.shared_form(name, casing.WORDS) or name


def in_order(names: list[str], declared: Sequence[str] = ()) -> list[str]:
    """In the `declared` order, if any. Others follow, sorted as numbers if all are numbers, and otherwise as text."""
    if declared:
        ranks = {name: rank for rank, name in enumerate(declared)}
        return sorted(in_order(names), key=lambda name: ranks.get(name, len(ranks)))
    try:
        return sorted(sorted(names), key=float)  # 07 and 7 tie
    except ValueError:
        return sorted(names)


@dataclass
class Levels:
    """One column's slots. Past a limit, new levels share a fixed number of slots by their hash."""

    slots: dict[str, int]  # by name; that of the empty name is for rows without a level
    hashed: int = -1  # the first shared slot, once there are any
    missing: int = 0  # rows
    case: str = casing.WORDS  # the rule for names that differ only in letter case
    spellings: list[str] = field(default_factory=list)  # some that were learned as a level of another case
    _words: dict[str | None, int] = field(init=False, repr=False)
    _codes: dict[str, int] | None = field(default=None, init=False, repr=False, compare=False)  # made when needed

    def __post_init__(self) -> None:
        self._words = {word: slot for name, slot in self.slots.items() if (word := self._word(name))}

    def _word(self, name: str) -> str | None:
        return casing.shared_form(name, self.case)

    @classmethod
    def start(cls, layout: Layout, case: str = casing.WORDS) -> "Levels":
        """Add a categorical column to the layout."""
        layout.blanks.append(layout.slot_count)
        layout.slot_count += 1
        return cls({"": layout.blanks[-1]}, case=case)

    def copy(self) -> "Levels":
        made = copy.copy(self)
        made.slots, made._words = dict(self.slots), dict(self._words)
        made.spellings = list(self.spellings)
        return made

    def find(self, names: list[str], layout: Layout | None) -> np.ndarray:
        """The slots of these levels. New ones get a slot in `layout`; without one, NO_SLOT."""
        known = self.slots
        return np.array([known[name] if name in known else self.slot(name, layout) for name in names], np.int32)

    def slot(self, name: str, layout: Layout | None) -> int:
        """`find` for one level."""
        if name in self.slots:
            return self.slots[name]
        word = self._word(name)
        if word in self._words:
            if layout is not None and len(self.spellings) < _LISTED_SPELLINGS and name not in self.spellings:
                self.spellings.append(name)
            return self._words[word]
        if self.hashed < 0:
            if layout is None:
                return self._slot_of_unseen(name)
            if len(self.slots) <= limits.NAMED_LEVELS:
                return self._add(name, word, layout)
            self.hashed = layout.slot_count
            layout.slot_count += limits.HASHED_LEVELS
        digest = xxhash.xxh3_64_intdigest((word or name).encode(errors="replace"))
        return self.hashed + digest % limits.HASHED_LEVELS

    def _add(self, name: str, word: str | None, layout: Layout) -> int:
        slot = layout.slot_count
        layout.slot_count += 1
        self.slots[name] = slot
        self._codes = None
        if word:
            self._words[word] = slot
        return slot

    def _slot_of_unseen(self, name: str) -> int:
        """In a prediction an unseen ua stands for UA, and 501 for 00501, unless it could stand for two levels."""
        is_format_1 = self.case == casing.LETTERS
        if name.isdecimal() and not is_format_1:
            return self._slots_by_code().get(_without_zeros(name), NO_SLOT)
        if self.case == casing.NEVER:
            return NO_SLOT
        others = [name.upper(), name.lower()]
        if not is_format_1 and name.capitalize() in self.slots:  # Aa shows that aa is no spelling of AA
            return NO_SLOT
        candidates = {self.slots[other] for other in others if other in self.slots}
        if len(candidates) == 1:
            return candidates.pop()
        return NO_SLOT

    def _slots_by_code(self) -> dict[str, int]:
        """For each level of digits, without its leading zeros."""
        if self._codes is None:
            codes: dict[str, int] = {}
            for name, slot in self.slots.items():
                if name.isdecimal():
                    code = _without_zeros(name)
                    codes[code] = NO_SLOT if code in codes else slot
            self._codes = codes
        return self._codes

    def merged(self) -> list[tuple[str, str]]:
        """Each of the `spellings`, with the level that it was read as."""
        if not self.spellings:
            return []
        names = {slot: name for name, slot in self.slots.items()}
        return [(spelt, names[self.slot(spelt, None)]) for spelt in sorted(self.spellings)]
