"""What a column is, judged by its first values."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.features import cells
from streamreg.features.vocabulary import Vocabulary
from streamreg.sources import spelling

NUMBER = "number"
BOOLEAN = "boolean"
CATEGORY = "category"
TIME = "time"
UNKNOWN = "unknown"
NESTED = "nested"

MAY_BE_LEVELS = ("na", "-")  # the spellings of missing that `meaningful` can return
JUDGED_LEVELS = 1000  # how many of a column's first levels it goes by

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^(index|row|rownames?|unnamed: \d+)$)|[a-z]I[dD]$")
_UUID = r"(?i)^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$"
_WHOLE_NUMBER = r"^\d+(\.0)?$"
_SENTENCE = r"(\S+\s+){5}"  # six words or more


def present(column: pa.Array, vocabulary: Vocabulary) -> pa.Array:
    """The cells that hold something, as trimmed text."""
    text = pc.utf8_trim_whitespace(cells.as_text(cells.plain(column)))
    return cells.select(text, ~cells.blank(text, vocabulary))


def has_values(column: pa.Array, vocabulary: Vocabulary) -> bool:
    if column.null_count == len(column):
        return False
    if cells.is_numeric(column.type):
        return bool(np.isfinite(cells.numbers(column, None, vocabulary)[0]).any())
    return len(present(column, vocabulary)) > 0


def kind_of(column: pa.Array, untyped: bool, vocabulary: Vocabulary) -> str:
    """`untyped` text comes from a format without types, such as CSV, and so may be numbers."""
    arrow_type = column.type
    if pa.types.is_nested(arrow_type):
        return NESTED
    if not has_values(column[:64], vocabulary) and not has_values(
        column, vocabulary
    ):  # the first few usually settle it
        return UNKNOWN
    if pa.types.is_boolean(arrow_type):
        return BOOLEAN
    if cells.is_numeric(arrow_type):
        return NUMBER
    if pa.types.is_temporal(arrow_type) or getattr(arrow_type, "extension_name", "") == "pandas.period":
        return TIME
    if not cells.is_text(arrow_type):
        return CATEGORY
    if untyped and cells.plain_numbers(column) is not None:
        return NUMBER
    text = present(column, vocabulary)
    if _spells_booleans(column, text, vocabulary):
        return BOOLEAN
    if untyped and _spells_numbers(text):
        return NUMBER
    is_time = spelling.matching(text, cells.DATE) | spelling.matching(text, cells.CLOCK)
    return TIME if is_time.mean() >= 0.9 else CATEGORY


def _spells_booleans(column: pa.Array, text: pa.Array, vocabulary: Vocabulary) -> bool:
    """`text` is the column's `present` cells."""
    first_distinct = pc.utf8_trim_whitespace(cells.as_text(column).unique()[:32].drop_null())
    words = {word.lower() for word in first_distinct.to_pylist()} - vocabulary.missing_levels - vocabulary.na
    if words in ({"t", "f"}, {"y", "n"}):
        return True
    boolean_words = words & (spelling.TRUE | spelling.FALSE)
    if not boolean_words:
        return False
    if words in ({"yes"}, {"no"}) and len(text) >= 1000:  # a sorted column's first level, perhaps Norway
        return False
    if words - boolean_words <= {"0", "1", "t", "f", "y", "n"}:
        return True
    # "Maybe" beside yes and no is a level. Beside true and false, a rare word is an error to report.
    return bool(spelling.among(text, frozenset(["true", "false"])).mean() >= 0.98)


def _spells_numbers(text: pa.Array) -> bool:
    """Stray words among numbers are errors to report. Words that recur among a few codes (1, 2, 3+) are levels."""
    sample = spelling.undecorated(text[:1000])
    is_number = spelling.is_number(sample, ".") | spelling.is_number(sample, ",")
    mostly_numbers = bool(is_number.mean() >= 0.5)
    numbers, words = cells.select(sample, is_number), cells.select(sample, ~is_number)
    if len(numbers.unique()) > 20:  # too many for codes
        return mostly_numbers or len(words.unique()) <= 3
    words_recur = len(words) >= max(5, len(sample) / 20)
    return mostly_numbers and not words_recur


def unfit(name: str, column: pa.Array, kind: str, vocabulary: Vocabulary) -> str | None:
    """Why a column that was not asked for cannot serve as a feature."""
    if kind == TIME:
        return "date or time"
    if kind == NESTED:
        return "not a plain value"
    if kind in (BOOLEAN, UNKNOWN):
        return None
    # A column that is mostly empty identifies nothing, whatever its name.
    named_as_id = bool(_ID_NAME.search(name)) and 2 * len(present(column, vocabulary)) >= len(column)
    if kind == NUMBER and not named_as_id:
        return None
    text = present(column, vocabulary)
    distinct = len(text.unique())
    nearly_all_distinct = distinct >= 0.95 * len(text)
    if kind == NUMBER:
        return "identifier" if nearly_all_distinct and spelling.matching(text, _WHOLE_NUMBER).all() else None
    if not len(text):
        return None
    is_prose = spelling.matching(text, _SENTENCE).mean() > 0.5
    if is_prose and (nearly_all_distinct or distinct > max(len(text) / 2, 8)):
        return "free text"
    if not nearly_all_distinct:
        return None
    if named_as_id or len(text) >= 8 or spelling.matching(text, _UUID).all():  # a few rows may differ by chance
        return "identifier"
    return None


def meaningful(column: pa.Array) -> list[str]:
    """Spellings of missing that are levels here: NA among two-letter codes, and - beside +."""
    texts = cells.as_text(cells.plain(column)).unique()[:JUDGED_LEVELS].to_pylist()
    return meaningful_among({text.strip() for text in texts if text})


def meaningful_among(names: Collection[str]) -> list[str]:
    """`meaningful`, for a column with these distinct, trimmed values."""
    words = []
    if _are_region_codes([name for name in names if name.lower() not in spelling.MISSING]):
        words.append("na")
    if "+" in names:
        words.append("-")
    return words


def _are_region_codes(names: list[str]) -> bool:
    """Whether NA beside these would be Namibia or North America."""
    if not names or not all(name.isupper() and len(name) <= 5 for name in names):
        return False
    two_letters = sum(len(name) == 2 and name.isalpha() for name in names)
    return 2 * two_letters >= len(names) or "APAC" in names
