"""The SQL that DuckDB and SQLite share. Users' text gets in only through `name` and `text`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from streamreg.core.errors import StreamregError, excerpt

# Both limit an expression's depth, and SQLite's parser its brackets, so long lists become trees this wide.
_BRANCHES = 24
ZERO = "0e0"
NULL = "NULL"


class Value(NamedTuple):
    """A value is missing if any of its `gaps` holds. Each may be evaluated only where none before it does."""

    sql: str
    gaps: tuple[str, ...] = ()

    def unless(self, *gaps: str) -> "Value":
        return Value(self.sql, tuple(dict.fromkeys([*self.gaps, *gaps])))

    def or_else(self, fill: str) -> str:
        return case([(gap, fill) for gap in self.gaps], self.sql)


def made_of(sql: str, parts: Iterable[Value]) -> Value:
    """A value that is missing where any of these is."""
    return Value(sql).unless(*(gap for part in parts for gap in part.gaps))


def no_form(what: str, reason: str) -> StreamregError:
    return StreamregError(f"{what} has no plain SQL form: {reason}")


def _quoted(words: str, mark: str) -> str:
    if "\0" in words:
        raise no_form(excerpt(words), "it holds a NUL character; rename it")
    return mark + words.replace(mark, mark * 2) + mark


def name(column: str) -> str:
    return _quoted(column, '"')


def text(words: str) -> str:
    return _quoted(words, "'")


def number(value: float) -> str:
    """With an exponent, which makes it a double and not an integer or a decimal."""
    if not math.isfinite(value):
        raise no_form("this model", "it holds a number that is not finite")
    digits = repr(float(value))
    digits = digits if "e" in digits else f"{digits.removesuffix('.0')}e0"
    return f"({digits})" if digits.startswith("-") else digits


def as_text(sql: str) -> str:
    return f"CAST({sql} AS TEXT)"


def among(sql: str, literals: Iterable[str]) -> str:
    return f"{sql} IN ({', '.join(literals)})"


def case(branches: Sequence[tuple[str, str]], otherwise: str = NULL) -> str:
    if not branches:
        return otherwise
    whens = " ".join(f"WHEN {condition} THEN {result}" for condition, result in branches)
    return f"CASE {whens} ELSE {otherwise} END"


def total(addends: Sequence[str], separator: str = " + ") -> str:
    if len(addends) <= _BRANCHES:
        return f"({separator.join(addends)})" if addends else ZERO
    starts = range(0, len(addends), _BRANCHES)
    return total([total(addends[start : start + _BRANCHES], separator) for start in starts], separator)


def lookup(key: str, results: Mapping[str, str]) -> str:
    """The result under a text, or NULL. Many are searched by their order, which is that of their bytes."""
    entries = sorted(results.items())
    if len(entries) <= _BRANCHES:
        whens = " ".join(f"WHEN {text(words)} THEN {result}" for words, result in entries)
        return f"CASE {key} {whens} END" if entries else NULL
    size = max(math.ceil(len(entries) / _BRANCHES), _BRANCHES)
    parts = [lookup(key, dict(entries[start : start + size])) for start in range(0, len(entries), size)]
    ends = [f"{key} < {text(words)}" for words, _ in entries[size::size]]
    return case(list(zip(ends, parts, strict=False)), parts[-1])
