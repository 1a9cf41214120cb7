"""Finding the header. It is the row that holds the names that were asked for, and it shows the delimiter."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from streamreg.core.errors import StreamregError
from streamreg.sources.base import folded, tidy
from streamreg.sources.csv.dialect import Dialect, Row, first_rows, looks_numeric

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes", " ": "spaces"}
_TOP_ROWS = 3  # most headers are among these
_TITLE_ROWS = 1000  # and none is looked for below these
_BODY_ROWS = 20  # show how wide the data is
_PADDING_CHARACTERS = 1 << 16


class _Score(NamedTuple):
    """How much a row looks like the header. Scores compare field by field, so the weightiest comes first."""

    wanted_names: int
    has_usual_width: bool
    has_several_names: bool
    is_mostly_named: bool
    has_no_number: bool
    is_as_wide_as_next_rows: bool
    opens_numeric_block: bool
    is_no_comment: bool


class _Candidate(NamedTuple):
    score: _Score
    row: Row
    delimiter: str
    names: list[str]
    body: list[list[str]]  # the rows below it


def find_header(text: str, wanted: Sequence[str], delimiter: str | None) -> Dialect | None:
    """None if the text has no row."""
    best = _search(text, set(map(folded, wanted)), delimiter)
    if best is None:
        return None
    line = best.row.last_line
    header_text = text.split("\n", line)[line - 1]
    dialect = Dialect(
        best.delimiter,
        _aligned(best.names, best.body, header_text),
        header_lines=line,
        padded=_is_padded(text, best.delimiter),
        has_wanted_name=best.score.wanted_names > 0,
    )
    if dialect.delimiter != ",":
        dialect.notes.append(f"separated by {_DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))}")
    if line > 1:
        dialect.notes.append(f"header on line {line}")
    return dialect


def check_header(dialect: Dialect, name: str) -> None:
    cells = [cell for cell in dialect.names if cell]
    numbers = sum(map(looks_numeric, cells))
    if not dialect.has_wanted_name and 2 * numbers >= len(cells):
        raise StreamregError(
            f"{name} has no header: line {dialect.header_lines} holds numbers; add a row of column names"
        )


def _search(text: str, wanted: set[str], given_delimiter: str | None) -> _Candidate | None:
    """Look at the top first, and further only if the header is not plainly there."""
    delimiters = [given_delimiter] if given_delimiter else list(_DELIMITERS)
    top = "\n".join(text.split("\n", _TOP_ROWS)[:_TOP_ROWS])
    # Any title has spaces, so only a longer look can show that they are the delimiter.
    in_top = [delimiter for delimiter in delimiters if delimiter in top and (given_delimiter or delimiter != " ")]
    best = _best_candidate(top, wanted, in_top, _TOP_ROWS)
    if best is not None and best.score.wanted_names >= len(wanted) and all(best.score):
        return best
    # The first is tried in any case, since a file of one column has no delimiter.
    in_text = [delimiter for delimiter in delimiters if delimiter in text or delimiter == delimiters[0]]
    return _best_candidate(text, wanted, in_text, _TITLE_ROWS)


def _best_candidate(text: str, wanted: set[str], delimiters: Sequence[str], most_rows: int) -> _Candidate | None:
    """The row that looks most like the header. Of equals, the first."""
    best: _Candidate | None = None
    for delimiter in delimiters:
        rows = first_rows(text, delimiter, most_rows)
        usual_width = _usual_width(rows)
        for index, row in enumerate(rows):
            names = [tidy(cell) for cell in row.cells]
            is_comment = names[0].startswith("#") and names[0].casefold() not in wanted
            if is_comment:
                names = _uncommented(names, delimiter)
            hits = len(wanted.intersection(name.casefold() for name in names))
            if best is not None:
                is_repeat = row.cells == best.row.cells and not is_comment
                if is_repeat or hits < best.score.wanted_names:
                    continue
            body = [below.cells for below in rows[index + 1 : index + 1 + _BODY_ROWS]]
            named = _count_named(names)
            opens_block = index == 0 or row.last_line > rows[index - 1].last_line + 1  # as below metadata
            numbers_follow = bool(body) and _has_number(body[0])
            # The two tests for numbers tell apart rows that hold a wanted name. Other rows pass them.
            score = _Score(
                wanted_names=hits,
                has_usual_width=abs(len(names) - usual_width) <= 1 and (delimiter != " " or hits > 0),
                has_several_names=named > 1,
                is_mostly_named=2 * named > len(names),
                has_no_number=hits == 0 or not _has_number(row.cells),
                is_as_wide_as_next_rows=all(len(cells) == len(names) for cells in body[:2]),
                opens_numeric_block=hits == 0 or (opens_block and numbers_follow),
                is_no_comment=not is_comment,
            )
            if best is None or score > best.score:
                best = _Candidate(score, row, delimiter, names, body)
    return best


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows[-_BODY_ROWS:] if not row.cells[0].startswith("#"))
    return max(widths, key=widths.__getitem__, default=0)


def _uncommented(names: list[str], delimiter: str) -> list[str]:
    """NumPy writes a header as a comment."""
    if delimiter == " " and names[0] == "#":
        return names[1:] or names
    return [names[0].removeprefix("# "), *names[1:]]


def _count_named(names: list[str]) -> int:
    named = len(names) - names.count("")
    lacks_only_index_name = not names[0] and named == len(names) - 1
    return len(names) if lacks_only_index_name else named


def _has_number(cells: list[str]) -> bool:
    return any(looks_numeric(cell.strip()) for cell in cells)


def _aligned(names: list[str], body: list[list[str]], header_text: str) -> list[str]:
    """Allow for rows that all have one field more, or fewer, than their header."""
    surplus = {len(cells) - len(names) for cells in body}
    if surplus == {1}:
        rows_end_in_delimiter = not any(cells[-1].strip() for cells in body)
        if rows_end_in_delimiter:
            return [*names, ""]
        first_cells_differ = len({cells[0] for cells in body}) == len(body)
        if header_text.startswith('"') and first_cells_differ:  # R's row names
            return ["", *names]
    if surplus == {-1} and not names[-1]:
        return names[:-1]
    return names


def _is_padded(text: str, delimiter: str) -> bool:
    if delimiter + ' "' not in text:
        return False
    with suppress(csv.Error):
        rows = csv.reader(io.StringIO(text[:_PADDING_CHARACTERS], newline="\n"), delimiter=delimiter)
        return any(cell.startswith(' "') for cells in rows for cell in cells)
    return False
