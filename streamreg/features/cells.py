"""One Arrow column as float64: numbers, booleans or times. Missing is NaN; what cannot be read is flagged."""

import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.features.vocabulary import Vocabulary
from streamreg.sources import spelling

Cells = tuple[np.ndarray, np.ndarray | None]  # the values, and which are unreadable if any may be

FLOAT = pa.float64()
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    rf"(?i)^([a-z]{{3,9}},? )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    rf"|\d\d?(st|nd|rd|th)?[-. ]+{_MONTH}[-., ]+\d{{2,4}}|{_MONTH}\.? \d\d?(st|nd|rd|th)?,? \d{{4}})([T ,].*)?$"
)
CLOCK = r"(?i)^\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?$"
_UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_TEXT_TESTS = (
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_string_view,
    pa.types.is_binary,
    pa.types.is_large_binary,
)
_NUMERIC_TESTS = (
    pa.types.is_floating,
    pa.types.is_integer,
    pa.types.is_decimal,
    pa.types.is_boolean,
    pa.types.is_duration,
)


def is_text(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _TEXT_TESTS)


def is_numeric(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _NUMERIC_TESTS)


def plain(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def as_text(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string())
    except pa.ArrowException:  # lists and the like
        return spelling.texts("" if value is None else str(value) for value in column.to_pylist())


def view(column: pa.Array, dtype: type, fill: float) -> np.ndarray:
    """A primitive column's own memory, or a copy with `fill` for its nulls."""
    rows, nulls = len(column), column.null_count
    if nulls == rows:
        return np.full(rows, fill, dtype)
    values: np.ndarray = np.ndarray(rows, dtype, column.buffers()[1], column.offset * column.type.byte_width)
    return np.where(spelling.flags(column.is_null()), fill, values) if nulls else values


def _floats(column: pa.Array) -> np.ndarray:
    if pa.types.is_duration(column.type):  # in seconds, as times are
        return _floats(column.cast(pa.int64())) / _UNITS_PER_SECOND[column.type.unit]
    if pa.types.is_decimal(column.type):  # the direct cast does not round correctly
        column = column.cast(pa.string())
    if column.type != FLOAT:
        column = column.cast(FLOAT, safe=False)
    return view(column, np.float64, np.nan)


@functools.lru_cache(32)
def sentinels(na: frozenset[str]) -> list[float]:
    """The words for missing that are numbers, such as -999."""
    return [float(word.replace(",", ".")) for word in na if re.fullmatch(r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?", word)]


def blank(text: pa.Array, vocabulary: Vocabulary) -> np.ndarray:
    """Which cells are null, or spell a missing number."""
    return spelling.among(text, vocabulary.missing_numbers | vocabulary.na) | spelling.flags(text.is_null())


def numbers(column: pa.Array, decimal: str | None, vocabulary: Vocabulary, currency: str | None = None) -> Cells:
    """`decimal` is the decimal mark, if the source knows it, and `currency` the sign that earlier rows had."""
    column = plain(column)
    if is_numeric(column.type):
        values, unreadable = _floats(column), None
    else:
        values, unreadable = _parse(as_text(column), decimal, vocabulary, currency)
    for sentinel in sentinels(vocabulary.na):
        values = np.where(values == sentinel, np.nan, values)
    return values, unreadable


def first_currency(column: pa.Array) -> str | None:
    if not is_text(column.type) or plain_numbers(column) is not None:
        return None
    return next(iter(spelling.currencies(as_text(column))), None)


def plain_numbers(text: pa.Array) -> np.ndarray | None:
    """The values, if every cell is a number in the plain spelling."""
    try:
        text[:16].cast(FLOAT)  # a failing cast is slow, in proportion to the cells that fail
        return _floats(text)
    except pa.ArrowInvalid:
        return None


def _parse(text: pa.Array, decimal: str | None, vocabulary: Vocabulary, currency: str | None) -> Cells:
    if decimal in (".", None) and (values := plain_numbers(text)) is not None:
        return values, None
    missing = blank(pc.utf8_trim_whitespace(text), vocabulary)
    _, in_other_currency = spelling.other_currencies(text, currency)
    text = spelling.undecorated(text)
    missing |= blank(text, vocabulary)  # such as "$ NA"
    if not decimal:
        decimal = spelling.decimal_marks({"": text}, None).get("", ".")
    readable = ~missing & ~in_other_currency
    if decimal == spelling.AMBIGUOUS:  # then only numbers without a mark are certain
        readable &= ~spelling.matching(text, "[.,]")
        decimal = "."
    readable &= spelling.is_number(text, decimal)
    values = np.full(len(text), np.nan)
    values[readable] = _floats(spelling.ungrouped(select(text, readable), decimal))
    values[spelling.flags(pc.ends_with(text, "%"))] /= 100
    return values, ~(readable | missing)


def select(column: pa.Array, rows: np.ndarray) -> pa.Array:
    """The cells where `rows` is true. The mask is made from its bits, since `pa.array` would import pandas."""
    bits = pa.py_buffer(np.packbits(rows, bitorder="little"))
    mask = pa.Array.from_buffers(pa.bool_(), len(rows), [None, bits])
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    return column.filter(mask)


def booleans(column: pa.Array, vocabulary: Vocabulary) -> Cells:
    column = plain(column)
    if is_numeric(column.type):
        return _floats(column), None
    encoded = as_text(column).dictionary_encode()
    words = pc.utf8_trim_whitespace(encoded.dictionary)
    is_true, is_false = spelling.among(words, vocabulary.true), spelling.among(words, vocabulary.false)
    values = np.full(len(words), np.nan)
    values[is_true] = 1.0
    values[is_false] = 0.0
    unreadable = ~(is_true | is_false | blank(words, vocabulary))
    codes = view(encoded.indices, np.int32, -1)  # a null picks the entry that is appended below
    return np.append(values, np.nan)[codes], np.append(unreadable, False)[codes]


def times(column: pa.Array, vocabulary: Vocabulary) -> Cells:
    """Seconds since 1970. A time without a zone counts as UTC, and a number is taken as it is."""
    column = plain(column)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        micro = column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False)
        return _floats(micro.cast(pa.int64())) / 1e6, None
    if is_numeric(column.type):
        return _floats(column), None
    text = pc.utf8_trim_whitespace(as_text(column))
    for kind in pa.timestamp("ns", "UTC"), pa.timestamp("ns"), FLOAT:
        try:
            return times(text.cast(kind), vocabulary)
        except pa.ArrowInvalid:
            pass
    values = _written_dates(text)
    return values, np.isnan(values) & ~blank(text, vocabulary)


def _written_dates(text: pa.Array) -> np.ndarray:
    """Seconds since 1970 of dates in other forms than ISO 8601, or NaN."""
    import pandas as pd

    values = np.full(len(text), np.nan)
    series = text.to_pandas()
    # 01/02/2024 could have its day or its month first, so it is not read. With dots, the day comes first.
    dated = spelling.matching(text, DATE) & ~spelling.matching(text, r"^\d\d?[-/]\d\d?[-/]")
    dotted = spelling.matching(text, r"^\d\d?\.")
    for rows, day_first in (dated & dotted, True), (dated & ~dotted, False):
        parsed = pd.to_datetime(series[rows], format="mixed", dayfirst=day_first, utc=True, errors="coerce")
        values[rows] = (parsed - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return values
