"""How a text file was saved: its encoding, and for CSV its delimiter and header row."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import charset_normalizer

from streamreg.core.errors import StreamregError
from streamreg.sources.base import folded, tidy

# Left to choose among all code pages, the library takes short Western text for Central European.
_NARROW, _WIDE = ["ascii", "utf_8", "cp1252"], ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes", " ": "spaces"}
_TITLE_ROWS = 1000
NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?%?")


def encoding_of(data: bytes, wide: bool = False) -> str:
    among = _WIDE if wide else _NARROW
    best = charset_normalizer.from_bytes(data, cp_isolation=among, threshold=9, preemptive_behaviour=False).best()
    return "utf_8" if best is None else best.encoding


@dataclass
class Dialect:
    delimiter: str
    names: list[str]
    lines: int  # up to and including the header
    padded: bool = False  # whether spaces stand before quotes
    found: bool = True  # whether the header holds a name that was asked for
    decimals: dict[str, str] = field(default_factory=dict)  # by "column 0" and so on
    notes: list[str] = field(default_factory=list)


def rows_of(text: str, delimiter: str, most: int) -> list[tuple[int, list[str]]]:
    """The first rows that hold anything, each with the number of its last line."""
    reader = csv.reader(io.StringIO(text, newline="\n"), delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows: list[tuple[int, list[str]]] = []
    with suppress(csv.Error):  # a very long field: the rows before it must do
        rows.extend((reader.line_num, row) for row in itertools.islice(reader, most) if any(map(str.strip, row)))
    return rows


def _has_number(row: list[str]) -> bool:
    return any(NUMBER.fullmatch(cell.strip()) for cell in row)


def _candidates(text: str, wanted: set[str], delimiters: Sequence[str], most: int) -> tuple[tuple, Dialect] | None:
    """The row that looks most like the header, with its score. Of equals, the first."""
    best: Any = None
    for delimiter in delimiters:
        rows = rows_of(text, delimiter, most)
        widths = Counter(len(row) for _, row in rows[-20:] if not row[0].startswith("#"))
        usual = widths.most_common(1)[0][0] if widths else 0
        for index, (line, row) in enumerate(rows):
            names, body = [tidy(cell) for cell in row], [other for _, other in rows[index + 1 : index + 21]]
            comment = names[0].startswith("#") and names[0].casefold() not in wanted
            if comment:  # as NumPy writes a header
                names = (
                    names[1:] or names
                    if (names[0], delimiter) == ("#", " ")
                    else [names[0].removeprefix("# "), *names[1:]]
                )
            hits, filled = len(wanted.intersection(name.casefold() for name in names)), sum(map(bool, names))
            if best is not None and (hits < best[0][0] or (row == best[2] and not comment)):
                continue
            fits = abs(len(names) - usual) <= 1 and (delimiter != " " or bool(hits))
            filled += not names[0] and filled == len(names) - 1  # an index column has no name
            shape = filled > 1, 2 * filled > len(names), not _has_number(row) or not hits
            opens = not index or line > rows[index - 1][0] + 1  # a block of its own, below any metadata
            numeric = not hits or (opens and any(map(_has_number, body[:1])))
            follows = all(len(other) == len(names) for other in body[:2]), numeric
            if best is None or (hits, fits, *shape, *follows, not comment) > best[0]:
                dialect = Dialect(
                    delimiter, _aligned(names, body, text.split("\n", line)[line - 1]), line, found=bool(hits)
                )
                best = (hits, fits, *shape, *follows, not comment), dialect, row
    return best and best[:2]


def _aligned(names: list[str], body: list[list[str]], line: str) -> list[str]:
    """Allow for rows that all have one field more, or fewer, than their header."""
    widths = {len(row) - len(names) for row in body}
    if widths == {1} and not any(row[-1].strip() for row in body):
        return [*names, ""]  # each row ends in a delimiter
    if widths == {1} and line.startswith('"') and len({row[0] for row in body}) == len(body):
        return ["", *names]  # R's row names
    return names[:-1] if widths == {-1} and not names[-1] else names


def find_header(text: str, wanted: Sequence[str], delimiter: str | None) -> Dialect | None:
    """The header is the row that holds the names that were asked for; it also shows the delimiter."""
    names = set(map(folded, wanted))
    delimiters = [delimiter] if delimiter else list(_DELIMITERS)
    start = "\n".join(text.split("\n", 3)[:3])
    best = _candidates(start, names, [d for d in delimiters[:4] if d in start], 3)
    if best is None or best[0][0] < max(len(names), 1) or not all(best[0]):  # it is not plainly at the top
        best = _candidates(text, names, [d for d in delimiters if d in text or d == delimiters[0]], _TITLE_ROWS)
    if best is None:
        return None
    dialect = best[1]
    with suppress(csv.Error):
        strict = csv.reader(io.StringIO(text[: 1 << 16], newline="\n"), delimiter=dialect.delimiter)
        dialect.padded = dialect.delimiter + ' "' in text and any(
            cell.startswith(' "') for row in strict for cell in row
        )
    if dialect.delimiter != ",":
        dialect.notes.append(f"separated by {_DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))}")
    if dialect.lines > 1:
        dialect.notes.append(f"header on line {dialect.lines}")
    return dialect


def check_header(dialect: Dialect, name: str) -> None:
    cells = [cell for cell in dialect.names if cell]
    if not dialect.found and 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) >= len(cells):
        raise StreamregError(f"{name} has no header: line {dialect.lines} holds numbers; add a row of column names")
