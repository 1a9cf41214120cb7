"""Finding each column's decimal mark in the first rows of a file."""

import re
from dataclasses import replace

import pyarrow as pa

from streamreg.sources import spelling
from streamreg.sources.base import Request
from streamreg.sources.csv.body import Cells, is_value
from streamreg.sources.csv.piece import CsvPiece
from streamreg.sources.hive import HiveColumns

_FEW_ROWS = 200
_MAY_BE_GROUPED = re.compile(r"[+-]?\d{1,3}(\.\d{3})?")
_PREFIX = "column "


def find_decimals(sample: CsvPiece) -> dict[int, str]:
    """The marks by the column's index. A column that shows none is left out."""
    delimiter = sample.dialect.delimiter
    # The header's own names may be blank or repeated.
    names = [f"{_PREFIX}{index}" for index in range(len(sample.dialect.names))]
    numbered = replace(sample, dialect=replace(sample.dialect, names=names), hive=HiveColumns())
    columns = numbered.read(Request(others=True)).columns
    # A few rows usually show the mark. Only columns where they do not are read to the end.
    heads = {name: column[:_FEW_ROWS] for name, column in columns.items()}
    doubtful = {name: columns[name] for name, head in heads.items() if not _shows_mark(head)}
    marks = spelling.decimal_marks(heads | doubtful, delimiter)
    return {int(name.removeprefix(_PREFIX)): mark for name, mark in marks.items()}


def _shows_mark(column: pa.Array) -> bool:
    return spelling.shown_mark(spelling.undecorated(column)) is not None


def ambiguous_points(rows: list[Cells]) -> dict[int, str]:
    """A quick look for the likes of 950 beside 1.200, in a file that has no place for decimal commas."""
    marks = {}
    for index, column in enumerate(zip(*rows, strict=True)):
        values = (cell.strip(spelling.CURRENCY + " ") for cell in column if is_value(cell))
        if not any("." in cell for cell in column) or not all(map(_MAY_BE_GROUPED.fullmatch, values)):
            continue
        if spelling.decimal_marks({"": spelling.texts(column)}, ",").get("") == spelling.AMBIGUOUS:
            marks[index] = spelling.AMBIGUOUS
    return marks
