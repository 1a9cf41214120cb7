"""Numeric columns, a formula's functions and its bases in SQL."""

import itertools
import math
import sys
from collections.abc import Callable

from streamreg.core.errors import excerpt
from streamreg.features import calendar, cells, kinds
from streamreg.features.factors import CLOCK, PAST_FUNCTIONS, Expression, Factor
from streamreg.features.schema import Schema
from streamreg.model.sql import syntax
from streamreg.model.sql.syntax import NULL, ZERO, Value, case, made_of, number, text, total

_REMAINDER_FLIPS = "CASE WHEN sign(mod({0}, {1})) * sign({1}) < 0 THEN 1e0 ELSE 0e0 END"  # mod rounds towards zero
_TRUTH = "CASE WHEN {} THEN 1e0 ELSE 0e0 END"
# What is not finite stays so in these, so that only their result needs a test.
_ARITHMETIC = {"+": "({0} + {1})", "-": "({0} - {1})", "*": "({0} * {1})", "negative": "(-{0})"}
_FUNCTIONS = {
    **{name: name + "({0})" for name in ("exp", "log2", "log10", "sqrt", "abs", "sin", "cos", "tan", "tanh")},
    **{name: name + "({0})" for name in ("floor", "ceil")},
    **{sign: _TRUTH.format(f"{{0}} {sign} {{1}}") for sign in ("<", "<=", ">", ">=")},
    "==": _TRUTH.format("{0} = {1}"),
    "!=": _TRUTH.format("{0} <> {1}"),
    "&": _TRUTH.format("{0} <> 0 AND {1} <> 0"),
    "|": _TRUTH.format("{0} <> 0 OR {1} <> 0"),
    "/": "({0} / {1})",
    "^": "power({0}, {1})",
    "%": f"(mod({{0}}, {{1}}) + {{1}} * {_REMAINDER_FLIPS})",
    "//": f"(round(({{0}} - mod({{0}}, {{1}})) / {{1}}) - {_REMAINDER_FLIPS})",
    "log": "ln({0})",
    "log1p": "CASE WHEN abs({0}) < 1e-5 THEN {0} * (1 - {0} / 2 + {0} * {0} / 3) ELSE ln(1 + {0}) END",
    "expm1": "CASE WHEN abs({0}) < 1e-5 THEN {0} * (1 + {0} / 2 + {0} * {0} / 6) ELSE exp({0}) - 1 END",
    "sign": "(1e0 * sign({0}))",
    "minimum": "CASE WHEN {0} < {1} THEN {0} ELSE {1} END",
    "maximum": "CASE WHEN {0} > {1} THEN {0} ELSE {1} END",
}
# Where a database might raise an error.
_UNDEFINED = {
    **dict.fromkeys(["log", "log2", "log10"], "{0} <= 0"),
    **dict.fromkeys(["/", "%", "//"], "{1} = 0"),
    "log1p": "{0} <= -1",
    "sqrt": "{0} < 0",
    "^": "({0} = 0 AND {1} < 0) OR ({0} < 0 AND {1} <> floor({1}))",
}
_MAY_OVERFLOW = {*_ARITHMETIC, "/", "//", "^", "exp", "expm1"}
_MARCH_OF_YEAR_0 = 719_468  # days before 1970


def is_not_finite(sql: str) -> str:
    """DuckDB's NaN is above all numbers, and SQLite's is NULL."""
    return f"coalesce(abs({sql}) > {number(sys.float_info.max)}, 1 = 1)"


def finite(value: Value) -> Value:
    return value.unless(is_not_finite(value.sql))


