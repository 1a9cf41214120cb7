"""Finding the header. It is the row that holds the names that were asked for, and it shows the delimiter."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from streamreg.core.errors import StreamregError, excerpt
from streamreg.sources import spelling
from streamreg.sources.base import folded, tidy
from streamreg.sources.csv.body import is_like_rows, is_word, numeric_columns, subheaders, with_gaps
from streamreg.sources.csv.decimals import ambiguous_points
from streamreg.sources.csv.dialect import Dialect, Row, first_rows, looks_numeric, squeezed, without_digits

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes", " ": "spaces"}
_TOP_ROWS = 3  # most headers are among these
_TITLE_ROWS = 1000  # and none is looked for below these
_BODY_ROWS = 20  # show how wide the data is
_SAMPLE_ROWS = 200  # show a column's levels and how its numbers are written
_SAMPLE_CHARACTERS = 1 << 15
_TYPING_ROWS = 12  # show which columns hold numbers
_PADDING_CHARACTERS = 1 << 16
_NAMES_ROWS = re.compile(r"(.*[\W_])?(id|name|index|row|no|n|t|time|day|step)", re.IGNORECASE)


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
    aligned: bool
    names: list[str]
    body: list[list[str]]  # the rows below it


def find_header(
    text: str, wanted: Sequence[str], delimiter: str | None, na: frozenset[str] = frozenset()
) -> Dialect | None:
    """None if the text has no row. `na` are the user's own spellings of missing."""
    folded_names = set(map(folded, wanted))
    best = _search(text, folded_names, delimiter)
    if best is None:
        return None
    line = best.row.last_line
    *above, header_text, rest = (text + "\n").split("\n", line)
    names = _fitted(best.names, best.body, header_text, best.delimiter)
    rows = _rows(_head(rest), best.delimiter, best.aligned, _SAMPLE_ROWS, len(names))
    rows = [Row(row.last_line, with_gaps([cell.strip() for cell in row.cells], na)) for row in rows]
    titles = _rows("\n".join(above), best.delimiter, best.aligned, len(above))
    dialect = Dialect(
        best.delimiter,
        names,
        header_lines=line,
        aligned=best.aligned,
        padded=not best.aligned and _is_padded(text, best.delimiter),
        has_wanted_name=best.score.wanted_names > 0,
        na=na,
        titles=frozenset(without_digits(title.cells) for title in titles),
    )
    if dialect.aligned:
        dialect.notes.append("columns aligned with spaces")
    elif dialect.delimiter != ",":
        dialect.notes.append(f"separated by {_DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))}")
    if line > 1:
        dialect.notes.append(f"header on line {line}")
    if len(dialect.names) > len(best.names) and not dialect.names[0]:
        dialect.notes.append("row names in the first field")
    _study_rows(dialect, rows, rest, folded_names)
    return dialect


def check_header(dialect: Dialect, name: str) -> None:
    cells = [cell for cell in dialect.names if cell]
    mostly_numbers = 2 * sum(map(looks_numeric, cells)) >= len(cells)
    if dialect.header_is_data or (mostly_numbers and not dialect.has_wanted_name):
        raise StreamregError(f"{name} has no header: its first row holds data; add a row of column names")


def _head(text: str) -> str:
    """Enough whole lines for a sample, and few of a wide file."""
    end = text.find("\n", _SAMPLE_CHARACTERS)
    first_lines = text.split("\n", _TYPING_ROWS)[:_TYPING_ROWS]
    return text if end < 0 else text[: max(end, sum(len(line) + 1 for line in first_lines))]


def _rows(text: str, delimiter: str, aligned: bool, most: int, width: int | None = None) -> list[Row]:
    return first_rows(squeezed(text.encode(), width).decode() if aligned else text, delimiter, most)


