"""What a formula's `lag` and `trailing` ask of earlier rows, and which of them would see the future."""

from collections.abc import Iterable
from typing import NamedTuple

from streamreg.core import limits
from streamreg.core.errors import StreamregError, excerpt
from streamreg.features.factors import (
    PAST_FUNCTIONS,
    Expression,
    Factor,
    Past,
    columns_in,
    pasts_in,
    present_columns_in,
)


class Delay(NamedTuple):
    """As `DelayLine` has it: a label is known to the rows whose clock is `wait` or more past that of its own."""

    wait: float = 0.0
    by_time: bool = False  # otherwise the clock counts rows


def reads(past: Past, column: str) -> bool:
    return column in columns_in(past.argument)


def origins_of(factor: Factor) -> list[str]:
    """What a factor's missing values come from. Two lags of one column lack different rows, as two columns do."""
    present = [name for argument in factor.arguments for name in present_columns_in(argument)]
    return present + [past.key for past in factor.pasts]


def without_pasts(expression: Expression) -> Expression:
    """With the row's own value in place of each earlier one, which has about the same range."""
    if not isinstance(expression, list):
        return expression
    if expression[0] in PAST_FUNCTIONS:
        return without_pasts(expression[1])
    return [expression[0], *map(without_pasts, expression[1:])]


def check_pasts(pasts: Iterable[Past], response: Expression, delay: Delay) -> None:
    if any(pasts_in(response)):
        raise StreamregError("lag and trailing are for the right side of a formula")
    target = next(columns_in(response))
    for past in pasts:
        if any(pasts_in(past.argument)):
            raise StreamregError("lag and trailing cannot be inside each other; use one with a longer span")
        if past.rows > limits.HISTORY_ROWS:
            raise StreamregError(f"{past.function} reaches back at most {limits.HISTORY_ROWS:,} rows; shorten it")
        span = past.seconds if delay.by_time else past.rows  # 0 in the other unit, where only the rows can tell
        if reads(past, target) and 0 < span < delay.wait:
            raise shorter_than_delay(past, target, delay)


def shorter_than_delay(past: Past, target: str, delay: Delay, place: str = "") -> StreamregError:
    span = f"{past.seconds:g} s" if past.seconds else f"{past.rows:,} row{'s' * (past.rows > 1)}"
    least = f"{delay.wait:g} s" if delay.by_time else f"{delay.wait:,.0f} rows"
    if not delay.by_time:
        least += f", since a label comes only after {delay.wait - 1:,.0f} more rows have been predicted"
    return StreamregError(
        f"{place}{past.function} of the target {excerpt(target)} by {span} is shorter than --delay allows, so it "
        f"would see a label before its arrival; reach back at least {least}"
    )
