"""Records, whose keys may come and go: JSON Lines and Python dicts."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from streamreg.core import limits
from streamreg.sources import scan, spelling
from streamreg.sources.base import Batch, Piece, Place, Request, folded, match, whole
from streamreg.sources.stretch import Stretch

CHUNK_RECORDS = 4096


class Column(NamedTuple):
    array: pa.Array
    mixed: bool  # the values became text, because their types differ


def column_of(values: Any) -> Column:
    """Python values in Arrow."""
    try:
        return Column(whole(pa.array(values, from_pandas=True)), mixed=False)
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        spelt = (int(v) if isinstance(v, bool) else "" if v is None else v for v in values)
        return Column(spelling.texts(map(str, spelt)), mixed=True)


def from_records(records: Sequence[Any], request: Request, name: str, where: Callable[[int], str]) -> Batch:
    """A record that is not a mapping is a fault; a `ValueError` in its place says why."""
    rows, faults = list(records), {}
    for i, record in enumerate(rows):
        if type(record) is not dict and not isinstance(record, Mapping):
            problem = record if isinstance(record, ValueError) else f"it is a {type(record).__name__}"
            faults[i], rows[i] = (
                ("not a record", f"this is not a record of named values ({problem}); mend it"),
                {},
            )
    spellings: dict[str, list[Any]] = {}
    exact = set(request.columns)
    for key in itertools.islice(dict.fromkeys(itertools.chain.from_iterable(rows)), limits.COLUMNS):
        spellings.setdefault(key if key in exact else folded(key), []).append(key)
    loose = {folded(column): column for column in request.columns}
    for key in [key for key in spellings if key not in exact and loose.get(key) in spellings]:
        spellings[loose[key]] += spellings.pop(key)  # one key, spelt in two ways
    groups = list(spellings.values())
    columns = {}
    for column, index in match([keys[0] for keys in groups], request, name, records=True).items():
        key, *others = groups[index]
        values = [row.get(key) for row in rows]
        for other in others:
            values = [row.get(other) if value is None else value for row, value in zip(rows, values, strict=True)]
        columns[column] = column_of(values)[0]
    return Batch(name, columns, len(rows), where, frozenset(columns), True, faults=faults)


@dataclass(kw_only=True)
class RecordsPiece(Piece):
    records: Sequence[Any]
    first: int

    def read(self, request: Request) -> Batch:
        return from_records(self.records, request, "the records", Place("the records", "number", self.first))


@dataclass(kw_only=True)
class JsonPiece(Stretch):
    places: Sequence[str] | None = None  # where lines are not how records are found

    def read(self, request: Request) -> Batch:
        data, asked = bytes(self.utf8()), self.without_partition(request)
        batch = self._read_clean(data, asked)
        if batch is None:
            records = [_load(line) for line in data.split(b"\n") if line.strip()]
            batch = from_records(records, asked, self.name, self.where)
        return self.with_partition(batch, request)

    def _read_clean(self, data: bytes, request: Request, text: Sequence[str] = ()) -> Batch | None:
        import pyarrow.json

        # pyarrow reads objects, not lines. It must agree with a reader of lines, and never see anything else.
        if not (lines := scan.flat_objects(scan.as_array(data))):
            return None
        types = dict.fromkeys(request.numeric, pa.float64()) | dict.fromkeys(text, pa.string())
        try:
            table = pyarrow.json.read_json(
                pa.py_buffer(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=pa.schema(types)),
            )
            table.validate(full=True)
            names = [name for name in table.column_names if name not in types or table[name].null_count < lines]
        except (pa.ArrowException, UnicodeError):
            return None
        if table.num_rows != lines or len(set(map(folded, names))) < len(names) or len(names) > limits.COLUMNS:
            return None
        places = match(names, request, self.name, records=True)
        columns = {column: whole(table[names[i]]) for column, i in places.items()}
        if times := [names[i] for name, i in places.items() if pa.types.is_timestamp(columns[name].type)]:
            return self._read_clean(data, request, times)  # pyarrow took text for times, and lost its spelling
        return Batch(self.name, columns, lines, self.where, frozenset(columns), True)

    def where(self, row: int) -> str:
        if self.places is not None:
            return self.places[row]
        filled = (number for number, line in enumerate(bytes(self.utf8()).split(b"\n")) if line.strip())
        return f"{self.name}, line {self.line + next(itertools.islice(filled, row, None))}"


def _load(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        return ValueError(f"bad JSON: {getattr(error, 'msg', 'unreadable')}")
