"""Times as the clock on the wall shows them, and their parts.

A clock reading is the seconds since 1970 at which a clock in UTC shows the same date and time.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.features import cells
from streamreg.features.vocabulary import Vocabulary

HOUR = 3600
DAY = 86_400
FIRST_WEEKDAY = 3  # 1970 began on a Thursday
LARGEST = 1e15  # seconds; further from 1970, a number is no time
_TIME_OF_DAY = r"[T ]\d\d?(?::?\d\d){0,2}(?:[.,]\d+)?(?: ?[ap]m)?"
_WITH_OFFSET = rf"(?i)({_TIME_OF_DAY}) ?(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?(?: ?\(.*\))?$"


def clock(column: pa.Array | None, seconds: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """The readings of a column in its own zone, or at each cell's own offset. `seconds` are its instants."""
    if column is None:
        return seconds
    column = cells.plain(column)
    if pa.types.is_timestamp(column.type) and column.type.tz:
        local = pc.local_timestamp(column)
    elif cells.is_text(column.type):
        text = pc.utf8_trim_whitespace(cells.as_text(column))
        local = pc.replace_substring_regex(text, _WITH_OFFSET, r"\1")
        if local.equals(text):
            return seconds
    else:
        return seconds
    readings, _ = cells.times(local, vocabulary)
    return np.where(np.isfinite(seconds), readings, np.nan)


def _dates(seconds: np.ndarray) -> np.ndarray:
    return (seconds // DAY).astype("datetime64[D]")


_PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "hour": lambda seconds: seconds // HOUR % 24,
    "weekday": lambda seconds: (seconds // DAY + FIRST_WEEKDAY) % 7,
    "month": lambda seconds: _dates(seconds).astype("datetime64[M]").astype(np.int64) % 12 + 1,
    "dayofyear": lambda seconds: (_dates(seconds) - _dates(seconds).astype("datetime64[Y]")).astype(np.int64) + 1,
}
FUNCTIONS = tuple(_PARTS)


def part(function: str, readings: np.ndarray) -> np.ndarray:
    is_time = np.abs(readings) <= LARGEST
    seconds = np.floor(np.where(is_time, readings, 0)).astype(np.int64)
    return np.where(is_time, _PARTS[function](seconds), np.nan)
