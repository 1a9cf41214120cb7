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
_SAME_SIZE = 10  # the most that numbers of one size differ by, as a factor

_SPACES = " \u00a0\u202f\u2009"
CURRENCY = "[$€£¥₹]"


def _number_pattern(decimal: str, thousands: str) -> str:
    in_threes = rf"[1-9]\d{{0,2}}([{thousands}'’{_SPACES}]\d{{3}})+"  # 1,234,567
    indian = rf"[1-9]\d?([{thousands}]\d\d)+[{thousands}]\d{{3}}"  # 12,34,567
    mantissa = rf"({in_threes}|{indian}|\d+)([{decimal}]\d*)?|[{decimal}]\d+"
    return rf"^[+-]?({mantissa})([eE][+-]?\d+)?%?$"


_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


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


def undecorated(text: pa.Array) -> pa.Array:
    """Numbers without their padding, currency sign, or typographic and accountant's minus."""
    text = pc.utf8_trim(text, _SPACES + "\t\r\n\"'")
    if not matching(text, r"[^\d.,+\-eE]|\d-$").any():
        return text
    gap = f"[{_SPACES}]*"
    accountants_zero = f"^({CURRENCY}{gap}-|-{gap}{CURRENCY})$"
    text = pc.replace_substring_regex(text, accountants_zero, "0")
    text = pc.replace_substring_regex(text, f"{gap}{CURRENCY}{gap}", "")
    text = pc.replace_substring_regex(text, rf"^([-+−–])[{_SPACES}]+([.,]?\d)", r"\1\2")
    text = pc.replace_substring_regex(text, f"[{_SPACES}]+%$", "%")
    in_brackets = r"^\((\d[^()]*)\)$"
    trailing_minus = r"^([\d.,]*\d)-$"
    typographic_minus = r"^[−–]([\d.,].*)$"
    return pc.replace_substring_regex(text, f"{in_brackets}|{trailing_minus}|{typographic_minus}", r"-\1\2\3")


def currencies(text: pa.Array) -> list[str]:
    """The currency signs of these cells, in the order in which they appear."""
    found = pc.extract_regex(text, f"(?P<sign>{CURRENCY})").drop_null()
    return list(found.field("sign").unique().to_pylist())


def other_currencies(text: pa.Array, first: str | None = None) -> tuple[str, np.ndarray]:
    """A column's first currency sign, unless that is known, and which cells have another."""
    signs = currencies(text)
    first = first or "".join(signs[:1])
    others = "".join(sign for sign in signs if sign != first)
    return first, matching(text, f"[{others}]") if others else np.zeros(len(text), bool)


def is_number(text: pa.Array, decimal: str) -> np.ndarray:
    return matching(text, _PATTERNS[decimal])


def ungrouped(text: pa.Array, decimal: str) -> pa.Array:
    """Cells that `is_number` accepts, in the plain spelling."""
    thousands = "," if decimal == "." else "."
    text = pc.replace_substring_regex(text, f"[{thousands}'’%{_SPACES}]", "")
    return pc.replace_substring(text, ",", ".") if decimal == "," else text


def shown_mark(text: pa.Array) -> str | None:
    """The decimal mark, if some of these `undecorated` cells can be read in only one way."""
    with_point = is_number(text, ".")
    with_comma = is_number(text, ",")
    only_point = (with_point & ~with_comma).sum()
    only_comma = (with_comma & ~with_point).sum()
    if not only_point and not only_comma:
        return None
    return "." if only_point >= only_comma else ","


def decimal_marks(columns: dict[str, pa.Array], delimiter: str | None) -> dict[str, str]:
    """Each column's decimal mark, or AMBIGUOUS. A column that shows none is left out."""
    marks: dict[str, str] = {}
    doubtful: dict[str, pa.Array] = {}
    for name, column in columns.items():
        text = undecorated(column)
        if mark := shown_mark(text):
            marks[name] = mark
        elif (is_number(text, ".") & matching(text, "[.,]")).any():  # only 1,234 or 1.234
            doubtful[name] = text
    shown_marks = set(marks.values())
    for name, text in doubtful.items():
        marks[name] = _mark_from_context(text, shown_marks, delimiter)
    return marks


def _points_may_group(text: pa.Array) -> bool:
    """Whether whole numbers stand beside the likes of 1.200 as they would if those were thousands."""
    if matching(text, r"^[+-]?[1-9]\d{3,}$").any():  # a thousand without a mark
        return False
    is_padded = matching(text, r"\.\d\d0$").any()  # and then 95 would be 95.000
    if is_padded and matching(text, r"^[+-]?[1-9]\d\d?$").any():
        return True
    hundreds = _sizes(text, r"^[+-]?[1-9]\d\d$")
    pointed = _sizes(text, r"^[+-]?\d+\.\d{3}$")
    if not hundreds:
        return False
    if pointed and max(hundreds) < _SAME_SIZE * min(pointed):  # as thousands, they would be a hundredfold apart
        return False
    has_fractional_hundreds = matching(text, r"\d{3}\.").any()
    return len(hundreds) > 1 or not has_fractional_hundreds


def _sizes(text: pa.Array, pattern: str) -> list[float]:
    cells = text.filter(pc.match_substring_regex(text, pattern))
    return [abs(float(cell)) for cell in cells.to_pylist()]


def _mark_from_context(text: pa.Array, shown_marks: set[str], delimiter: str | None) -> str:
    """For a column whose every cell reads both ways. `shown_marks` are those of the other columns."""
    commas_are_possible = delimiter not in (",", None) and "." not in shown_marks
    commas_are_shown = commas_are_possible and "," in shown_marks
    commas_are_likely = commas_are_shown or (commas_are_possible and delimiter == ";")
    # Decimals are either padded (719.000) or trimmed (1.4), so 719 beside 1.400 shows thousands.
    shows_thousands = matching(text, r"[.,]\d\d0$").any() and matching(text, r"^[+-]?0*[1-9]\d*$").any()
    if not matching(text, r"\d,\d").any():  # only points
        if not commas_are_likely:
            return AMBIGUOUS if _points_may_group(text) else "."
        return "," if shows_thousands else AMBIGUOUS
    if commas_are_shown:
        return ","
    has_point = matching(text, r"\d\.\d").any()
    return "." if shows_thousands and not has_point else AMBIGUOUS
