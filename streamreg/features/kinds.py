"""What a column is, judged by its first values."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.features import cells
from streamreg.sources import spelling

NUMBER, BOOLEAN, CATEGORY, TIME, UNKNOWN, NESTED = (
    "number",
    "boolean",
    "category",
    "time",
    "unknown",
    "nested",
)
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^(index|row|rownames?|unnamed: \d+)$)|[a-z]I[dD]$")
_UUID = r"(?i)^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$"


def present(column: pa.Array, na: frozenset[str]) -> pa.Array:
    """The cells that hold something, as trimmed text."""
    text = pc.utf8_trim_whitespace(cells.as_text(cells.plain(column)))
    return cells.select(text, ~cells.blank(text, na))


def has_values(column: pa.Array, na: frozenset[str]) -> bool:
    if column.null_count == len(column):
        return False
    if cells.is_numeric(column.type):
        return bool(np.isfinite(cells.numbers(column, None, na)[0]).any())
    return len(present(column, na)) > 0


def kind_of(column: pa.Array, untyped: bool, na: frozenset[str]) -> str:
    kind = column.type
    if pa.types.is_nested(kind):
        return NESTED
    if not has_values(column[:64], na) and not has_values(column, na):
        return UNKNOWN
    if cells.is_numeric(kind):
        return BOOLEAN if pa.types.is_boolean(kind) else NUMBER
    if pa.types.is_temporal(kind) or getattr(kind, "extension_name", "") == "pandas.period":
        return TIME
    if not cells.is_text(kind):
        return CATEGORY
    if untyped and cells.plain_numbers(column) is not None:
        return NUMBER
    text = present(column, na)
    everything = pc.utf8_trim_whitespace(cells.as_text(column).unique()[:32].drop_null())
    words = {word.lower() for word in everything.to_pylist()} - spelling.MISSING - na
    spelt = words & (spelling.TRUE | spelling.FALSE)
    only_one = words in ({"yes"}, {"no"}) and len(text) >= 1000  # a sorted column's first level, perhaps Norway
    if words in ({"t", "f"}, {"y", "n"}) or (
        spelt and words - spelt <= {"0", "1", "t", "f", "y", "n"} and not only_one
    ):
        return BOOLEAN
    # "Maybe" beside yes and no is a level. Beside true and false, a rare word is an error to report.
    if spelt and spelling.among(text, frozenset(["true", "false"])).mean() >= 0.98:
        return BOOLEAN
    if untyped:
        bare = spelling.undecorated(text[:1000])
        numeric = spelling.is_number(bare, ".") | spelling.is_number(bare, ",")
        # Stray words among numbers are errors to report. Words that recur among a few codes (1, 2, 3+) are levels.
        strays, distinct = (~numeric).sum(), len(cells.select(bare, numeric).unique())
        codes = distinct <= 20 and strays >= max(5, len(bare) / 20)
        few_words = distinct > 20 and len(cells.select(bare, ~numeric).unique()) <= 3
        if (numeric.mean() >= 0.5 and not codes) or few_words:
            return NUMBER
    dated = spelling.matching(text, cells.DATE) | spelling.matching(text, cells.CLOCK)
    return TIME if dated.mean() >= 0.9 else CATEGORY


def unfit(name: str, column: pa.Array, kind: str, na: frozenset[str]) -> str | None:
    """Why a column that was not asked for cannot serve as a feature."""
    if kind in (TIME, NESTED):
        return "date or time" if kind == TIME else "not a plain value"
    named = bool(_ID_NAME.search(name)) and 2 * len(present(column, na)) >= len(column)
    if kind in (BOOLEAN, UNKNOWN) or (kind == NUMBER and not named):
        return None
    text = present(column, na)
    distinct = len(text.unique()) >= 0.95 * len(text)
    if kind == NUMBER:
        return "identifier" if distinct and spelling.matching(text, r"^\d+(\.0)?$").all() else None
    if not len(text):
        return None
    prose = spelling.matching(text, r"(\S+\s+){5}").mean() > 0.5
    if distinct and (named or prose or len(text) >= 8 or spelling.matching(text, _UUID).all()):
        return "free text" if prose else "identifier"
    return "free text" if prose and len(text.unique()) > max(len(text) / 2, 8) else None


def meaningful(column: pa.Array) -> list[str]:
    """Spellings of missing that are levels here: NA among two-letter codes, and - beside +."""
    names = {(name or "").strip() for name in cells.as_text(cells.plain(column)).unique()[:1000].to_pylist()}
    codes = [name for name in names if name.lower() not in spelling.MISSING]
    pairs = sum(len(code) == 2 and code.isalpha() for code in codes)
    coded = all(code.isupper() and len(code) <= 5 for code in codes) and (
        2 * pairs >= len(codes) > 0 or "APAC" in codes
    )
    return ["na"] * coded + ["-"] * ("+" in names)
