"""Whether a last row named Total, ALL or the like is a total. It is data unless its cells show otherwise."""

import re
from contextlib import suppress
from typing import NamedTuple

from streamreg.sources.csv.dialect import Dialect

_LABEL_CELLS = 3  # a total's label is among the first cells
_ROUNDING = 0.005  # of a sum whose terms were rounded, relative
_FEWEST_ROWS = 3  # with fewer, any row may be the sum of the others
_FEWEST_ROWS_FOR_ONE_SUM = 5  # with fewer, all columns must add up
_FAR_BEYOND = 20  # times the largest value
_TOTAL = re.compile(r"((grand )?totals?|sum(me)?|average|mean|all|(ins)?gesamt):?", re.IGNORECASE)
_MEAN = re.compile("average|mean", re.IGNORECASE)


class _Claim(NamedTuple):
    """A number in the last row, and those above it."""

    stated: float
    rounding: float  # half of its last digit
    values: list[float]

    def is_sum(self) -> bool:
        total = sum(self.values)
        return abs(self.stated - total) <= _ROUNDING * abs(total)

    def is_mean(self) -> bool:
        return abs(self.stated - sum(self.values) / len(self.values)) <= self.rounding

    def is_beyond(self, times: float) -> bool:
        return abs(self.stated) > times * max(map(abs, self.values))

    def holds_part(self) -> bool:
        """Whether it could be the sum of a longer column that starts with these values."""
        return self.is_beyond(_FAR_BEYOND) and abs(self.stated) >= (1 - _ROUNDING) * abs(sum(self.values))


def has_total_label(cells: list[str]) -> bool:
    return any(_TOTAL.fullmatch(cell.strip()) for cell in cells[:_LABEL_CELLS])


def cannot_be_data(cells: list[str], dialect: Dialect) -> bool:
    """Whether the label stands where rows have numbers or times."""
    return any(_TOTAL.fullmatch(cells[index]) for index in dialect.numeric if index < _LABEL_CELLS)


def sums_up(cells: list[str], rows: list[list[str]], are_all_rows: bool) -> bool:
    """Whether `cells` agree with the `rows` above them too well for chance. Those may be only the first rows."""
    while rows and has_total_label(rows[-1]):  # the other lines of the footer
        rows = rows[:-1]
    if len(rows) < _FEWEST_ROWS or any(map(has_total_label, rows)):
        return False
    says_mean = _MEAN.search(" ".join(cells[:_LABEL_CELLS])) is not None
    for thousands in ",.":
        claims = _claims(cells, rows, thousands)
        if not are_all_rows:
            agrees = any(claim.holds_part() for claim in claims)
        elif says_mean:
            agrees = len(claims) > 1 and all(claim.is_mean() for claim in claims)
        else:
            all_add_up = len(claims) > 1 and all(claim.is_sum() for claim in claims)
            one_stands_out = any(claim.is_sum() and claim.is_beyond(1) for claim in claims)
            agrees = all_add_up or (one_stands_out and len(rows) >= _FEWEST_ROWS_FOR_ONE_SUM)
        if agrees:
            return True
    return False


def _claims(cells: list[str], rows: list[list[str]], thousands: str) -> list[_Claim]:
    decimal = "." if thousands == "," else ","
    claims = []
    for index, cell in enumerate(cells):
        stated = _number(cell, thousands)
        if not stated:  # zeros agree by chance, as constants do
            continue
        numbers = (_number(row[index], thousands) for row in rows if len(row) > index)
        values = [value for value in numbers if value is not None]
        places = sum(map(str.isdigit, cell.partition(decimal)[2]))
        if len(set(values)) > 1:
            claims.append(_Claim(stated, 0.51 * 10.0**-places, values))
    return claims


def _number(cell: str, thousands: str) -> float | None:
    with suppress(ValueError):
        return float(re.sub(rf"[\s$€£'{thousands}]", "", cell).replace(",", "."))
    return None
