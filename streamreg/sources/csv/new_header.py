"""Finding a header with other columns, or another order, among the rows of a feed.

A feed cannot wait for the rows below it, so the line is judged by itself and by those above.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamreg.core.jit import kernel
from streamreg.sources import scan
from streamreg.sources.base import folded, tidy
from streamreg.sources.csv.body import is_value, is_word
from streamreg.sources.csv.dialect import Dialect, cells_of
from streamreg.sources.csv.records import find_records

_CONTEXT_BYTES = 1 << 14
_CONTEXT_LINES = 8
_MANY_LINES = 32  # without numbers, after which the rest are first looked at together
_NEWLINE, _ZERO, _NINE, _COLON = b"\n09:"


class NewHeader(NamedTuple):
    start: int
    end: int
    names: list[str]


class HeaderWatch:
    def __init__(self) -> None:
        self.above = b""  # the end of what has been passed on
        self.levels: set[str] = set()  # names of columns that rows have had as values

    def passed(self, lines: bytes | memoryview) -> None:
        self.above = (self.above + bytes(lines[-_CONTEXT_BYTES:]))[-_CONTEXT_BYTES:]

    def find(self, data: bytes, end: int, dialect: Dialect) -> NewHeader | None:
        """The first among the whole lines before `end`."""
        if len(dialect.names) <= 1:
            return None
        for count, (start, stop) in enumerate(_lines_without_numbers(data, end, dialect.delimiter)):
            if count == _MANY_LINES and not self._may_have_header(data, start, end, dialect):
                break
            line = data[start:stop]
            cells = line.decode(errors="replace").split(dialect.delimiter)
            shared = self._names_among(cells, dialect)
            if line.startswith(b"#") or not (shared or self._follows_break(data, start, dialect)):
                continue
            names = [tidy(cell.lstrip("\ufeff")) for cell in cells_of(line, dialect)]
            if self._is_header(names, len(shared), data, start, dialect) and _starts_record(data, start, dialect):
                return NewHeader(start, stop, names)
            if len(shared) == 1:
                self.levels |= shared
        return None

    def _names_among(self, cells: Iterable[str], dialect: Dialect) -> set[str]:
        """Those that are also levels count only if all the names are there."""
        known = set(map(folded, dialect.names))
        shared = known.intersection(folded(cell.strip('"\ufeff \r\n')) for cell in cells)
        return shared if shared == known else shared - self.levels

    def _may_have_header(self, data: bytes, start: int, end: int, dialect: Dialect) -> bool:
        """Whether these lines hold a name, a blank line or a title. Rows of words alone need no closer look."""
        delimiter, text = dialect.delimiter, data[start:end].decode(errors="replace")
        if self._names_among(set(text.replace("\n", delimiter).split(delimiter)), dialect):
            return True
        escaped = re.escape(delimiter)
        lone_cell = re.compile(f"\n[^{escaped}\n]*[{escaped} \r]*\n")
        return self._follows_break(data, start, dialect) or lone_cell.search("\n" + text) is not None

    def _is_header(self, names: list[str], shared: int, data: bytes, start: int, dialect: Dialect) -> bool:
        named = [name for name in names if name]
        if named == [name for name in dialect.names if name] or len(set(named)) < max(len(named), 2):
            return False
        if shared > 1:
            return True
        if not all(map(is_word, named)):
            return False
        # A level may be spelt like a name, so it takes words where there were numbers.
        values = self._values_above(data, start, dialect)
        if shared:
            return values > 0
        return values > 1 and len(names) == len(dialect.names)  # rows of another width are bad rows anyway

    def _follows_break(self, data: bytes, start: int, dialect: Dialect) -> bool:
        """Whether a blank line or a title stands above."""
        line = data[data.rfind(b"\n", 0, start - 1) + 1 : start] if start else b"".join(self.above.splitlines()[-1:])
        delimiter = dialect.delimiter.encode()
        return bool(start or self.above) and delimiter not in line.rstrip(delimiter + b" \r\n")

    def _values_above(self, data: bytes, start: int, dialect: Dialect) -> int:
        """The most numbers in one of the last few rows."""
        lines = (self.above + data[max(start - _CONTEXT_BYTES, 0) : start]).splitlines()[-_CONTEXT_LINES:]
        return max((sum(map(is_value, cells_of(line, dialect))) for line in lines), default=0)


def begins_with_row(text: str, dialect: Dialect) -> bool:
    """Whether a log that was truncated goes on under its old header, whatever headers may follow."""
    cells = cells_of(text.partition("\n")[0].encode(), dialect)
    is_named = not set(map(folded, dialect.names)).isdisjoint(map(folded, cells))
    return len(cells) == len(dialect.names) and any(map(is_value, cells)) and not is_named


def with_names(dialect: Dialect, names: list[str]) -> Dialect:
    """What was known of each column follows it to its new place."""
    places = {folded(name): index for index, name in enumerate(names)}
    moves = {index: places[folded(name)] for index, name in enumerate(dialect.names) if folded(name) in places}
    return replace(
        dialect,
        names=names,
        numeric=frozenset(moves[index] for index in dialect.numeric if index in moves),
        currencies={moves[index]: sign for index, sign in dialect.currencies.items() if index in moves},
        decimals={moves[index]: mark for index, mark in dialect.decimals.items() if index in moves},
    )


@kernel
def _next_without_numbers(data: np.ndarray, start: int, delimiter: int) -> tuple[int, int]:
    """The start and end of the next line that has several cells and no plain number. The end is 0 if there is none."""
    at = start
    cells, has_digit, has_letter = 1, False, False
    while at < len(data):
        byte = data[at]
        at += 1
        if byte != delimiter and byte != _NEWLINE:
            has_digit |= _ZERO <= byte <= _NINE
            has_letter |= byte > _COLON
            continue
        if has_digit and not has_letter:
            while data[at - 1] != _NEWLINE and at < len(data):
                at += 1
        elif byte == delimiter:
            cells, has_digit, has_letter = cells + 1, False, False
            continue
        elif cells > 1:
            return start, at
        start, cells, has_digit, has_letter = at, 1, False, False
    return 0, 0


def _lines_without_numbers(data: bytes, end: int, delimiter: str) -> Iterator[tuple[int, int]]:
    array, stop = scan.as_array(data)[:end], 0
    while True:
        start, stop = _next_without_numbers(array, stop, ord(delimiter))
        if not stop:
            return
        yield start, stop


def _starts_record(data: bytes, start: int, dialect: Dialect) -> bool:
    """Or else it lies in a quoted field."""
    if data.find(b'"', 0, start) < 0:
        return True
    return start in find_records(data[:start], dialect, final=False, find_headers=False).ends
