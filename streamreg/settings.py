"""The settings that define a model. A resumed run must repeat them."""

import math
import re
from dataclasses import dataclass, fields
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

from streamreg.core import limits
from streamreg.core.errors import StreamregError, check_penalty, shown
from streamreg.core.state import Saved
from streamreg.features.factors import Factor
from streamreg.features.schema import Schema
from streamreg.sources.base import Reading, folded

MODELS = {"fit": ("lms", "ridge", "logistic", "huber"), "solve": ("linear", "logistic", "huber")}
_SECONDS = {
    "ms": 0.001,
    "s": 1,
    "sec": 1,
    "second": 1,
    "m": 60,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hr": 3600,
}
_SECONDS |= {"hour": 3600, "d": 86400, "day": 86400, "w": 604800, "week": 604800}


def flag(name: str) -> str:
    return {"features": "--feature", "intercept": "--no-intercept", "standardize": "--no-standardize"}.get(
        name, "--no-reference" if name == "reference" else "--" + name.replace("_", "-")
    )


def as_list(values: Any) -> list[str]:
    return [] if values is None else [str(values)] if isinstance(values, str | Real) else list(map(str, values))


def positive(name: str, value: Any, kind: type = Real) -> None:
    if value is not None and not (isinstance(value, kind) and 0 < value < math.inf):  # type: ignore[operator]
        raise StreamregError(f"{flag(name)} must be a positive {'whole ' * (kind is Integral)}number, not {value!r}")


@dataclass
class Settings(Saved):
    command: str
    target: Any = None
    model: str | None = None
    features: Any = None
    categorical: Any = None
    drop: Any = None
    formula: str | None = None
    weight: str | None = None
    missing: str = "indicate"
    intercept: bool = True
    standardize: bool = True
    positive: Any = None
    na: Any = None
    l1: Any = 0.0
    l2: Any = None
    lr: Any = "auto"
    batch_size: int = 1
    window: Any = 1000
    time: str | None = None
    id: str | None = None
    hold: int = 100_000
    half_life: float | None = None
    reference: bool = True
    best_subset: int | None = None
    robust_errors: bool = False

    def __post_init__(self) -> None:
        for name in "target", "weight", "id", "time":
            if not isinstance(getattr(self, name), str | int | None):
                raise StreamregError(f"{name} must be a column's name; put the values in the table")
        self.features = None if self.features is None else as_list(self.features)
        self.categorical, self.drop, self.na = map(as_list, (self.categorical, self.drop, self.na))
        self.target, self.positive = (None if v is None else str(v) for v in (self.target, self.positive))
        self.model = self.model and self.model.lower()
        if self.model not in (None, *MODELS[self.command]):
            raise StreamregError(f"--model must be one of {', '.join(MODELS[self.command])}, not {shown(self.model)}")
        if self.missing not in ("indicate", "drop"):
            raise StreamregError(f"--missing must be indicate or drop, not {shown(self.missing)}")
        if self.l2 is None:
            from streamreg.online.learners import DEFAULT_RIDGE

            self.l2 = DEFAULT_RIDGE if self.model == "ridge" else 0.0
        check_penalty(*(0 if self.command == "solve" and value == "cv" else value for value in (self.l1, self.l2)))
        if self.positive is not None and self.model not in (None, "logistic"):
            raise StreamregError("--positive names a class, so it needs --model logistic")
        positive("half_life", self.half_life)
        positive("hold", self.hold, Integral)
        if isinstance(self.window, timedelta):
            self.window = f"{self.window.total_seconds()}s"
        elif isinstance(self.window, str) and self.window.isdecimal():
            self.window = int(self.window)
        if not self.seconds:
            positive("window", self.window, Integral)
            if self.window > limits.WINDOW_ROWS:
                raise StreamregError(f"--window is at most {limits.WINDOW_ROWS:,} rows; give a smaller one")

    @property
    def seconds(self) -> float:
        """The window's duration, or 0 if it is a number of rows."""
        if not isinstance(self.window, str):
            return 0.0
        parts = re.fullmatch(r"(\d+\.?\d*) ?(ms|[a-z]+?)s?", self.window.strip().lower())
        if not parts or parts[2] not in _SECONDS or not float(parts[1]):
            raise StreamregError(
                f"--window must be rows or a duration, such as 1000 or 15min, not {shown(self.window)}"
            )
        return float(parts[1]) * _SECONDS[parts[2]]

    def schema(self) -> Schema:
        """What these settings say of the columns, before any are seen."""
        response, intercept = self.target, self.intercept
        names = [] if self.features is None else list(dict.fromkeys([*self.features, *self.categorical]))
        recipes = [[Factor("column", name, [name])] for name in names]
        if self.formula:
            from streamreg.features.formula import parse

            formula = parse(self.formula)
            if self.features:
                raise StreamregError("give the features either with -x or in --formula, not both")
            if self.target and formula.response and folded(formula.response) != folded(self.target):
                raise StreamregError(f"the formula's left side is not --target {shown(self.target)}; give only one")
            response, recipes, intercept = (
                formula.response or response,
                formula.terms,
                intercept and formula.intercept,
            )
            used = {folded(name) for recipe in recipes for factor in recipe for name in factor.columns}
            recipes += [[Factor("column", name, [name])] for name in self.categorical if folded(name) not in used]
        if response is None:
            raise StreamregError("name the column to predict with --target, or on the left of --formula")
        logistic = self.model == "logistic" or self.positive is not None or (False if self.model else None)
        if isinstance(response, list):
            if logistic:
                raise StreamregError("a logistic model's target must be a plain column")
            logistic = False
        return Schema(
            response=response,
            recipes=recipes,
            open=self.features is None and not self.formula,
            categorical=self.categorical,
            dropped=self.drop,
            weight=self.weight,
            id=self.id,
            time=self.time,
            wants_time=bool(self.seconds),
            complete_rows=self.missing == "drop",
            intercept=intercept,
            logistic=logistic,
            positive=self.positive,
            na=self.na,
        )

    def difference(self, other: "Settings", ignored: tuple[str, ...] = ()) -> str | None:
        """The first setting that differs, in words."""

        def plain(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return sorted(map(folded, value))
            return "".join(folded(value).split()) if isinstance(value, str) and name != "positive" else value

        for name in (field.name for field in fields(self) if field.name not in ignored):
            one, two = getattr(self, name), getattr(other, name)
            if plain(name, one) != plain(name, two):
                return f"{flag(name)} ({name}={one!r}, not {two!r})"
        return None


def split(command: str, given: dict[str, Any]) -> tuple[Settings, Reading]:
    """Sort a function's keywords into the two groups that they belong to."""
    settings, reading = (
        {f.name: given[f.name] for f in fields(kind) if f.name in given} for kind in (Settings, Reading)
    )
    return Settings(command, **settings), Reading(**reading)
