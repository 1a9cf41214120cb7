"""Finding each column's decimal mark in the first rows of a file."""

from dataclasses import replace

from streamreg.sources import spelling
from streamreg.sources.base import Request
from streamreg.sources.csv.piece import CsvPiece
from streamreg.sources.hive import HiveColumns

_FEW_ROWS = 200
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
    marks = spelling.decimal_marks(heads, delimiter)
    doubtful = {name: column for name, column in columns.items() if marks.get(name) in (None, spelling.AMBIGUOUS)}
    if doubtful:
        marks = spelling.decimal_marks(heads | doubtful, delimiter)
    return {int(name.removeprefix(_PREFIX)): mark for name, mark in marks.items()}
