"""Notes and totals below the data. A line that could be a row is never taken for one."""

import re
from contextlib import suppress

from streamreg.sources.csv.dialect import Dialect, first_rows, looks_numeric

FOOTER_BYTES = 1 << 14  # at most
_LABEL_CELLS = 3  # a total's label is among the first cells
_ROUNDING = 0.005  # of a total, relative
_TOTAL = re.compile(r"((grand )?totals?|sum(me)?|average|mean|all|(ins)?gesamt):?", re.IGNORECASE)
_MEAN = re.compile("average|mean", re.IGNORECASE)
_REMARK = re.compile(r"^[*©#_†]|: ")
_NUMBER_OR_TIME = re.compile(r"[\d.,:/TZ+-]+( [\d:]+)?")
_ENDS_IN_BLANK_LINE = re.compile(rb"\n[\s,;|]*\n$")


def footer_start(data: bytes, dialect: Dialect, opening: bytes) -> int:
    """Where the footer begins in `data`, the end of a file. `opening` is the start of its rows."""
    width = len(dialect.names)
    if width <= 1:
        return len(data)
    rows_start_with_numbers = _start_with_numbers(_cells(opening[:FOOTER_BYTES], dialect, most_rows=20))
    lines = data[-FOOTER_BYTES:].splitlines(keepends=True)
    if len(data) > FOOTER_BYTES:
        del lines[0]  # it may be only the end of a line
    footer = line_start = len(data)
    for line in reversed(lines):
        line_start -= len(line)
        rows = _cells(line, dialect, most_rows=1)
        if not rows:
            if footer < len(data):  # a blank line above a note
                footer = line_start
            continue
        cells = [cell.strip() for cell in rows[0]]
        if len(cells) == width and _has_total_label(cells):
            in_footer = _is_total(cells, data[:line_start], dialect, opening, is_whole_file=opening == data)
        else:
            below_blank_line = bool(_ENDS_IN_BLANK_LINE.search(data[max(line_start - 256, 0) : line_start]))
            in_footer = _is_note(line, cells, width, below_blank_line, rows_start_with_numbers)
        if not in_footer:
            break
        footer = line_start
    return footer


def _cells(data: bytes, dialect: Dialect, most_rows: int) -> list[list[str]]:
    return [row.cells for row in first_rows(data.decode(errors="replace"), dialect.delimiter, most_rows)]


def _start_with_numbers(rows: list[list[str]]) -> bool:
    numeric = [cells for cells in rows if _NUMBER_OR_TIME.fullmatch(cells[0].strip())]
    return 2 * len(numeric) > len(rows)


def _is_note(line: bytes, cells: list[str], width: int, below_blank_line: bool, rows_start_with_numbers: bool) -> bool:
    first = cells[0]
    rest = [cell for cell in cells[1:] if cell]
    has_open_quote = line.count(b'"') % 2 == 1
    if has_open_quote or looks_numeric(first):
        return False
    is_remark = _REMARK.search(first) is not None
    has_words = " " in first
    if len(cells) < width:  # it is no whole row, but a last line could be one that was cut off
        is_prose = has_words and not any(map(looks_numeric, rest))
        is_lone_cell = line.endswith(b"\n") and not rest
        return below_blank_line or is_remark or is_prose or is_lone_cell
    if rest:
        return False
    return is_remark or (has_words and (below_blank_line or rows_start_with_numbers))


def _has_total_label(cells: list[str]) -> bool:
    return any(_TOTAL.fullmatch(cell.strip()) for cell in cells[:_LABEL_CELLS])


def _is_total(cells: list[str], above: bytes, dialect: Dialect, opening: bytes, is_whole_file: bool) -> bool:
    """In a small file, a number must be its column's sum or mean. In a large one, the label must be new."""
    if not is_whole_file:
        label = next(filter(_TOTAL.fullmatch, cells)).encode()
        return label not in opening[: len(opening) // 2] and label not in above
    rows = _cells(above, dialect, most_rows=len(above))
    while rows and _has_total_label(rows[-1]):  # the other lines of the footer
        rows.pop()
    if len(rows) <= 1 or any(map(_has_total_label, rows)):
        return False
    is_mean = _MEAN.search(" ".join(cells[:_LABEL_CELLS])) is not None
    for index, cell in enumerate(cells):
        column = [row[index] for row in rows if len(row) > index]
        if any(_sums_up(cell, column, thousands, is_mean) for thousands in ",."):
            return True
    return False


def _sums_up(cell: str, column: list[str], thousands: str, is_mean: bool) -> bool:
    stated = _number(cell, thousands)
    values = [value for text in column if (value := _number(text, thousands)) is not None]
    if not stated or len(set(values)) <= 1:  # zeros and constants agree by chance
        return False
    expected = sum(values) / len(values) if is_mean else sum(values)
    return abs(stated - expected) <= _ROUNDING * abs(expected)


def _number(cell: str, thousands: str) -> float | None:
    with suppress(ValueError):
        return float(re.sub(rf"[\s$€£'{thousands}]", "", cell).replace(",", "."))
    return None
