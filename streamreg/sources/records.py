"""Records, whose keys may come and go, as columns."""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.core import limits
from streamreg.sources import packing, spelling
from streamreg.sources.base import Batch, Fault, Piece, Place, Request, folded, tidy, whole
from streamreg.sources.matching import match
from streamreg.sources.nesting import flat_records

CHUNK_RECORDS = 4096
_NAME = "the records"


class Column(NamedTuple):
    array: pa.Array
    mixed: bool  # the values became text, because their types differ


def column_of(values: Any) -> Column:
    """Python values in Arrow."""
    try:
        array = whole(pa.array(values, from_pandas=True))
        if not (pa.types.is_timestamp(array.type) and _differ_in_zone(values)):
            return Column(array, mixed=False)
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        pass
    if all(value is None or (type(value) is int and 0 <= value < 1 << 64) for value in values):
        return Column(whole(pa.array(values, pa.uint64())), mixed=False)  # Arrow infers no more than 63 bits
    return Column(texts_or_nulls(list(map(_as_text, values))), mixed=True)


def _differ_in_zone(times: Any) -> bool:
    """Arrow would show them all in the zone of the first, where text keeps each one's offset."""
    if not isinstance(times, list | tuple) and getattr(times, "dtype", None) != np.dtype(object):
        return False
    zones = (time.tzinfo for time in times if isinstance(time, datetime) and time == time)  # NaT differs from itself
    first = next(zones, None)
    return any(zone != first for zone in zones)


def texts_or_nulls(cells: Sequence[str | None]) -> pa.Array:
    _, offsets, data = spelling.texts(cell or "" for cell in cells).buffers()
    validity = np.packbits(np.array([cell is not None for cell in cells], bool), bitorder="little")
    return pa.Array.from_buffers(pa.string(), len(cells), [pa.py_buffer(validity), offsets, data])


def _as_text(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool):
        return str(int(value))
    return str(value)


def from_records(records: Sequence[Any], request: Request, name: str, where: Callable[[int], str]) -> Batch:
    """A record that is not a mapping is a fault; a `ValueError` in its place says why."""
    rows = list(records)
    faults = {}
    for index, record in enumerate(rows):
        if type(record) is not dict and not isinstance(record, Mapping):  # the first test is much the faster
            problem = record if isinstance(record, ValueError) else f"it is a {type(record).__name__}"
            faults[index] = Fault("not a record", f"this is not a record of named values ({problem}); mend it")
            rows[index] = {}
    rows, nesting_faults = flat_records(rows, request)
    faults |= nesting_faults
    counts = Counter(itertools.chain.from_iterable(rows))
    rare = _keys_to_pack(counts, len(rows), request)
    spellings = _key_spellings([key for key in counts if key not in rare], request)
    matched = match([keys[0] for keys in spellings], request, name, records=True)
    columns = {column: column_of(_values(rows, spellings[index])).array for column, index in matched.items()}
    if request.new_keys or request.others:
        names = {key: tidy(key) for key in rare if tidy(key) and folded(key) not in request.ignored}
        if names:
            columns[packing.PACKED] = packing.pack(rows, names)
    return Batch(name, columns, len(rows), where, untyped=frozenset(columns), records=True, faults=faults)


def _keys_to_pack(counts: Counter[Hashable], rows: int, request: Request) -> set[Hashable]:
    """A key that was asked for by name always has a column."""
    keys = counts if request.packs else packing.rare_keys(counts, rows)
    requested = set(map(folded, request.columns)) if keys else set()
    return {key for key in keys if folded(key) not in requested}


def _key_spellings(all_keys: list[Hashable], request: Request) -> list[list[Hashable]]:
    """The keys, grouped where they differ only in padding or letter case."""
    requested = set(request.columns)
    groups: dict[str, list[Hashable]] = {}
    for key in itertools.islice(all_keys, limits.COLUMNS):
        groups.setdefault(key if key in requested else folded(key), []).append(key)
    requested_as = {folded(column): column for column in request.columns}
    variants = [key for key in groups if key not in requested and requested_as.get(key) in groups]
    for key in variants:
        groups[requested_as[key]] += groups.pop(key)
    return list(groups.values())


def _values(rows: list[Mapping], keys: list[Hashable]) -> list[Any]:
    """Each row's value under the first of the keys that has one."""
    values = [row.get(keys[0]) for row in rows]
    for key in keys[1:]:
        values = [row.get(key) if value is None else value for row, value in zip(rows, values, strict=True)]
    return values


@dataclass(kw_only=True)
class RecordsPiece(Piece):
    records: Sequence[Any]
    first: int  # the number of the first record

    def read(self, request: Request) -> Batch:
        return from_records(self.records, request, _NAME, Place(_NAME, "number", self.first))
