"""Objects within records, as columns named `outer.inner`."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from streamreg.core.errors import excerpt
from streamreg.sources.base import Fault, Request, folded, whole

SEPARATOR = "."
_MOST_LEVELS = 200
_PLAIN_TYPES = frozenset([float, int, str, bool, type(None)])


class Treatment(NamedTuple):
    """What becomes of an object."""

    stays: bool  # it is a cell, to be kept or to be reported as no plain value
    opens: bool  # its members are columns


class Nesting:
    """Which objects a request needs opened."""

    def __init__(self, request: Request) -> None:
        self._takes_new = request.new_keys or request.others
        self._ignored = request.ignored
        self._requested = set(map(folded, request.columns))
        # Where new keys are welcome, a key that has so far been null may yet turn out to hold objects.
        self._plain = set(map(folded, request.numeric)) if self._takes_new else self._requested
        self._parents = {parent for name in self._requested for parent in parents(name)}
        self._treatments: dict[Hashable, Treatment] = {}

    def of(self, key: Hashable) -> Treatment:
        if key not in self._treatments:
            name = folded(key)
            stays = name in self._plain
            is_ignored = name in self._ignored or not self._ignored.isdisjoint(parents(name))
            may_bring_new = self._takes_new and not stays and not is_ignored
            self._treatments[key] = Treatment(stays, opens=may_bring_new or name in self._parents)
        return self._treatments[key]

    def is_wanted(self, key: Hashable) -> bool:
        """A member of an ignored object is read only if it was asked for by name."""
        name = folded(key)
        if name in self._requested:
            return True
        return self._takes_new and self._ignored.isdisjoint([name, *parents(name)])


def parents(name: str) -> Iterator[str]:
    """`a` and `a.b`, of `a.b.c`."""
    return itertools.accumulate(name.split(SEPARATOR)[:-1], lambda outer, inner: outer + SEPARATOR + inner)


class Leaf(NamedTuple):
    path: tuple[str, ...]
    values: pa.Array

    @property
    def name(self) -> str:
        return SEPARATOR.join(self.path)


def flat_columns(table: pa.Table, request: Request) -> list[Leaf]:
    """The table's columns, with the members of its structs in place of those."""
    columns = [Leaf((key,), whole(values)) for key, values in zip(table.column_names, table.columns, strict=True)]
    if not any(pa.types.is_struct(column.values.type) for column in columns):
        return columns
    nesting = Nesting(request)
    return [leaf for column in columns for leaf in _leaves(column, nesting)]


def _leaves(column: Leaf, nesting: Nesting) -> Iterator[Leaf]:
    if not pa.types.is_struct(column.values.type):
        if len(column.path) == 1 or nesting.is_wanted(column.name):
            yield column
        return
    stays, opens = nesting.of(column.name)
    if stays:
        yield column
    if opens:
        for field, values in zip(column.values.type, column.values.flatten(), strict=True):
            yield from _leaves(Leaf((*column.path, field.name), values), nesting)


def flat_records(rows: list[Mapping], request: Request) -> tuple[list[Mapping], dict[int, Fault]]:
    """The rows with the members of their objects in place of those, and the faults of rows that cannot be so."""
    types = set(map(type, itertools.chain.from_iterable(row.values() for row in rows)))
    if not any(issubclass(kind, Mapping) for kind in types):
        return rows, {}
    flattener = _Flattener(Nesting(request))
    flat_rows: list[dict] = []
    faults = {}
    for index, row in enumerate(rows):
        flat_rows.append({})
        try:
            flattener.add(row, flat_rows[-1])
        except _Unflattenable as error:
            flat_rows[-1] = {}
            faults[index] = Fault(*error.args)
    if strays := _mostly_numbers(flat_rows, flattener.opened) - request.numeric:
        return flat_records(rows, replace(request, numeric=request.numeric | strays))
    _drop_nulls(flat_rows, flattener.opened)
    return list(flat_rows), faults


class _Unflattenable(Exception):
    """Its arguments are those of a `Fault`."""


class _Flattener:
    def __init__(self, nesting: Nesting) -> None:
        self.nesting = nesting
        self.opened: Counter[Hashable] = Counter()
        self._is_wanted = functools.cache(nesting.is_wanted)

    def add(self, members: Mapping, flat: dict, prefix: str = "", level: int = 0) -> None:
        if level > _MOST_LEVELS:
            raise _Unflattenable("not a record", f"its objects are nested more than {_MOST_LEVELS} deep; mend it")
        for key, value in members.items():
            name = f"{prefix}{key}" if level else key
            if type(value) not in _PLAIN_TYPES and isinstance(value, Mapping):  # the first test is much the faster
                stays, opens = self.nesting.of(name)
                if opens:
                    self.opened[name] += 1
                    self.add(value, flat, f"{name}{SEPARATOR}", level + 1)
                if not stays:
                    continue
            if not level or self._is_wanted(name):
                _put(flat, name, value)


def _put(flat: dict, name: Hashable, value: Any) -> None:
    earlier = flat.get(name)
    if earlier is None:
        flat[name] = value
    elif value is not None and value != earlier:
        message = f"it has two values for {excerpt(name)}, one of them within an object; rename one"
        raise _Unflattenable("ambiguous key", message)


def _mostly_numbers(rows: list[dict], objects: Counter[Hashable]) -> set[str]:
    """The keys where an object is a bad cell in a column of numbers, as a word would be."""
    numbers = Counter(key for row in rows for key in row if key in objects and type(row[key]) in (int, float))
    return {str(key) for key, count in numbers.items() if count >= objects[key]}


def _drop_nulls(rows: list[dict], keys: Collection[Hashable]) -> None:
    """A null in place of an object only says that its members are missing."""
    for row in rows:
        for key in [key for key, value in row.items() if value is None and key in keys]:
            del row[key]


def copied(record: Mapping, levels: int = _MOST_LEVELS) -> dict:
    """A record that shares no object with this one."""
    copy = dict(record)
    if _PLAIN_TYPES.issuperset(map(type, copy.values())):
        return copy
    for key, value in copy.items():
        if levels and type(value) not in _PLAIN_TYPES and isinstance(value, Mapping):
            copy[key] = copied(value, levels - 1)
    return copy
