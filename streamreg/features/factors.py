"""The parts that terms are multiplied from. Each is data, evaluated from a fixed list of functions."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.features import calendar

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

# An expression is a column's name, a number, or a list of a function's name and its arguments.
Expression = Any
FUNCTIONS: dict[str, np.ufunc] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "minimum": np.minimum,
    "maximum": np.maximum,
}
OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%": np.mod,
    "//": np.floor_divide,
    "negative": np.negative,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
_UFUNCS = FUNCTIONS | OPERATORS
# These look at earlier rows. Their second argument is a number of rows, or [SECONDS, a number].
PAST_FUNCTIONS = ("lag", "trailing")
SECONDS = "seconds"
CLOCK = "clock"  # [CLOCK, a column] is that time as its own clock shows it
_ROUNDING = 1e-12  # of a sine that should be zero


class Options(TypedDict, total=False):
    """A factor's settings: those from the formula, and those that `Factor.settle` adds."""

    base: str  # C; the level that the others are measured from
    absorbed: bool  # a fixed effect, written after |, whose levels tables leave out
    degree: int  # poly and bs
    raw: bool  # poly; accepted, as R has it, but only if true
    df: int  # bs
    knots: list[float]  # the inner ones
    lower_bound: float  # bs and haar
    upper_bound: float
    levels: int  # haar
    period: float  # fourier
    order: int
    features: int  # rbf
    bandwidth: float
    seed: int
    frequencies: list[list[float]]  # for each feature, one for each argument
    phases: list[float]
    centre: list[float]


def columns_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, list):
        for argument in expression[1:]:
            yield from columns_in(argument)


class Past(NamedTuple):
    """A call of `lag` or `trailing`. Either `rows` or `seconds` is 0."""

    function: str
    argument: Expression
    rows: int
    seconds: float
    key: str  # under which `evaluate` looks for its values


def key_of(expression: Expression) -> str:
    """The name of values that cannot be computed from the numbers in their row. No column has such a name."""
    return f"\0{expression!r}"


def calls_in(expression: Expression, functions: Collection[str]) -> Iterator[Expression]:
    """The calls of these functions, inner ones first."""
    if isinstance(expression, list):
        for argument in expression[1:]:
            yield from calls_in(argument, functions)
        if expression[0] in functions:
            yield expression


def pasts_in(expression: Expression) -> Iterator[Past]:
    """Inner ones first."""
    for call in calls_in(expression, PAST_FUNCTIONS):
        function, argument, span = call
        rows, seconds = (0, float(span[1])) if isinstance(span, list) else (int(span), 0.0)
        yield Past(function, argument, rows, seconds, key_of(call))


def present_columns_in(expression: Expression) -> Iterator[str]:
    """The columns whose value in the row itself is used."""
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, list) and expression[0] not in PAST_FUNCTIONS:
        for argument in expression[1:]:
            yield from present_columns_in(argument)


def clock_columns(expressions: Iterable[Expression]) -> dict[str, str]:
    """The columns whose clock is read, by the key under which `evaluate` looks for the readings."""
    return {key_of(call): call[1] for expression in expressions for call in calls_in(expression, [CLOCK])}


def on_the_clock(expression: Expression) -> Expression:
    """With each column's clock in place of its instant."""
    if isinstance(expression, str):
        return [CLOCK, expression]
    if not isinstance(expression, list) or expression[0] == CLOCK:
        return expression
    return [expression[0], *map(on_the_clock, expression[1:])]


def renamed(expression: Expression, rename: Callable[[str], Expression]) -> Expression:
    if isinstance(expression, list):
        return [expression[0], *(renamed(argument, rename) for argument in expression[1:])]
    return rename(expression) if isinstance(expression, str) else expression


def may_mean_pi(expression: Expression) -> bool:
    """An expression needs a column, so where `pi` is its only name, that is one."""
    return {"pi"} < set(columns_in(expression))


def with_pi(expression: Expression, names: list[str]) -> Expression:
    """With the number in place of `pi`, unless the data has a column of that name, as in R."""
    if "pi" in names or not may_mean_pi(expression):
        return expression
    for name in names:
        if name.casefold() == "pi":  # elsewhere, names match in any case
            raise StreamregError(f"pi in the formula may be the column {name!r}; write {name}, or np.pi for the number")
    return renamed(expression, lambda name: math.pi if name == "pi" else name)


