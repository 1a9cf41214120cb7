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
IDENTIFIER = "identifier"
NEARLY_ALL = 0.95  # of an identifier's values are distinct

JUDGED_LEVELS = 1000  # how many of a column's first levels it goes by
_ROWS_TO_TELL_DISTINCT = 8  # fewer may all differ by chance
_FEWEST_IN_A_SCALE = 20  # hours are a scale, and months are levels
_MANY_CODES = 100

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^(index|row|rownames?|unnamed: \d+)$)|[a-z]I[dD]$")
_INDEX_NAME = re.compile(r"__null_dask_index__|__index_level_\d+__")
# These four are matched without case, spaces or punctuation.
_NUMBERED = "(number|num|nbr|nr|no|idx|index)"
_ROW_NUMBER_NAME = re.compile(rf"row({_NUMBERED}|n)|unnamed\d+|index|level0")
_SERIAL_NAME = re.compile(r"(serial|record|observation|line|entry|case|sequence)(number|num|nbr|nr|no|idx)")
_MAYBE_COUNTER_NAME = re.compile(
    r"|no|nr|nº|num|number|idx|obs|observation|record|seq|serial"
    rf"|(serial|ser|sr|sl|s|record|rec|obs|observation|line|entry|case|seq|sequence)({_NUMBERED}|n)"
)
_CODE_NAME = re.compile(r"zip|postal|fips|geoid|^(plz|cep|zcta)|code\d*$")
_REGION = re.compile(
    r"(?i)\b(apac|apj|emea|latam|lac|mena|mea|anz|asean|dach|row|eu|eur|sa|uk|jp|oce|oceania|asia|europe|africa"
    r"|pacific|australia|middle east|(latin|south|central) america)\b"
)
_NORTH_AMERICA = re.compile(r"(?i)north(ern)?.?america|n\.? ?america|americas?|amer|nam|noram|usa?|united states")
_DIGITS = r"^\d+$"
_PADDED = r"^0\d+$"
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


def kind_of(name: str, column: pa.Array, untyped: bool, vocabulary: Vocabulary, may_be_codes: bool = True) -> str:
    """`untyped` text comes from a format without types, such as CSV, and so may be numbers."""
    arrow_type = column.type
    if pa.types.is_nested(arrow_type):
        return NESTED
    if not has_values(column[:64], vocabulary) and not has_values(
        column, vocabulary
    ):  # the first few usually settle it
        return CATEGORY if _has_names(column, vocabulary) else UNKNOWN
    if pa.types.is_boolean(arrow_type):
        return BOOLEAN
    if cells.is_numeric(arrow_type):
        return NUMBER
    if pa.types.is_temporal(arrow_type) or getattr(arrow_type, "extension_name", "") == "pandas.period":
        return TIME
    if not cells.is_text(arrow_type):
        return CATEGORY
    is_padded = untyped and may_be_codes and _spells_codes(column, vocabulary)
    if is_padded and not _is_quantity(name, column):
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


def _has_names(column: pa.Array, vocabulary: Vocabulary) -> bool:
    if column.null_count == len(column) or cells.is_numeric(column.type):
        return False
    return not vocabulary.names.isdisjoint(distinct_names(column))


def _spells_codes(column: pa.Array, vocabulary: Vocabulary) -> bool:
    """Whether digits have leading zeros, as postcodes do. A sign or a fraction shows padded quantities instead."""
    text = pc.utf8_trim_whitespace(cells.as_text(column))
    is_padded = spelling.matching(text, _PADDED)
    if not is_padded.any():
        return False
    width = pc.min(pc.utf8_length(cells.select(text, is_padded))).as_py()
    text = present(column, vocabulary)
    others = spelling.undecorated(cells.select(text, ~spelling.matching(text, _DIGITS)))
    if (spelling.is_number(others, ".") | spelling.is_number(others, ",")).any():
        return False
    unpadded = spelling.matching(text, _shorter_than(width)).sum()
    return bool(4 * is_padded.sum() >= unpadded)  # a stray 05 among many a 5 is a slip


def _is_quantity(name: str, column: pa.Array) -> bool:
    """Whether padded digits fill a scale, as hours do, or hardly repeat, as readings do."""
    if _has_id_name(name) or _CODE_NAME.search(_bare(name)):
        return False
    text = pc.utf8_trim_whitespace(cells.as_text(column))
    digits = cells.select(text, spelling.matching(text, _DIGITS))
    distinct = len(digits.unique())
    if len(digits) >= _ROWS_TO_TELL_DISTINCT and distinct >= NEARLY_ALL * len(digits):
        return True
    if distinct >= _MANY_CODES and 2 * distinct > len(digits):
        return True
    values = np.unique(digits.cast(pa.float64()).to_numpy())
    if len(values) < _FEWEST_IN_A_SCALE or not np.isfinite(values[-1]):
        return False
    steps = np.diff(values)
    return bool(steps.mean() <= 2 * steps.min())


