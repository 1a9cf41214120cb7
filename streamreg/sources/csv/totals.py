"""Whether a first or last row, often named Total or ALL, is a total. It is data unless its cells show otherwise."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from streamreg.sources.csv.body import is_gap
from streamreg.sources.csv.dialect import Dialect

_LABEL_CELLS = 3  # a total's label is among the first cells
_ROUNDING = 0.005  # of a sum whose terms were rounded, relative
_COARSEST_MEAN = 0.05  # relative; rounded further, a mean is like any value of its column
_STANDARD_ERRORS = 4  # between a column's mean and that of its first rows
_FEWEST_ROWS = 3  # with fewer, all columns must add up
_FAR_BEYOND = 20  # times the largest value
_PROVING_TERMS = 8  # of a sum that needs no label
_PROVING_SUMS = 2
_BEYOND_GROWTH = 2.5  # times the largest term; in a column that doubles, each value is the sum of those above
_TOTAL = re.compile(
    r"((grand |sub-?)?totals?( \(.*\)| g[eé]n[eé]ral)?|sum(me|a|ma)?|average|mean|all|overall|(ins)?gesamt"
    r"|gesamt(summe|ergebnis)|total[et]|totaal|razem|toplam|итого|всего|合計|合计|総計|总计|總計|합계):?",
    re.IGNORECASE,
)
_MEAN = re.compile("average|mean", re.IGNORECASE)
_NEGATIVE = re.compile(r"^\((.*)\)$|^(.*)-$|^[−–](.*)$")


class _Claim(NamedTuple):
    """A number in the last row, and those above it."""

    stated: float
    rounding: float  # half of its last digit
    values: list[float]

    def is_sum(self) -> bool:
        total = sum(self.values)
        has_terms = np.count_nonzero(self.values) > 1
        return bool(has_terms) and abs(self.stated - total) <= _ROUNDING * abs(total)

    def proves_sum(self) -> bool:
        """Whether so many terms add up so closely that it is no chance."""
        terms = np.count_nonzero(self.values)
        is_close = abs(self.stated - sum(self.values)) <= self.rounding * math.sqrt(terms)
        return bool(terms >= _PROVING_TERMS and is_close and self.is_sum() and self.is_beyond(_BEYOND_GROWTH))

    def is_next_count(self) -> bool:
        """As 3 is after 0, 1 and 2, whose sum it is by chance."""
        return bool((np.diff([*self.values, self.stated]) == 1).all())

    def is_mean(self, standard_errors: float = 0) -> bool:
        if len(set(self.values)) == 1:  # constants agree by chance
            return False
        rounding = min(self.rounding, _COARSEST_MEAN * abs(self.stated))
        sampling = standard_errors * np.std(self.values) / math.sqrt(len(self.values))
        return bool(abs(self.stated - np.mean(self.values)) <= rounding + sampling)

    def is_beyond(self, times: float) -> bool:
        return abs(self.stated) > times * max(map(abs, self.values))

    def holds_part(self) -> bool:
        """Whether it could be the sum of a longer column that starts with these values."""
        return self.is_beyond(_FAR_BEYOND) and abs(self.stated) >= (1 - _ROUNDING) * abs(sum(self.values))


def total_label(cells: list[str]) -> str | None:
    return next(filter(_TOTAL.fullmatch, map(str.strip, cells[:_LABEL_CELLS])), None)


def cannot_be_data(cells: list[str], dialect: Dialect) -> bool:
    """Whether the label stands where rows have numbers or times."""
    return any(_TOTAL.fullmatch(cells[index]) for index in dialect.numeric if index < _LABEL_CELLS)


def sums_up(cells: list[str], rows: list[list[str]], are_all_rows: bool) -> bool:
    """Whether `cells` are a summary of the `rows` above them, which may be only some of the rows."""
    label = total_label(cells)
    while rows and total_label(rows[-1]) not in (None, label):  # the other lines of the footer
        rows = rows[:-1]
    if not rows or any(map(total_label, rows)):  # the label is a level
        return False
    return _is_lone_figure(cells) or adds_up(cells, rows, are_all_rows)


def adds_up(cells: list[str], rows: list[list[str]], are_all_rows: bool) -> bool:
    """Whether the numbers in `cells` are the sums or means of the `rows`, which may be only the first ones."""
    says_mean = _MEAN.match(total_label(cells) or "") is not None
    for thousands in ",.":
        claims = _claims(cells, rows, thousands)
        if not are_all_rows and says_mean:
            agrees = any(claim.is_mean(_STANDARD_ERRORS) for claim in claims)
        elif not are_all_rows:
            agrees = any(claim.holds_part() for claim in claims)
        elif len(rows) < _FEWEST_ROWS:
            agrees = len(claims) > 1 and all(claim.is_sum() for claim in claims)
        elif says_mean:
            agrees = any(claim.is_mean() for claim in claims)
        else:
            has_sum = any(claim.is_sum() and not claim.is_next_count() for claim in claims)
            all_are_means = len(claims) > 1 and all(claim.is_mean() for claim in claims)
            agrees = has_sum or all_are_means
        if agrees:
            return True
    return False


def towers_over(cells: list[str], rows: list[list[str]]) -> bool:
    """A quick test, on a few of the rows, of whether `proves_total` can hold."""
    return _holds_in_columns(lambda claim: claim.is_beyond(_BEYOND_GROWTH), cells, rows)


def proves_total(cells: list[str], rows: list[list[str]]) -> bool:
    """Whether `cells` are the sums of all the `rows` above them, under any label or none."""
    return _holds_in_columns(_Claim.proves_sum, cells, rows)


def _holds_in_columns(test: Callable[[_Claim], bool], cells: list[str], rows: list[list[str]]) -> bool:
    return any(sum(map(test, _claims(cells, rows, thousands))) >= _PROVING_SUMS for thousands in ",.")


def _is_lone_figure(cells: list[str]) -> bool:
    """Beside the label stand blanks and one value at most, so the row lacks either its target or all its features."""
    filled = sum(not is_gap(cell) for cell in cells)
    return filled <= 2 and "" in cells


def _claims(cells: list[str], rows: list[list[str]], thousands: str) -> list[_Claim]:
    decimal = "." if thousands == "," else ","
    claims = []
    for index, cell in enumerate(cells):
        stated = _number(cell, thousands)
        if not stated:  # zeros agree by chance
            continue
        numbers = (_number(row[index], thousands) for row in rows if len(row) > index)
        values = [value for value in numbers if value is not None]
        places = sum(map(str.isdigit, cell.partition(decimal)[2]))
        if values:
            claims.append(_Claim(stated, 0.51 * 10.0**-places, values))
    return claims


def _number(cell: str, thousands: str) -> float | None:
    bare = re.sub(rf"[\s$€£¥₹%'’{thousands}]", "", cell).replace(",", ".")
    with suppress(ValueError):
        number = float(_NEGATIVE.sub(r"-\1\2\3", bare))
        return number if math.isfinite(number) else None
    return None