def evaluate(expression: Expression, values: dict[str, np.ndarray]) -> np.ndarray:
    """The expression's value in each row, given its columns' values. A constant has no dimensions."""
    if isinstance(expression, str):
        return values[expression]
    if not isinstance(expression, list):
        return np.array(float(expression))
    name, *operands = expression
    if name in PAST_FUNCTIONS or name == CLOCK:
        return values[key_of(expression)]
    if name in calendar.FUNCTIONS:
        return calendar.part(name, evaluate(operands[0], values))
    function = _UFUNCS[name]
    arguments = [evaluate(operand, values) for operand in operands]
    with np.errstate(all="ignore"):
        # A ufunc would take a further argument as its output, and write over it.
        result = np.asarray(function(*arguments[: function.nin]), np.float64)
        for argument in arguments:  # what is missing stays so, though exp(-inf) and NaN > 0 have values
            finite = np.isfinite(argument)
            if not finite.all():
                result = np.where(finite, result, np.nan)
    return result


@dataclass
class Factor:
    """`kind` is "column" (numeric or categorical, as the data shows), "category", "value", or a basis such as "bs"."""

    kind: str
    label: str
    arguments: list[Expression]
    options: Options = field(default_factory=Options)

    @property
    def columns(self) -> list[str]:
        return [column for argument in self.arguments for column in columns_in(argument)]

    @property
    def pasts(self) -> list[Past]:
        return [past for argument in self.arguments for past in pasts_in(argument)]

    @property
    def has_bounds(self) -> bool:
        return self.kind in ("bs", "haar")

    @property
    def needs_rows(self) -> bool:
        """Whether the formula leaves something to be taken from the leading rows."""
        if self.kind == "rbf":
            return "bandwidth" not in self.options
        if self.kind == "bs":
            return not self.options.keys() >= {"knots", "lower_bound", "upper_bound"}
        if self.kind == "haar":
            return not self.options.keys() >= {"lower_bound", "upper_bound"}
        return False

    def names(self) -> list[str]:
        """The names of the columns that `evaluate` gives."""
        options = self.options
        if self.kind == "poly":
            return [self.label, *(f"{self.label}^{power}" for power in range(2, options["degree"] + 1))]
        if self.kind == "fourier":
            return [f"{self.label}[{wave}{k + 1}]" for k in range(options["order"]) for wave in ("sin", "cos")]
        if self.kind == "haar":
            count = 2 ** options["levels"] - 1
        elif self.kind == "bs":
            count = len(options["knots"]) + options["degree"]
        elif self.kind == "rbf":
            count = len(options["phases"])
        else:
            return [self.label]
        return [f"{self.label}[{k + 1}]" for k in range(count)]

    def settle(self, values: dict[str, np.ndarray]) -> None:
        """Fix bounds, knots or random features for good, taking from the leading rows what was not given."""
        points = self._complete_points(values) if self.needs_rows else np.empty((len(self.arguments), 0))
        if self.kind == "bs":
            self._place_knots(points)
        elif self.kind == "rbf":
            self._draw_features(points)
        elif self.kind == "haar":
            low, high = self._place_bounds(points)
            if low >= high:
                raise StreamregError(f"{self.label} would run from {low:g} to {high:g}; set both its bounds")

    def _complete_points(self, values: dict[str, np.ndarray]) -> np.ndarray:
        """The arguments' values, as (arguments, rows), in the rows that have them all."""
        points = np.array([evaluate(argument, values) for argument in self.arguments])
        points = points[:, np.isfinite(points).all(axis=0)]
        if not points.size or (points.min(axis=1) == points.max(axis=1)).any():
            remedies = {"bs": "knots, lower_bound and upper_bound", "haar": "lower_bound and upper_bound"}
            remedy = remedies.get(self.kind, "a bandwidth")
            raise StreamregError(f"{self.label} does not vary in the leading rows; give it {remedy}")
        return points

    def _place_bounds(self, points: np.ndarray) -> tuple[float, float]:
        options = self.options
        if "lower_bound" not in options:
            options["lower_bound"] = float(points.min())
        if "upper_bound" not in options:
            options["upper_bound"] = float(points.max())
        return options["lower_bound"], options["upper_bound"]

    def _place_knots(self, points: np.ndarray) -> None:
        options = self.options
        low, high = self._place_bounds(points)
        if "knots" not in options:
            inside = points[(points >= low) & (points <= high)]
            knot_count = options["df"] - options["degree"]
            shares = np.linspace(0, 1, knot_count + 2)[1:-1]
            knots = np.quantile(inside, shares) if inside.size else low + shares * (high - low)
            options["knots"] = [knot for knot in np.unique(knots).tolist() if low < knot < high]
        elif low >= high or not all(low < knot < high for knot in options["knots"]):
            raise StreamregError(f"the knots of {self.label} must lie inside {low:g} to {high:g}; set its bounds")
        options["knots"] = sorted(options["knots"])

    def _draw_features(self, points: np.ndarray) -> None:
        options = self.options
        count, dimensions = options["features"], len(self.arguments)
        if "bandwidth" in options:
            bandwidths = np.full(dimensions, options["bandwidth"], float)
            centre = np.zeros(dimensions)
        else:  # about half the typical distance between standardised points
            bandwidths = points.std(axis=1) * np.sqrt(dimensions / 2)
            centre = points.mean(axis=1)
        random = np.random.default_rng(options["seed"])
        options["frequencies"] = (random.normal(size=(count, dimensions)) / bandwidths).tolist()
        options["phases"] = random.uniform(0, 2 * np.pi, count).tolist()
        options["centre"] = centre.tolist()

    def evaluate(self, values: dict[str, np.ndarray]) -> list[np.ndarray]:
        arguments = [evaluate(argument, values) for argument in self.arguments]
        x = arguments[0]
        with np.errstate(all="ignore"):
            if self.kind == "poly":  # pow rounds once, where repeated products would round each time
                return [x, *(x**power for power in range(2, self.options["degree"] + 1))]
            if self.kind == "bs":
                return self._spline(x)
            if self.kind == "rbf":
                return self._fourier_features(arguments)
            if self.kind == "fourier":
                return self._harmonics(x)
            if self.kind == "haar":
                return self._wavelets(x)
        return [x]

    def outside(self, values: dict[str, np.ndarray]) -> int:
        """How many rows lie beyond the bounds."""
        x = evaluate(self.arguments[0], values)
        beyond = (x < self.options["lower_bound"]) | (x > self.options["upper_bound"])
        return int((beyond & np.isfinite(x)).sum())

    def _fourier_features(self, arguments: list[np.ndarray]) -> list[np.ndarray]:
        """√(2/n) cos(frequency · (x − centre) + phase), for each of the n features."""
        phases = np.array(self.options["phases"])
        by_argument = np.array(self.options["frequencies"]).T
        angles = np.repeat(phases[:, None], len(arguments[0]), axis=1)
        for x, frequencies, centre in zip(arguments, by_argument, self.options["centre"], strict=True):
            angles += frequencies[:, None] * (x - centre)
        return list(np.cos(angles, out=angles) * np.sqrt(2 / len(phases)))

    def _harmonics(self, x: np.ndarray) -> list[np.ndarray]:
        period = self.options["period"]
        angle = (x - period * np.floor(x / period)) * (2 * np.pi / period)
        waves = [wave((k + 1) * angle) for k in range(self.options["order"]) for wave in (np.sin, np.cos)]
        # A sine that is sampled only at its zeros must be constant, or its rounding would be fitted.
        return [np.where(np.abs(wave) < _ROUNDING, 0.0, wave) for wave in waves]

    def wavelet_spans(self) -> list[tuple[int, int, int]]:
        """Coarse to fine: each is 1 from its first cell, -1 from its middle one, and 0 from its end."""
        levels = self.options["levels"]
        widths = [2**level for level in range(levels, 0, -1)]
        return [(start, start + width // 2, start + width) for width in widths for start in range(0, 2**levels, width)]

    def _wavelets(self, x: np.ndarray) -> list[np.ndarray]:
        """Beyond the bounds they stay as they are in the outermost cells."""
        low, high, count = self.options["lower_bound"], self.options["upper_bound"], 2 ** self.options["levels"]
        cell = np.clip((x - low) / (high - low) * count, 0, count - 1)
        zero = x * 0  # NaN where x is missing
        return [
            zero + (cell >= start) - 2 * (cell >= middle) + (cell >= end) for start, middle, end in self.wavelet_spans()
        ]

    def spline_basis(self) -> "BSpline":
        """B-splines without the first, which the intercept stands for."""
        from scipy.interpolate import BSpline

        low, high = self.options["lower_bound"], self.options["upper_bound"]
        degree = self.options["degree"]
        knots = [low] * (degree + 1) + self.options["knots"] + [high] * (degree + 1)
        spline_count = len(knots) - degree - 1
        return BSpline(knots, np.eye(spline_count)[:, 1:], degree)

    def _spline(self, x: np.ndarray) -> list[np.ndarray]:
        """Beyond the bounds they go on straight."""
        basis = self.spline_basis()
        inside = np.clip(x, self.options["lower_bound"], self.options["upper_bound"])
        columns = np.ascontiguousarray(basis(inside).T)
        beyond = np.flatnonzero(inside != x)
        slopes = basis(inside[beyond], nu=1).T
        columns[:, beyond] += slopes * (x - inside)[beyond]
        return list(columns)
