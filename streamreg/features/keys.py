"""Which keys of records are columns, and the sparse terms of all the others.

A number is the value of the term `key`, and a text is a 1 in the term `key[text]`. An absent key is zero.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.core.sparse import SparseRows
from streamreg.features import cells
from streamreg.features.levels import level_name
from streamreg.features.vocabulary import Vocabulary
from streamreg.sources import spelling
from streamreg.sources.base import Batch
from streamreg.sources.packing import NOT_PLAIN, PACKED, Entries, as_arrow
from streamreg.sources.records import column_of

JUDGED_RECORDS = 2000  # the leading ones, which tell rare keys from common ones
LARGEST = 1e100  # sparse terms are summed in their own units, where squares must not overflow


class Census(NamedTuple):
    counts: Counter[Hashable]  # of the rows that have each key
    first_rows: dict[str, int]
    rows: int


def census(batches: Iterable[Batch], most_rows: float = math.inf) -> Census:
    """Of the keys that have a value in the first so many rows."""
    counts: Counter[Hashable] = Counter()
    first_rows: dict[str, int] = {}
    start = 0
    for batch in batches:
        length = int(min(batch.rows, most_rows - start))
        if not length:
            continue
        packed = set(_packed_names(batch))  # some may have been given columns as well
        for name, column in batch.columns.items():
            for key, rows in () if name in packed else _rows_by_key(name, column[:length]):
                counts[key] += len(rows)
                first_rows.setdefault(key, start + int(rows[0]))
        start += length
    return Census(counts, first_rows, start)


def _rows_by_key(name: str, column: pa.Array) -> Iterable[tuple[str, np.ndarray]]:
    if name == PACKED:
        entries = Entries.of(column)
        return [(key, entries.rows[places]) for key, places in _places_by_key(entries)]
    return [(name, _filled_rows(column))] if column.null_count < len(column) else []


def _filled_rows(column: pa.Array) -> np.ndarray:
    return np.flatnonzero(spelling.flags(column.is_valid()))


def _places_by_key(entries: Entries) -> Iterable[tuple[str, np.ndarray]]:
    ends = np.cumsum(np.bincount(entries.codes))
    return zip(entries.names, np.split(np.argsort(entries.codes, kind="stable"), ends[:-1]), strict=False)


def _packed_names(batch: Batch) -> list[str]:
    return Entries.of(batch.columns[PACKED]).names if PACKED in batch.columns else []


def names_in(batch: Batch) -> list[str]:
    """Of its columns and its packed keys."""
    return [name for name in batch.columns if name != PACKED] + _packed_names(batch)


def unpack(batch: Batch, names: Collection[str]) -> None:
    """Give these keys columns, if they are packed."""
    if PACKED not in batch.columns:
        return
    entries, columns = Entries.of(batch.columns[PACKED]), {}
    for key, places in _places_by_key(entries):
        if key in names and key not in batch.columns:
            columns[key] = _column(entries, places, batch.rows)
    batch.columns, batch.untyped = batch.columns | columns, batch.untyped.union(columns)


def _column(entries: Entries, places: np.ndarray, row_count: int) -> pa.Array:
    rows, numbers = entries.rows[places], entries.numbers[places]
    if (numbers % 1 > 0).any() and not np.isnan(numbers).any():  # without nulls, a block needs no copy of it
        floats = np.full(row_count, np.nan)
        floats[rows] = numbers
        return as_arrow(floats, np.float64)
    values: list[object] = [None] * row_count
    for row, place, number in zip(rows.tolist(), places.tolist(), numbers.tolist(), strict=True):
        values[row] = entries.texts[place].as_py() or _plain(number)
    return column_of(values).array


def _plain(number: float) -> float | None:
    if math.isnan(number):
        return None
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


class SparseTerms(NamedTuple):
    """The sparse terms of some rows. The slots of `rows` are places among the `names`."""

    names: list[str]
    rows: SparseRows

    def take(self, chosen: np.ndarray | None) -> "SparseTerms":
        """These rows, or all of them, with only the names that they have, in order of arrival."""
        rows = self.rows if chosen is None else self.rows.take(chosen)
        used, firsts = np.unique(rows.slots, return_index=True)
        used = used[np.argsort(firsts)]
        places = np.zeros(len(self.names), np.int32)
        places[used] = np.arange(len(used))
        names = [self.names[code] for code in used.tolist()]
        return SparseTerms(names, SparseRows(rows.starts, places[rows.slots], rows.values))

    def of_row(self, row: int) -> dict[str, float]:
        entries = slice(*self.rows.starts[row : row + 2])
        names = [self.names[code] for code in self.rows.slots[entries]]
        return dict(zip(names, self.rows.values[entries].tolist(), strict=True))

    def unusable(self) -> dict[int, str]:
        """By row, a term that stands for a list or an object, or whose value is too large."""
        is_nested = np.array([name.endswith(f"[{NOT_PLAIN}]") for name in self.names], bool)
        places = np.flatnonzero(is_nested[self.rows.slots] | (np.abs(self.rows.values) > LARGEST))
        names = [self.names[code].removesuffix(f"[{NOT_PLAIN}]") for code in self.rows.slots[places]]
        return dict(zip(self.rows.rows[places].tolist(), names, strict=True))


def sparse_terms(batch: Batch, is_sparse: Callable[[str], bool], vocabulary: Vocabulary) -> SparseTerms:
    """Of the keys that `is_sparse` accepts, whether they are packed or have columns."""
    terms = _Terms(vocabulary)
    for name, column in batch.columns.items():
        if name == PACKED:
            terms.add_packed(Entries.of(column), is_sparse, batch.columns)
        elif column.null_count < len(column) and is_sparse(name):
            terms.add_column(name, column, batch.decimals.get(name))
    return terms.result(batch.rows)


class _Terms:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.codes: dict[str, int] = {}
        self.parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]  # rows, codes and values

    def _code(self, name: str) -> int:
        return self.codes.setdefault(name, len(self.codes))

    def add_packed(self, entries: Entries, is_sparse: Callable[[str], bool], columns: Collection[str]) -> None:
        key_codes = [self._code(key) if is_sparse(key) and key not in columns else -1 for key in entries.names]
        codes, values = np.array(key_codes, np.int64)[entries.codes], entries.numbers.copy()
        if self.vocabulary.na:
            values = np.array(cells.numbers(as_arrow(values, np.float64), None, self.vocabulary)[0])
        is_text = np.isnan(entries.numbers) & (codes >= 0)
        if is_text.any():
            codes[is_text], values[is_text] = self._read(cells.select(entries.texts, is_text), codes[is_text], None)
        self.parts.append((entries.rows, codes, values))

    def add_column(self, name: str, column: pa.Array, decimal: str | None) -> None:
        rows, column = _filled_rows(column), cells.plain(column).drop_null()
        codes = np.full(len(rows), self._code(name))
        if cells.is_numeric(column.type):
            values = cells.numbers(column, None, self.vocabulary)[0]
        else:
            texts = spelling.texts([NOT_PLAIN] * len(rows)) if pa.types.is_nested(column.type) else column
            codes, values = self._read(cells.as_text(texts), codes, decimal)
        self.parts.append((rows, codes, values))

    def _read(self, texts: pa.Array, codes: np.ndarray, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
        """The terms and values of texts, whose keys have these codes. One that spells a number is that number."""
        numbers, is_word = cells.numbers(texts, decimal, self.vocabulary)
        codes, values = codes.copy(), np.array(numbers)
        if is_word is None:
            return codes, values
        keys, missing = list(self.codes), self.vocabulary.missing_levels | self.vocabulary.na
        words = cells.select(texts, is_word).cast(pa.binary()).to_pylist()
        for place, word in zip(np.flatnonzero(is_word).tolist(), words, strict=True):
            level = level_name(word.decode(errors="replace"), missing, self.vocabulary.names)
            if level.lower() in ("true", "false"):
                values[place] = level.lower() == "true"
            elif level:
                codes[place], values[place] = self._code(f"{keys[codes[place]]}[{level}]"), 1.0
        return codes, values

    def result(self, row_count: int) -> SparseTerms:
        rows, codes, values = map(np.concatenate, zip(*self.parts, strict=True))
        order = np.argsort(rows, kind="stable")
        return SparseTerms(list(self.codes), SparseRows.of(row_count, rows[order], codes[order], values[order]))
