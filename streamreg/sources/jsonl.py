"""Parsing a piece of JSON Lines. A clean piece goes to pyarrow; any other is read line by line."""

import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamreg.core import limits
from streamreg.sources import scan
from streamreg.sources.base import Batch, Request, folded, whole
from streamreg.sources.lines import LinesPiece
from streamreg.sources.matching import match
from streamreg.sources.records import from_records


@dataclass(kw_only=True)
class JsonPiece(LinesPiece):
    place: Callable[[int], str] | None = None  # names a row, where a line number would not

    def read(self, request: Request) -> Batch:
        data = bytes(self.utf8())
        stored = self.hive.remove_from(request)
        batch = self._read_clean(data, stored)
        if batch is None:
            records = [_load(line) for line in data.split(b"\n") if line.strip()]
            batch = from_records(records, stored, self.name, self.where)
        return self.hive.add_to(batch, request)

    def _read_clean(self, data: bytes, request: Request, text_keys: Sequence[str] = ()) -> Batch | None:
        import pyarrow.json

        # pyarrow reads objects, not lines. It must agree with a reader of lines, and never see anything else.
        lines = scan.flat_objects(scan.as_array(data))
        if not lines:
            return None
        types = dict.fromkeys(request.numeric, pa.float64()) | dict.fromkeys(text_keys, pa.string())
        try:
            table = pyarrow.json.read_json(
                pa.py_buffer(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=pa.schema(types)),
            )
            table.validate(full=True)
            # A key that was given a type has a column, even if no record has the key.
            keys = [key for key in table.column_names if key not in types or table[key].null_count < lines]
        except (pa.ArrowException, UnicodeError):
            return None
        has_variant_keys = len(set(map(folded, keys))) < len(keys)
        if table.num_rows != lines or has_variant_keys or len(keys) > limits.COLUMNS:
            return None
        key_of = {column: keys[index] for column, index in match(keys, request, self.name, records=True).items()}
        columns = {column: whole(table[key]) for column, key in key_of.items()}
        time_keys = [key for column, key in key_of.items() if pa.types.is_timestamp(columns[column].type)]
        if time_keys:  # pyarrow took text for times, and lost its spelling
            return self._read_clean(data, request, time_keys)
        return Batch(self.name, columns, lines, self.where, untyped=frozenset(columns), records=True)

    def where(self, row: int) -> str:
        if self.place is not None:
            return self.place(row)
        lines = bytes(self.utf8()).split(b"\n")
        numbers = (number for number, line in enumerate(lines, self.first_line) if line.strip())
        return f"{self.name}, line {next(itertools.islice(numbers, row, None))}"


def _load(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        return ValueError(f"bad JSON: {getattr(error, 'msg', 'unreadable')}")
