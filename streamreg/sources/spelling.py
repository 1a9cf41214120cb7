"""How people write numbers, booleans and "missing", and how a column shows which decimal mark it uses."""

import functools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# No level is spelt like these, in any letter case (but see NA in features/levels.py).
MISSING = frozenset(["", "na", "nan", "null", "n/a", "#n/a", "<na>", "\\n", "?", "-", ".", "***"])
# No number is spelt like these either.
NOT_NUMBERS = MISSING | {
    *("none", "nil", "missing", "n.a.", "nat", "-nan", "--", "–", "—", "..", "...", "…", "*", "**", "****"),
    *("#div/0!", "#value!", "#num!", "#null!", "#ref!", "#nv", "#n/d", "∞", "-∞"),
    *(sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")),
}
TRUE = frozenset(["true", "yes", "wahr", "vrai", "verdadero"])
FALSE = frozenset(["false", "no", "falsch", "faux", "falso"])
AMBIGUOUS = "?"

_SPACES = " \u00a0\u202f\u2009"


def _number(decimal: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{group}'’{_SPACES}]\d{{3}})+|[1-9]\d?([{group}]\d\d)+[{group}]\d{{3}}"
    return rf"^[+-]?(({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?%?$"


_PATTERNS = {".": _number(".", ","), ",": _number(",", ".")}


def flags(mask: pa.Array) -> np.ndarray:
    """An Arrow boolean array in NumPy, with null as false."""
    if not len(mask):
        return np.zeros(0, bool)
    valid, bits = (None if buffer is None else np.frombuffer(buffer, np.uint8) for buffer in mask.buffers())
    end = mask.offset + len(mask)
    assert bits is not None
    result = np.unpackbits(bits, count=end, bitorder="little")
    if mask.null_count and valid is not None:
        result &= np.unpackbits(valid, count=end, bitorder="little")
    return result[mask.offset :].view(bool)


def texts(words: Iterable[str]) -> pa.Array:
    """Strings in Arrow. `pa.array` would import pandas, which takes longer than a small fit."""
    encoded = [word.encode(errors="replace") for word in words]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(ends), pa.py_buffer(b"".join(encoded)))


@functools.lru_cache(32)
def _word_set(words: frozenset[str]) -> pa.Array:
    return texts(words)


def among(text: pa.Array, words: frozenset[str]) -> np.ndarray:
    """Which cells are one of these lower-case words, in any letter case."""
    return flags(pc.is_in(pc.utf8_lower(text), _word_set(words)))


def matching(text: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(text, pattern))


def bare(text: pa.Array) -> pa.Array:
    """Numbers without their padding, currency sign, or typographic and accountant's minus."""
    text = pc.utf8_trim(text, _SPACES + "\t\r\n\"'")
    if not matching(text, r"[^\d.,+\-eE]|\d-$").any():
        return text
    text = pc.replace_substring_regex(
        text, f"^([$€£¥₹][{_SPACES}]*-|-[{_SPACES}]*[$€£¥₹])$", "0"
    )  # an accountant's zero
    text = pc.replace_substring_regex(text, f"[{_SPACES}]*[$€£¥₹][{_SPACES}]*", "")
    text = pc.replace_substring_regex(text, f"[{_SPACES}]+%$", "%")
    return pc.replace_substring_regex(text, r"^\((\d[^()]*)\)$|^([\d.,]*\d)-$|^[−–]([\d.,].*)$", r"-\1\2\3")


def is_number(text: pa.Array, decimal: str) -> np.ndarray:
    return matching(text, _PATTERNS[decimal])


def ungrouped(text: pa.Array, decimal: str) -> pa.Array:
    """Cells that `is_number` accepts, in the plain spelling."""
    text = pc.replace_substring_regex(text, f"[{',' if decimal == '.' else '.'}'’%{_SPACES}]", "")
    return pc.replace_substring(text, ",", ".") if decimal == "," else text


def decimal_marks(columns: dict[str, pa.Array], delimiter: str | None) -> dict[str, str]:
    """Each column's decimal mark, or AMBIGUOUS. A column that shows none is left out."""
    marks: dict[str, str] = {}
    doubtful: dict[str, pa.Array] = {}
    for name, column in columns.items():
        text = bare(column)
        point, comma = is_number(text, "."), is_number(text, ",")
        if (point ^ comma).any():
            marks[name] = "." if (point & ~comma).sum() >= (comma & ~point).sum() else ","
        elif (point & matching(text, "[.,]")).any():  # only 1,234 or 1.234
            doubtful[name] = text
    seen = set(marks.values())
    european = delimiter not in (",", None) and "." not in seen and ("," in seen or delimiter == ";")
    for name, text in doubtful.items():
        has_comma = matching(text, r"\d,\d").any()
        # Decimals are either padded (719.000) or trimmed (1.4), so 719 beside 1.400 shows thousands.
        thousands = matching(text, r"[.,]\d\d0$").any() and matching(text, r"^[+-]?0*[1-9]\d*$").any()
        if not has_comma:
            marks[name] = "." if not european else "," if thousands else AMBIGUOUS
        elif european and "," in seen:
            marks[name] = ","
        else:
            marks[name] = "." if thousands and not matching(text, r"\d\.\d").any() else AMBIGUOUS
    return marks