class Numbers:
    """Writes the numbers of a model's terms, and notes the columns that it has read as numbers."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.unreadable: dict[str, str] = {}  # by column, the test for text that SQLite would cast to a wrong number

    def column(self, column: str) -> Value:
        """It may be infinite."""
        vocabulary, cell = self.schema.vocabulary, syntax.name(column)
        is_text, word = f"typeof({cell}) IN ('text', 'VARCHAR')", f"lower(trim({syntax.as_text(cell)}))"
        is_word = f"NOT ({word} GLOB '*[0-9]*')"
        if vocabulary.na:
            is_word = f"({is_word} OR {syntax.among(word, map(text, sorted(vocabulary.na)))})"
        self.unreadable[column] = f"{is_text} AND NOT {is_word} AND trim({word}, '0123456789+-.e') <> ''"
        value = Value(f"CAST({cell} AS DOUBLE)", (f"{is_text} AND {is_word}",))
        if self.schema.kinds.get(column) == kinds.BOOLEAN:
            truths = dict.fromkeys(vocabulary.true, "1e0") | dict.fromkeys(vocabulary.false, ZERO)
            either = f"coalesce({syntax.lookup(word, truths)}, {value.or_else(NULL)})"
            return Value(either)
        if codes := cells.sentinels(vocabulary.na):
            return value.unless(syntax.among(value.sql, map(number, sorted(codes))))
        return value

    def of(self, expression: Expression, label: str) -> Value:
        """It is finite. `label` names its term in a refusal."""
        value = self._unchecked(expression, label)
        is_call = isinstance(expression, list)
        may_be_infinite = expression[0] in {*_MAY_OVERFLOW, CLOCK} if is_call else isinstance(expression, str)
        return finite(value) if may_be_infinite else value

    def _unchecked(self, expression: Expression, label: str) -> Value:
        if isinstance(expression, str):
            if self.schema.kinds.get(expression) == kinds.TIME:
                reason = "databases differ in how they read times and zones; fit on numbers that your query computes"
                raise syntax.no_form(f"the term {excerpt(label)}", reason)
            return self.column(expression)
        if not isinstance(expression, list):
            return Value(number(expression))
        function, *operands = expression
        if function in PAST_FUNCTIONS:
            reason = f"{function} needs earlier rows; fit on a column that your query computes with a window"
            raise syntax.no_form(f"the term {excerpt(label)}", reason)
        if function == CLOCK:
            return self._unchecked(operands[0], label)
        if function in calendar.FUNCTIONS:
            return _calendar_part(function, self.of(operands[0], label))
        read = self._unchecked if function in _ARITHMETIC else self.of
        arguments = [read(operand, label) for operand in operands]
        parts = [argument.sql for argument in arguments]
        value = made_of((_ARITHMETIC | _FUNCTIONS)[function].format(*parts), arguments)
        return value.unless(_UNDEFINED[function].format(*parts)) if function in _UNDEFINED else value

    def products(self, factors: list[Factor]) -> list[Value]:
        """Every product of one column from each of these numeric factors."""
        products = itertools.product(*map(self._basis, factors))
        return [finite(made_of(_product(columns), columns)) for columns in products]

    def _basis(self, factor: Factor) -> list[Value]:
        arguments = [self.of(argument, factor.label) for argument in factor.arguments]
        if factor.kind == "rbf":
            return _random_features(factor, arguments)
        if factor.kind not in _BASES:
            return arguments
        return [made_of(column, arguments) for column in _BASES[factor.kind](factor, arguments[0].sql)]


def _product(columns: tuple[Value, ...]) -> str:
    return columns[0].sql if len(columns) == 1 else f"({' * '.join(column.sql for column in columns)})"


def _cycled(sql: str, period: float) -> str:
    return f"({sql} - {number(period)} * floor({sql} / {number(period)}))"


def _calendar_part(function: str, time: Value) -> Value:
    days = f"floor(floor({time.sql}) / {number(calendar.DAY)})"
    if function == "hour":
        part = _cycled(f"floor(floor({time.sql}) / {number(calendar.HOUR)})", 24)
    elif function == "weekday":
        part = _cycled(f"({days} + {calendar.FIRST_WEEKDAY})", 7)
    else:
        part = _date_part(function, days)
    return made_of(part, [time]).unless(f"abs({time.sql}) > {number(calendar.LARGEST)}")


def _date_part(function: str, days: str) -> str:
    """Years are counted from March, so that a leap day is the last of its year, and in quarters of a day."""
    in_era = _cycled(f"({days} + {_MARCH_OF_YEAR_0})", 146_097)  # of 400 years
    in_century = f"(4 * floor(mod(4 * {in_era} + 3, 146097) / 4) + 3)"
    since_march = f"floor(mod({in_century}, 1461) / 4)"
    if function == "month":
        return f"(mod(floor((5 * {since_march} + 2) / 153) + 2, 12) + 1)"
    year = f"floor({in_century} / 1461)"
    is_leap = f"mod({year}, 4) = 0 AND ({year} > 0 OR {in_era} < 366)"
    return f"({since_march} + {case([(f'{since_march} >= 306', '-305'), (is_leap, '61')], '60')})"


def _powers(factor: Factor, x: str) -> list[str]:
    return [x, *(f"power({x}, {power})" for power in range(2, factor.options["degree"] + 1))]


def _harmonics(factor: Factor, x: str) -> list[str]:
    period = factor.options["period"]
    angle = f"({_cycled(x, period)} * {number(2 * math.pi / period)})"
    return [f"{wave}({k + 1} * {angle})" for k in range(factor.options["order"]) for wave in ("sin", "cos")]


def _wavelets(factor: Factor, x: str) -> list[str]:
    low, high, count = factor.options["lower_bound"], factor.options["upper_bound"], 2 ** factor.options["levels"]
    cell = f"({x} - {number(low)}) / {number(high - low)} * {count}"
    wavelets = []
    for start, middle, end in factor.wavelet_spans():
        outside = [f"{cell} < {start}"] * (start > 0) + [f"{cell} >= {end}"] * (end < count)
        wavelets.append(case([*((test, ZERO) for test in outside), (f"{cell} < {middle}", "1e0")], "-1e0"))
    return wavelets


def _splines(factor: Factor, x: str) -> list[str]:
    """Each is a polynomial between two knots, and a line beyond the bounds."""
    options, basis = factor.options, factor.spline_basis()
    breaks = sorted({options["lower_bound"], *options["knots"], options["upper_bound"]})

    def expansions(origin: float, degree: int) -> list[str]:
        by_power = [basis(origin, nu=power) / math.factorial(power) for power in range(degree + 1)]
        distance = f"{x} - {number(origin)}"
        return [
            total([f"{number(c)} * power({distance}, {power})" for power, c in enumerate(coefficients) if c])
            for coefficients in zip(*by_power, strict=True)
        ]

    inner = [expansions(origin, options["degree"]) for origin in breaks[:-1]]
    splines = []
    for pieces in zip(expansions(breaks[0], 1), *inner, expansions(breaks[-1], 1), strict=True):
        ends = zip(breaks, itertools.pairwise(pieces), strict=True)
        branches = [(f"{x} < {number(end)}", piece) for end, (piece, following) in ends if piece != following]
        splines.append(case(branches, pieces[-1]))
    return splines


def _random_features(factor: Factor, arguments: list[Value]) -> list[Value]:
    options = factor.options
    centred = [f"({x.sql} - {number(centre)})" for x, centre in zip(arguments, options["centre"], strict=True)]
    scale = number(math.sqrt(2 / len(options["phases"])))
    features = []
    for frequencies, phase in zip(options["frequencies"], options["phases"], strict=True):
        turns = [f"{number(frequency)} * {x}" for frequency, x in zip(frequencies, centred, strict=True)]
        angle = finite(made_of(total([number(phase), *turns]), arguments))
        features.append(made_of(f"(cos{angle.sql} * {scale})", [angle]))
    return features


_BASES: dict[str, Callable[[Factor, str], list[str]]] = {
    "poly": _powers,
    "fourier": _harmonics,
    "haar": _wavelets,
    "bs": _splines,
}
