"""What a file's first rows look like, and so which lines are not like them: units, comments and headers."""

import re
from collections import Counter

from streamreg.sources import spelling
from streamreg.sources.csv.dialect import Dialect, Row

_MOST_SUBHEADERS = 6
_FEWEST_LEVEL_ROWS = 20  # that can show all of a column's levels
_VALUE = re.compile(
    rf"[-+−–(<>~≤≥\s]*(?:{spelling.CURRENCY}[-\s]*)?[.,]?\d[-+\d.,:/'’\sTZeE]*[%)]?{spelling.CURRENCY}?"
)
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")
_IN_THOUSANDS = re.compile(rf"\(?({spelling.CURRENCY} ?['’]?|['’])000\)?|\(000\)")
_RULE = re.compile(r"[-=+:|\s]*(---|===)[-=+:|\s]*")
_YEAR = re.compile(r"(19|20)\d\d")

Cells = list[str]  # trimmed


def is_value(cell: str) -> bool:
    """Whether it is a number or a time, in any spelling."""
    return _VALUE.fullmatch(cell) is not None


def is_year(cell: str) -> bool:
    """Years name the columns of a wide table."""
    return _YEAR.fullmatch(cell) is not None


def is_gap(cell: str) -> bool:
    return cell.lower() in spelling.NOT_NUMBERS


def is_word(cell: str) -> bool:
    return not is_value(cell) and not is_gap(cell)


def with_gaps(cells: Cells, na: frozenset[str]) -> Cells:
    """The user's own words for missing, in a spelling that `is_gap` knows."""
    if not na:
        return cells
    return ["NA" if cell.lower() in na and is_word(cell) else cell for cell in cells]


def numeric_columns(rows: list[Cells]) -> frozenset[int]:
    """The columns in which most cells that hold anything are values."""
    numeric = set()
    for index, column in enumerate(zip(*rows, strict=True)):
        present = [cell for cell in column if not is_gap(cell)]
        if 2 * sum(map(is_value, present)) > len(present):
            numeric.add(index)
    return frozenset(numeric)


def subheaders(rows: list[Row], width: int, numeric: frozenset[int]) -> list[Row]:
    """The rows of units, questions or dashes at the top of `rows`."""
    found = []
    for index, row in enumerate(rows[:_MOST_SUBHEADERS]):
        below = [other.cells for other in rows[index + 1 :] if len(other.cells) == width]
        is_rule = width > 1 and _RULE.fullmatch("".join(row.cells)) and not all(map(is_gap, row.cells))
        if not is_rule and not (len(row.cells) == width and _is_subheader(row.cells, below, numeric)):
            break
        found.append(row)
    return found


def _is_subheader(cells: Cells, below: list[Cells], numeric: frozenset[int]) -> bool:
    """One word among numbers is only a bad value. It takes a second sign to show that the row is no data."""
    if not below:
        return False
    if _numbers_columns(cells):
        return True
    if any(is_value(cells[index]) and not _IN_THOUSANDS.fullmatch(cells[index]) for index in numeric):
        return False
    words = {index: cell for index, cell in enumerate(cells) if not is_gap(cell)}
    # Further sub-headers may repeat a word, so the rows just below do not count if there are others.
    rows = below[_MOST_SUBHEADERS:] or below[-1:]
    columns = {index: Counter(row[index] for row in rows) for index in words}
    if any(word in columns[index] for index, word in words.items()):
        return False
    units = [word for index, word in words.items() if index in numeric]
    level_counts = [len(columns[index]) for index in words.keys() - numeric if _shows_all_levels(columns[index])]
    if len(units) == 1:
        stands_alone = len(words) == 1 and len(cells) > 1
        return stands_alone or bool(level_counts) or _BRACKETED.fullmatch(units[0]) is not None
    if units:
        return True
    if len(level_counts) < 2 or any(row[index] == word for row in below for index, word in words.items()):
        return False
    repeats_a_word = len(set(words.values())) < len(words)
    asks = any(word.endswith("?") for word in words.values())
    return repeats_a_word or asks or 2 in level_counts


def _numbers_columns(cells: Cells) -> bool:
    """As (1), (2), (3) do in official tables. An accountant would mean -1, -2 and -3."""
    return len(cells) > 2 and cells == [f"({number})" for number in range(1, len(cells) + 1)]


def _shows_all_levels(column: Counter[str]) -> bool:
    """Where no level is rare, a new one is not to be expected."""
    return column.total() >= _FEWEST_LEVEL_ROWS and min(column.values()) > 2


def is_like_rows(names: Cells, rows: list[Cells], numeric: frozenset[int], wanted: set[str]) -> bool:
    """Whether what was taken for the header is a row of data."""
    others = [row for row in rows if row != names]
    recurring = [name for index, name in enumerate(names) if name and any(row[index] == name for row in others)]
    over_numbers = [names[index] for index in numeric if not is_gap(names[index])]
    only_years = all(map(is_year, over_numbers))
    has_values = not only_years and all(map(is_value, over_numbers))
    hits = [name for name in names if name.casefold() in wanted]
    if hits:  # a level may be spelt like a name, as y is beside n
        return has_values and all(name in recurring and is_word(name) for name in hits)
    return has_values or 2 * len(recurring) > len(names)


def is_comment(line: str, dialect: Dialect) -> bool:
    """For a line that starts with # and has as many fields as a row. `#1,2,3` and `# of cars,2,3` are rows."""
    first, *rest = line.rstrip().split(dialect.delimiter)
    if is_gap(first.strip()):  # such as #N/A
        return False
    in_numeric = [cell.strip() for index, cell in enumerate(rest, 1) if index in dialect.numeric]
    if any(map(is_word, in_numeric)) and not any(map(is_value, in_numeric)):
        return True
    if not first.startswith(("# ", "##")) and first != "#":
        return False
    is_prose = all(cell.startswith(" ") for cell in rest if cell) and any(is_word(cell.strip()) for cell in rest)
    return 0 in dialect.numeric or is_prose or not any(rest)