def _study_rows(dialect: Dialect, rows: list[Row], text: str, wanted: set[str]) -> None:
    """Note what the first `rows` of the `text` below the header show."""
    width = len(dialect.names)
    whole = [row.cells for row in rows if len(row.cells) == width]
    hash_rows = sum(cells[0].startswith("#") and not cells[0].startswith("# ") for cells in whole)
    dialect.has_hash_rows = 2 * hash_rows > len(whole)
    # The first few may be units, unless they are all that there is.
    later_rows = whole[min(len(whole) // 2, _TYPING_ROWS) :]
    dialect.numeric = numeric_columns(later_rows[:_TYPING_ROWS])
    dialect.header_is_data = is_like_rows(dialect.names, whole[:_BODY_ROWS], dialect.numeric, wanted)
    if found := subheaders(rows, width, dialect.numeric):
        first = excerpt(dialect.delimiter.join(found[0].cells))
        dialect.header_lines += found[-1].last_line
        dialect.notes.append(f"{len(found)} row(s) of units or sub-headers, from {first}")
    for index in dialect.numeric:
        amounts = "".join(cells[index] for cells in whole[len(found) :])
        if sign := re.search(spelling.CURRENCY, amounts):
            dialect.currencies[index] = sign[0]
    if dialect.delimiter == "," and '"' not in text:
        last_lines = text[-_SAMPLE_CHARACTERS:].splitlines()[1:][-_SAMPLE_ROWS:]  # the file may be sorted
        last_rows = [line.split(",") for line in last_lines if line.count(",") == width - 1]
        dialect.decimals = ambiguous_points(whole + last_rows)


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
        aligned = delimiter == " " and _is_aligned(rows)
        if aligned:
            top = "\n".join(text.split("\n", most_rows)[:most_rows])
            rows = _rows(top, delimiter, aligned, most_rows)
        usual_width = _usual_width(rows)
        for index, row in enumerate(rows):
            names = [tidy(cell) for cell in row.cells]
            is_comment = names[0].startswith("#") and names[0].casefold() not in wanted
            if is_comment:
                names = _uncommented(names, delimiter, wanted)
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
                best = _Candidate(score, row, delimiter, aligned, names, body)
    return best


def _is_aligned(rows: list[Row]) -> bool:
    """Whether runs of spaces are padding. Between single spaces they are empty cells, which leave rows as wide."""
    rows = [row for row in rows if not row.cells[0].startswith("#")]
    widths = Counter(len(row.cells) for row in rows)
    filled_widths = Counter(len(row.cells) - row.cells.count("") for row in rows)
    if filled_widths == widths:
        return False
    return max(filled_widths.values()) >= max(widths.values())


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows[-_BODY_ROWS:] if not row.cells[0].startswith("#"))
    return max(widths, key=widths.__getitem__, default=0)


def _uncommented(names: list[str], delimiter: str, wanted: set[str]) -> list[str]:
    """NumPy writes a header as a comment."""
    if delimiter == " " and names[0] == "#":
        return names[1:] or names
    if names[0][1:].casefold() in wanted:
        return [names[0][1:], *names[1:]]
    return [names[0].removeprefix("# "), *names[1:]]


def _count_named(names: list[str]) -> int:
    named = len(names) - names.count("")
    lacks_only_index_name = not names[0] and named == len(names) - 1
    return len(names) if lacks_only_index_name else named


def _has_number(cells: list[str]) -> bool:
    return any(looks_numeric(cell.strip()) for cell in cells)


def _fitted(names: list[str], body: list[list[str]], header_text: str, delimiter: str) -> list[str]:
    """Allow for rows that all have one field more, or fewer, than their header."""
    surplus = {len(cells) - len(names) for cells in body}
    if surplus == {1}:
        rows_end_in_delimiter = not any(cells[-1].strip() for cells in body)
        if rows_end_in_delimiter:
            return [*names, ""]
        if _are_row_names([cells[0] for cells in body], names[0], header_text, delimiter):
            return ["", *names]
    if surplus == {-1} and not names[-1]:
        return names[:-1]
    return names


def _are_row_names(first_cells: list[str], first_name: str, header_text: str, delimiter: str) -> bool:
    """R and pandas print a name for each row, and none for that column."""
    if len(set(first_cells)) < len(first_cells):
        return False
    if header_text.startswith(('"', " ")):
        return True
    if len(first_cells) < 2 or _NAMES_ROWS.fullmatch(first_name):  # then it is the last name that is missing
        return False
    if all(map(is_word, first_cells)):
        return True
    if delimiter != ",":
        return all(map(str.isdecimal, first_cells))
    # A surplus comma may be a decimal mark, so only a plain count will do.
    return first_cells == [str(number) for number in range(1, len(first_cells) + 1)]


def _is_padded(text: str, delimiter: str) -> bool:
    if delimiter + ' "' not in text:
        return False
    with suppress(csv.Error):
        rows = csv.reader(io.StringIO(text[:_PADDING_CHARACTERS], newline="\n"), delimiter=delimiter)
        return any(cell.startswith(' "') for cells in rows for cell in cells)
    return False
