"""Parsing a piece of JSON Lines. A clean piece goes to pyarrow; any other is read line by line."""

import itertools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.core import limits
from streamreg.core.jit import kernel
from streamreg.sources import packing, scan
from streamreg.sources.base import Batch, Request, folded
from streamreg.sources.lines import LinesPiece
from streamreg.sources.matching import match
from streamreg.sources.nesting import SEPARATOR, Leaf, flat_columns
from streamreg.sources.records import from_records

_EXACT_FLOATS = 2.0**53  # from here on, a float stands for more than one integer
_FEW_BYTES = 1 << 14  # cannot make many columns of many rows
_QUOTE, _COLON, _NEWLINE = b'":\n'
_KEY_HASHES = 1 << 16

_Types = Mapping[tuple[str, ...], pa.DataType]  # by the path of keys


@dataclass(kw_only=True)
class JsonPiece(LinesPiece):
    place: Callable[[int], str] | None = None  # names a row, where a line number would not

    def read(self, request: Request) -> Batch:
        data = bytes(self.utf8())
        stored = self.hive.remove_from(request)
        batch = None if request.packs or _has_rare_keys(data) else self._read_clean(data, stored, {})
        if batch is None:
            records = [_load(line) for line in data.split(b"\n") if line.strip()]
            batch = from_records(records, stored, self.name, self.where)
        return self.hive.add_to(batch, request)

    def _read_clean(self, data: bytes, request: Request, corrected: _Types) -> Batch | None:
        import pyarrow.json

        # pyarrow reads objects, not lines. It must agree with a reader of lines, and never see anything else.
        lines = scan.flat_objects(scan.as_array(data))
        if not lines:
            return None
        # A name with a dot may be a key or a path, so its type is left to be inferred.
        types: _Types = {(name,): pa.float64() for name in request.numeric if SEPARATOR not in name}
        try:
            table = pyarrow.json.read_json(
                pa.py_buffer(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=pa.schema(_fields({**types, **corrected}))),
            )
            table.validate(full=True)
            # A key that was given a type has a column, even if no record has the key.
            leaves = [
                leaf
                for leaf in flat_columns(table, request)
                if leaf.path not in types or leaf.values.null_count < lines
            ]
        except (pa.ArrowException, UnicodeError):
            return None
        keys = [leaf.name for leaf in leaves]
        has_variant_keys = len(set(map(folded, keys))) < len(keys)
        if table.num_rows != lines or has_variant_keys or len(keys) > limits.COLUMNS:
            return None
        matched = {column: leaves[index] for column, index in match(keys, request, self.name, records=True).items()}
        corrections = {
            leaf.path: kind
            for column, leaf in matched.items()
            if (kind := _faithful_type(leaf, is_numeric=column in request.numeric))
        }
        columns = {column: leaf.values for column, leaf in matched.items()}
        if corrections:
            again = self._read_clean(data, request, corrections)
            if again is None:
                return None
            columns = {column: again.columns[column] for column in columns}  # typed keys come first in pyarrow
        return Batch(self.name, columns, lines, self.where, untyped=frozenset(columns), records=True)

    def where(self, row: int) -> str:
        if self.place is not None:
            return self.place(row)
        lines = bytes(self.utf8()).split(b"\n")
        numbers = (number for number, line in enumerate(lines, self.first_line) if line.strip())
        return f"{self.name}, line {next(itertools.islice(numbers, row, None))}"


def _has_rare_keys(data: bytes) -> bool:
    """pyarrow would make a full column of each."""
    return len(data) > _FEW_BYTES and packing.may_have_rare_keys(*_count_keys(scan.as_array(data)))


@kernel
def _count_keys(data: np.ndarray) -> tuple[int, int, int]:
    """Roughly, the distinct keys, all the keys, and the lines."""
    is_met = np.zeros(_KEY_HASHES, np.bool_)
    cells = lines = 0
    for byte in data:
        lines += byte == _NEWLINE
    for i in range(1, len(data)):
        if data[i] == _COLON and data[i - 1] <= _QUOTE:  # the key's closing quote, or white space after it
            at = i - 1
            while at > 0 and data[at] < _QUOTE:
                at -= 1
            digest, at = 0, at - 1
            while at > 0 and data[at] != _QUOTE:
                digest, at = digest * 31 + data[at], at - 1
            is_met[digest & (_KEY_HASHES - 1)] = True
            cells += 1
    return is_met.sum(), cells, lines


def _faithful_type(leaf: Leaf, is_numeric: bool) -> pa.DataType | None:
    """The type to read a column as, if the one that pyarrow inferred may have lost something."""
    if pa.types.is_timestamp(leaf.values.type):  # text, whose spelling is gone
        return pa.string()
    if is_numeric or not pa.types.is_floating(leaf.values.type):
        return None
    largest = pc.max(pc.abs(leaf.values)).as_py() or 0.0
    # These may be ids. If they are not, the type is refused, and the piece is read line by line.
    return pa.uint64() if largest >= _EXACT_FLOATS else None


def _fields(types: _Types) -> list[pa.Field]:
    members: dict[str, dict[tuple[str, ...], pa.DataType]] = {}
    for path, kind in types.items():
        members.setdefault(path[0], {})[path[1:]] = kind
    return [pa.field(key, inner[()] if () in inner else pa.struct(_fields(inner))) for key, inner in members.items()]


def _load(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        return ValueError(f"bad JSON: {getattr(error, 'msg', 'unreadable')}")
