"""Keeping the first look small where cells are whole documents, which no model will use."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamreg.sources.base import Batch, Request, folded
from streamreg.sources.records import texts_or_nulls

_LONGEST_CELL = 256  # characters
_ROWS_AT_ONCE = 256


def shortened(batch: Batch, request: Request) -> Batch:
    """The batch as evidence of what its columns are. Those that were asked for by name stay as they are.

    A long cell keeps its start and gains a hash of the whole, so prose is still prose, and distinct cells distinct.
    """
    named = set(map(folded, request.columns)) - request.ignored
    long_columns = {
        name: _shortened_column(column)
        for name, column in batch.columns.items()
        if _has_long_cells(column) and folded(name) not in named
    }
    return replace(batch, columns=batch.columns | long_columns) if long_columns else batch


def _has_long_cells(column: pa.Array) -> bool:
    if column.type not in (pa.string(), pa.large_string()) or column.nbytes <= _LONGEST_CELL:
        return False
    return (pc.max(pc.binary_length(column)).as_py() or 0) > _LONGEST_CELL


def _shortened_column(column: pa.Array) -> pa.Array:
    cells: list[str | None] = []
    for start in range(0, len(column), _ROWS_AT_ONCE):
        encoded = column[start : start + _ROWS_AT_ONCE].cast(pa.large_binary()).to_pylist()
        cells += [None if cell is None else _shortened_cell(cell.decode(errors="replace").strip()) for cell in encoded]
    return texts_or_nulls(cells).cast(column.type)


def _shortened_cell(cell: str) -> str:
    if len(cell) <= _LONGEST_CELL:
        return cell
    return cell[:_LONGEST_CELL] + xxhash.xxh3_64_hexdigest(cell.encode())
