"""The parts that terms are multiplied from. Each is data, evaluated from a fixed list of functions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamreg.core.errors import StreamregError

# An expression is a column's name, a number, or a list of a function's name and its arguments.
Expression = Any
FUNCTIONS: dict[str, Any] = {
    **{
        name: getattr(np, name)
        for name in [
            "exp",
            "expm1",
            "log",
            "log2",
            "log10",
            "log1p",
            "sqrt",
            "abs",
            "sin",
            "cos",
            "tan",
            "tanh",
            "sign",
        ]
    },
    **{name: getattr(np, name) for name in ["floor", "ceil", "minimum", "maximum"]},
}
OPERATORS: dict[str, Any] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power, "%": np.mod},
    **{"//": np.floor_divide, "negative": np.negative, "<": np.less, "<=": np.less_equal, ">": np.greater},
    **{">=": np.greater_equal, "==": np.equal, "!=": np.not_equal, "&": np.logical_and, "|": np.logical_or},
}


def columns_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, list):
        for argument in expression[1:]:
            yield from columns_in(argument)


def renamed(expression: Expression, rename: Callable[[str], str]) -> Expression:
    if isinstance(expression, list):
        return [expression[0], *(renamed(argument, rename) for argument in expression[1:])]
    return rename(expression) if isinstance(expression, str) else expression


def evaluate(expression: Expression, values: dict[str, np.ndarray]) -> Any:
    if not isinstance(expression, list):
        return values[expression] if isinstance(expression, str) else float(expression)
    arguments = [evaluate(argument, values) for argument in expression[1:]]
    function = (FUNCTIONS | OPERATORS)[expression[0]]
    with np.errstate(all="ignore"):
        result = np.asarray(function(*arguments[: function.nin]), np.float64)
        for argument in arguments:  # what is missing stays so, though exp(-inf) and NaN > 0 have values
            if not (finite := np.isfinite(argument)).all():
                result = np.where(finite, result, np.nan)
    return result


@dataclass
class Factor:
    """`kind` is "column" (numeric or categorical, as the data shows), "category", "value", "poly", "bs" or "rbf"."""

    kind: str
    label: str
    arguments: list[Expression]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return [column for argument in self.arguments for column in columns_in(argument)]

    @property
    def needs_rows(self) -> bool:
        given = self.options.keys()
        return (
            self.kind == "rbf"
            and "bandwidth" not in given
            or (self.kind == "bs" and not given >= {"knots", "lower_bound", "upper_bound"})
        )

    def names(self) -> list[str]:
        if self.kind == "poly":
            return [self.label if k == 1 else f"{self.label}^{k}" for k in range(1, self.options["degree"] + 1)]
        if self.kind in ("bs", "rbf"):
            options = self.options
            count = len(options["phases"]) if self.kind == "rbf" else len(options["knots"]) + options["degree"]
            return [f"{self.label}[{k + 1}]" for k in range(count)]
        return [self.label]

    def settle(self, values: dict[str, np.ndarray]) -> None:
        """Fix knots or random features for good, taking from the leading rows what was not given."""
        options, points = self.options, np.empty((len(self.arguments), 0))
        if self.needs_rows:
            points = np.array([evaluate(argument, values) for argument in self.arguments])
            points = points[:, np.isfinite(points).all(axis=0)]
            if not points.size or (points.min(axis=1) == points.max(axis=1)).any():
                remedy = "knots, lower_bound and upper_bound" if self.kind == "bs" else "a bandwidth"
                raise StreamregError(f"{self.label} does not vary in the leading rows; give it {remedy}")
        if self.kind == "bs":
            low = options["lower_bound"] if "lower_bound" in options else float(points.min())
            high = options["upper_bound"] if "upper_bound" in options else float(points.max())
            if "knots" not in options:
                inside = points[(points >= low) & (points <= high)]
                shares = np.linspace(0, 1, options["df"] - options["degree"] + 2)[1:-1]
                knots = np.quantile(inside, shares) if inside.size else low + shares * (high - low)
                options["knots"] = [knot for knot in np.unique(knots).tolist() if low < knot < high]
            elif not all(low < knot < high for knot in options["knots"]) or low >= high:
                raise StreamregError(f"the knots of {self.label} must lie inside {low:g} to {high:g}; set its bounds")
            options.update(lower_bound=low, upper_bound=high, knots=sorted(options["knots"]))
        elif self.kind == "rbf":
            random, dimensions = np.random.default_rng(options["seed"]), len(self.arguments)
            widths, centre = np.full(dimensions, options.get("bandwidth", 0.0), float), np.zeros(dimensions)
            if self.needs_rows:  # about half the typical distance between standardised points
                widths, centre = points.std(axis=1) * np.sqrt(dimensions / 2), points.mean(axis=1)
            options["frequencies"] = (random.normal(size=(options["features"], dimensions)) / widths).tolist()
            options.update(phases=random.uniform(0, 2 * np.pi, options["features"]).tolist(), centre=centre.tolist())

    def evaluate(self, values: dict[str, np.ndarray]) -> list[np.ndarray]:
        x, *more = (evaluate(argument, values) for argument in self.arguments)
        with np.errstate(all="ignore"):
            if self.kind == "poly":  # pow rounds once, where repeated products would round each time
                return [x if k == 1 else x**k for k in range(1, self.options["degree"] + 1)]
            if self.kind == "bs":
                return self._spline(x)
            if self.kind == "rbf":
                waves = np.repeat(np.array(self.options["phases"])[:, None], len(x), axis=1)
                along = zip([x, *more], np.array(self.options["frequencies"]).T, self.options["centre"], strict=True)
                for column, frequencies, centre in along:
                    waves += frequencies[:, None] * (column - centre)
                return list(np.cos(waves, out=waves) * np.sqrt(2 / len(waves)))
        return [x]

    def outside(self, values: dict[str, np.ndarray]) -> int:
        """How many rows lie beyond a spline's bounds."""
        x = evaluate(self.arguments[0], values)
        return int((((x < self.options["lower_bound"]) | (x > self.options["upper_bound"])) & np.isfinite(x)).sum())

    def _spline(self, x: np.ndarray) -> list[np.ndarray]:
        """B-splines without the first, which the intercept stands for. Beyond the bounds they go on straight."""
        from scipy.interpolate import BSpline

        low, high, degree = (self.options[key] for key in ("lower_bound", "upper_bound", "degree"))
        knots = [low] * (degree + 1) + self.options["knots"] + [high] * (degree + 1)
        basis = BSpline(knots, np.eye(len(knots) - degree - 1)[:, 1:], degree)
        inside = np.clip(x, low, high)
        columns = np.ascontiguousarray(basis(inside).T)
        beyond = np.flatnonzero(inside != x)
        columns[:, beyond] += basis(inside[beyond], 1).T * (x - inside)[beyond]
        return list(columns)