def _shorter_than(width: int) -> str:
    return rf"^\d{{1,{min(width - 1, 1000)}}}$"


def has_leading_zeros(column: pa.Array) -> bool:
    return bool(spelling.matching(pc.utf8_trim_whitespace(cells.as_text(column)), _PADDED).any())


def code_width(column: pa.Array) -> int | None:
    """How many digits its codes are padded to, if all of them are padded alike."""
    text = pc.utf8_trim_whitespace(cells.as_text(column))
    widths = pc.utf8_length(cells.select(text, spelling.matching(text, _PADDED))).unique().to_pylist()
    if len(widths) != 1 or spelling.matching(text, _shorter_than(widths[0])).any():
        return None
    return int(widths[0])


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
    if _INDEX_NAME.fullmatch(name):
        return IDENTIFIER
    if kind in (BOOLEAN, UNKNOWN):
        return None
    if kind == NUMBER and _counts_rows(name, column, vocabulary):
        return IDENTIFIER
    # A column that is mostly empty identifies nothing, whatever its name.
    named_as_id = _has_id_name(name) and 2 * len(present(column, vocabulary)) >= len(column)
    if kind == NUMBER and not named_as_id:
        return None
    text = present(column, vocabulary)
    distinct = len(text.unique())
    nearly_all_distinct = distinct >= NEARLY_ALL * len(text)
    if kind == NUMBER:
        return IDENTIFIER if nearly_all_distinct and spelling.matching(text, _WHOLE_NUMBER).all() else None
    if not len(text):
        return None
    is_prose = spelling.matching(text, _SENTENCE).mean() > 0.5
    if is_prose and (nearly_all_distinct or distinct > max(len(text) / 2, 8)):
        return "free text"
    if not nearly_all_distinct:
        return None
    if named_as_id or len(text) >= _ROWS_TO_TELL_DISTINCT or spelling.matching(text, _UUID).all():
        return IDENTIFIER
    return None


def _has_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name) or _SERIAL_NAME.fullmatch(_bare(name))) or is_row_number(name)


def is_vague(name: str) -> bool:
    """Whether the name suits a row counter and a measurement alike, as `number` and `Sn` do."""
    return bool(_MAYBE_COUNTER_NAME.fullmatch(_bare(name))) and not _has_id_name(name)


def is_row_number(name: str) -> bool:
    """Whether the name itself says that its values tell only rows apart, even if they come round again."""
    return bool(_INDEX_NAME.fullmatch(name) or _ROW_NUMBER_NAME.fullmatch(_bare(name)))


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _counts_rows(name: str, column: pa.Array, vocabulary: Vocabulary) -> bool:
    """Under the name of a row number, a count may start again in each file. Under a vaguer one it may not."""
    if not is_row_number(name) and not _MAYBE_COUNTER_NAME.fullmatch(_bare(name)):
        return False
    values, _ = cells.numbers(column, None, vocabulary)
    if len(values) < 3:
        return False
    if is_row_number(name):
        return bool((np.diff(values) == 1).mean() >= 0.75)
    return bool((np.diff(np.sort(values)) == 1).mean() >= 0.9)


def distinct_names(column: pa.Array) -> set[str]:
    """A column's first levels, trimmed."""
    texts = cells.as_text(cells.plain(column)).unique()[:JUDGED_LEVELS].to_pylist()
    return {text.strip() for text in texts if text}


def meaningful(column: pa.Array) -> list[str]:
    """Spellings of missing that are levels here: NA among regions or two-letter codes, and - beside +."""
    return meaningful_among(distinct_names(column))


def meaningful_among(names: Collection[str]) -> list[str]:
    """`meaningful`, for a column with these distinct, trimmed values."""
    words = []
    others = [name for name in names if name.lower() not in spelling.MISSING]
    if _are_region_codes(others) or _are_other_regions(others):
        words.append("na")
    if "+" in names:
        words.append("-")
    return words


def _are_other_regions(names: list[str]) -> bool:
    """Whether these are parts of the world, among which North America has no other name."""
    if not names or any(map(_NORTH_AMERICA.fullmatch, names)):
        return False
    regions = sum(_REGION.search(name) is not None for name in names)
    return 2 * regions >= len(names)


def _are_region_codes(names: list[str]) -> bool:
    """Whether NA beside these would be Namibia or North America."""
    if not names or not all(name.isupper() and len(name) <= 5 for name in names):
        return False
    two_letters = sum(len(name) == 2 and name.isalpha() for name in names)
    return 2 * two_letters >= len(names) or "APAC" in names
