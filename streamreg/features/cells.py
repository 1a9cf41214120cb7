"""One Arrow column as float64: numbers, booleans or times. Missing is NaN; what cannot be read is flagged."""

import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.sources import spelling

Cells = tuple[np.ndarray, np.ndarray | None]  # the values, and which are unreadable if any may be

FLOAT = pa.float64()
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    rf"(?i)^([a-z]{{3,9}},? )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    rf"|\d\d?(st|nd|rd|th)?[-. ]+{_MONTH}[-., ]+\d{{2,4}}|{_MONTH}\.? \d\d?(st|nd|rd|th)?,? \d{{4}})([T ,].*)?$"
)
CLOCK = r"(?i)^\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?$"
_TRUE, _FALSE = spelling.TRUE | {"t", "y", "1", "1.0"}, spelling.FALSE | {"f", "n", "0", "0.0"}


def is_text(kind: pa.DataType) -> bool:
    types = pa.types
    tests = (
        types.is_string,
        types.is_large_string,
        types.is_string_view,
        types.is_binary,
        types.is_large_binary,
    )
    return any(test(kind) for test in tests)


def is_numeric(kind: pa.DataType) -> bool:
    types = pa.types
    return any(
        test(kind)
        for test in (types.is_floating, types.is_integer, types.is_decimal, types.is_boolean, types.is_duration)
    )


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
        return _floats(column.cast(pa.int64())) / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
    if pa.types.is_decimal(column.type):  # the direct cast does not round correctly
        column = column.cast(pa.string())
    return view(column if column.type == FLOAT else column.cast(FLOAT, safe=False), np.float64, np.nan)


@functools.lru_cache(32)
def _sentinels(na: frozenset[str]) -> list[float]:
    return [float(word.replace(",", ".")) for word in na if re.fullmatch(r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?", word)]


def blank(text: pa.Array, na: frozenset[str]) -> np.ndarray:
    return spelling.among(text, spelling.NOT_NUMBERS | na) | spelling.flags(text.is_null())


def numbers(column: pa.Array, decimal: str | None, na: frozenset[str]) -> Cells:
    bad = None
    if is_numeric((column := plain(column)).type):
        values = _floats(column)
    else:
        values, bad = _parse(as_text(column), decimal, na)
    for sentinel in _sentinels(na) if na else ():
        values = np.where(values == sentinel, np.nan, values)
    return values, bad


def plain_numbers(text: pa.Array) -> np.ndarray | None:
    """The values, if every cell is a number in the plain spelling."""
    try:
        text[:16].cast(FLOAT)  # a failing cast is slow, in proportion to the cells that fail
        return _floats(text)
    except pa.ArrowInvalid:
        return None


def _parse(text: pa.Array, decimal: str | None, na: frozenset[str]) -> Cells:
    if decimal in (".", None) and (values := plain_numbers(text)) is not None:
        return values, None
    absent = blank(pc.utf8_trim_whitespace(text), na)
    text = spelling.undecorated(text)
    decimal = decimal or spelling.decimal_marks({"": text}, None).get("", ".")
    doubtful = spelling.matching(text, "[.,]") if decimal == spelling.AMBIGUOUS else np.False_
    decimal = "." if decimal == spelling.AMBIGUOUS else decimal
    absent |= blank(text, na)
    good = spelling.is_number(text, decimal) & ~absent & ~doubtful
    values = np.full(len(text), np.nan)
    values[good] = _floats(spelling.ungrouped(select(text, good), decimal))
    values[spelling.flags(pc.ends_with(text, "%"))] /= 100
    return values, ~(good | absent)


def select(column: pa.Array, rows: np.ndarray) -> pa.Array:
    bits = pa.py_buffer(np.packbits(rows, bitorder="little"))
    column = column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column
    return column.filter(pa.Array.from_buffers(pa.bool_(), len(rows), [None, bits]))


def booleans(column: pa.Array, na: frozenset[str]) -> Cells:
    if is_numeric((column := plain(column)).type):
        return _floats(column), None
    coded = as_text(column).dictionary_encode()
    words, codes = pc.utf8_trim_whitespace(coded.dictionary), view(coded.indices, np.int32, -1)
    true, false = spelling.among(words, _TRUE), spelling.among(words, _FALSE)
    values = np.append(np.where(true, 1.0, np.where(false, 0.0, np.nan)), np.nan)
    return values[codes], np.append(~(true | false | blank(words, na)), False)[codes]


def times(column: pa.Array, na: frozenset[str]) -> Cells:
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
            return times(text.cast(kind), na)
        except pa.ArrowInvalid:
            pass
    import pandas as pd

    values, series = np.full(len(text), np.nan), text.to_pandas()
    # 01/02/2024 could have its day or its month first, so it is not read. With dots, the day comes first.
    dated = spelling.matching(text, DATE) & ~spelling.matching(text, r"^\d\d?[-/]\d\d?[-/]")
    dotted = spelling.matching(text, r"^\d\d?\.")
    for rows, day_first in (dated & dotted, True), (dated & ~dotted, False):
        parsed = pd.to_datetime(series[rows], format="mixed", dayfirst=day_first, utc=True, errors="coerce")
        values[rows] = (parsed - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return values, np.isnan(values) & ~blank(text, na)
