"""How a CSV file was saved, and a slow reader for the few rows that show it."""

import csv
import io
import itertools
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

_NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?%?")


@dataclass
class Dialect:
    delimiter: str
    names: list[str]
    header_lines: int  # up to and including the header
    padded: bool = False  # whether spaces stand before quotes
    has_wanted_name: bool = True  # whether the header holds a name that was asked for
    decimals: dict[int, str] = field(default_factory=dict)  # decimal marks, by column
    notes: list[str] = field(default_factory=list)


class Row(NamedTuple):
    last_line: int
    cells: list[str]


def first_rows(text: str, delimiter: str, most: int) -> list[Row]:
    """Of the first `most` rows, those that hold anything."""
    reader = csv.reader(io.StringIO(text, newline="\n"), delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows = []
    with suppress(csv.Error):  # a very long field: the rows before it must do
        for cells in itertools.islice(reader, most):
            if any(map(str.strip, cells)):
                rows.append(Row(reader.line_num, cells))
    return rows


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None
