"""Categorical columns: cells to level names, and names to the slots that models know them by."""

import copy
import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamreg.core import limits, named
from streamreg.core.block import Layout
from streamreg.core.jit import kernel
from streamreg.features import casing, cells
from streamreg.sources import spelling

JOINER = casing.JOINER
NO_SLOT = -1
FEW_LEVELS = 16  # among fewer, "missing" included, TRUE is a boolean; among more it may be a code
_LONG_DICTIONARY = 4096
_WHOLE_NUMBER = re.compile(r"^(-?[0-9]+)[.,]0+$")
_ENCODED_AS_THEY_ARE = (pa.string(), pa.large_string(), pa.int64(), pa.int32(), pa.float64())


class Coded:
    """Each row's index into `texts`, which are Arrow large strings. The empty one is "missing"."""

    def __init__(self, codes: np.ndarray, names: pa.Array | list[str]) -> None:
        self.codes = codes
        self.texts: pa.Array = named.large_strings(names) if isinstance(names, list) else names

    @property
    def names(self) -> list[str]:
        """For a column of few levels."""
        return list(self.texts.to_pylist())

    def missing(self) -> np.ndarray:
        return _are_empty(self.texts)[self.codes]

    def take(self, rows: np.ndarray | None) -> "Coded":
        """These rows, with only their own levels, in order of first appearance."""
        chosen = self.codes if rows is None else self.codes[rows]
        codes, old_codes = _renumber(np.array(chosen, np.int32), len(self.texts))
        return Coded(codes, named.taken(self.texts, old_codes))

    def padded(self, width: int) -> "Coded":
        """With the leading zeros that another tool has stripped from codes of this width."""
        is_stripped = pc.match_substring_regex(self.texts, r"^(0|[^\P{Nd}0]\p{Nd}*)$")
        return Coded(self.codes, pc.if_else(is_stripped, pc.utf8_lpad(self.texts, width, "0"), self.texts))

    def crossed(self, other: "Coded") -> "Coded":
        """The interaction: a level for each pair that occurs, which is missing if either part is."""
        count = len(other.texts)
        pairs, codes = np.unique(self.codes.astype(np.int64) * count + other.codes, return_inverse=True)
        left, right = named.taken(self.texts, pairs // count), named.taken(other.texts, pairs % count)
        return Coded(codes, _emptied(concatenated(left, JOINER, right), _are_empty(left) | _are_empty(right)))


def _are_empty(texts: pa.Array) -> np.ndarray:
    return np.diff(named.buffers(texts)[0]) == 0


def concatenated(*parts: pa.Array | str) -> pa.Array:
    """Large strings, joined row by row."""
    columns = [named.large_strings([part])[0] if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*columns)  # the last is the separator


def rewritten(
    texts: pa.Array, mask: np.ndarray, rewrite: Callable[[str], str], elsewhere: pa.Array | None = None
) -> pa.Array:
    """With the texts under the mask rewritten in Python. The others stay, or are taken from `elsewhere`."""
    elsewhere = texts if elsewhere is None else elsewhere
    if not len(places := np.flatnonzero(mask)):
        return elsewhere
    new = named.large_strings([rewrite(text) for text in named.taken(texts, places).to_pylist()])
    sources = np.arange(len(texts))
    sources[places] = len(texts) + np.arange(len(places))
    return named.taken(pa.concat_arrays([elsewhere, new]), sources)


def _emptied(texts: pa.Array, mask: np.ndarray) -> pa.Array:
    if not mask.any():
        return texts
    return named.taken(_with_empty(texts), np.where(mask, len(texts), np.arange(len(texts))))


def _with_empty(texts: pa.Array) -> pa.Array:
    return pa.concat_arrays([texts, named.large_strings([""])])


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


def level_names(texts: pa.Array, absent: frozenset[str], kept: frozenset[str] = frozenset()) -> pa.Array:
    """`level_name` of each text, and "" for a null, in bulk."""
    texts = pc.utf8_trim_whitespace(texts.cast(pa.large_string()))
    texts = _emptied(texts, spelling.flags(texts.is_null()))
    utf8 = named.buffers(texts)[1].tobytes()
    if b".0" in utf8 or b",0" in utf8:
        texts = pc.replace_substring_regex(texts, _WHOLE_NUMBER.pattern, r"\1")
    texts = rewritten(texts, spelling.among(texts, absent), lambda name: name if name in kept else "")
    return texts if utf8.isascii() else rewritten(texts, ~spelling.flags(pc.string_is_ascii(texts)), _composed)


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
    has_few = len(values) + 1 < FEW_LEVELS
    codes = cells.view(column.indices.cast(pa.int32()), np.int32, len(values))
    if len(values) > max(len(column), _LONG_DICTIONARY) and not column.type.ordered:  # that of a whole table
        used, codes = np.unique(codes, return_inverse=True)
        values = named.taken(values, used[used < len(values)])
    names = _with_empty(level_names(_as_texts(values), absent, kept))
    return Coded(codes, list(map(lower_if_boolean, names.to_pylist())) if has_few else names)


def _as_texts(values: pa.Array) -> pa.Array:
    if not pa.types.is_floating(values.type):
        return cells.as_text(values)
    floats = cells.view(values.cast(pa.float64()), np.float64, np.nan)
    if ((np.abs(floats) < 2**53) & (floats == np.floor(floats))).all():  # ids, in a column that has gaps
        return cells.as_text(values.cast(pa.float64()).cast(pa.int64()))
    return spelling.texts(map(_float_text, values.to_pylist()))


def _float_text(value: float | None) -> str:
    if value is None or math.isinf(value):
        return ""
    return str(int(value)) if value.is_integer() else str(value)


def _without_zeros(code: str) -> str:
    return code.lstrip("0") or "0"


def caseless(name: str) -> str:
    """A text that is equal for two names just when they are one level."""
    return casing.shared_form(name, casing.WORDS) or name


@dataclass
class Levels:
    """The slots of names that come one at a time, as in records. It keeps the rules of `ColumnLevels`."""

    slots: dict[str, int]  # by name; that of the empty name is for rows without a level
    hashed: int = -1  # the first shared slot, once there are any
    case: str = casing.WORDS  # the rule for names that differ only in letter case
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
        if name.isdecimal():
            return self._slots_by_code().get(_without_zeros(name), NO_SLOT)
        if self.case == casing.NEVER:
            return NO_SLOT
        others = [name.upper(), name.lower()]
        if name.capitalize() in self.slots:  # Aa shows that aa is no spelling of AA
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
