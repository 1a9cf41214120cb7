"""What was asked for: the settings that define a model, and the job to do beside it."""

import math
from dataclasses import dataclass, field, fields
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

from streamreg import families
from streamreg.core import durations, limits
from streamreg.core.atomic import PathLike
from streamreg.core.errors import StreamregError, check_level, check_penalty, excerpt
from streamreg.engine import outputs
from streamreg.families.base import Family
from streamreg.features.delay import delay_too_long
from streamreg.features.factors import Factor
from streamreg.features.past import Delay
from streamreg.features.schema import Schema
from streamreg.features.vocabulary import Vocabulary
from streamreg.sources.base import folded

_MODELS = {"fit": families.BY_LEARNER, "solve": families.BY_NAME}
_FLAGS = {
    "features": "--feature",
    "intercept": "--no-intercept",
    "standardize": "--no-standardize",
    "reference": "--no-reference",
}


def flag(name: str) -> str:
    return _FLAGS.get(name, "--" + name.replace("_", "-"))


def as_list(values: Any) -> list[str]:
    if values is None:
        return []
    return [str(values)] if isinstance(values, str | Real) else list(map(str, values))


def check_positive(name: str, value: Any, kind: type = Real) -> None:
    if value is not None and not (isinstance(value, kind) and 0 < value < math.inf):  # type: ignore[operator]
        wanted = "whole number" if kind is Integral else "number"
        raise StreamregError(f"{flag(name)} must be a positive {wanted}, not {value!r}")


def _rows_or_duration(value: Any) -> Any:
    if isinstance(value, timedelta):
        return f"{value.total_seconds()}s"
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _seconds(name: str, value: Any) -> float:
    """The length of a duration, or 0 for a number of rows."""
    if not isinstance(value, str):
        return 0.0
    if (seconds := durations.seconds(value)) is None:
        raise StreamregError(f"{flag(name)} must be rows or a duration, such as 1000 or 15min, not {excerpt(value)}")
    return seconds


@dataclass
class Job:
    """What a run is to do beside its model. A resumed run may differ in all of it."""

    epochs: int = 1
    tol: float | None = None
    out: PathLike | None = None
    overwrite: bool = False
    resume: bool = False
    overlap: str | None = None
    checkpoint_every: float = 30.0
    predictions: PathLike | None = None
    log: PathLike | None = None
    serve: int | str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        check_positive("epochs", self.epochs, Integral)
        check_positive("tol", self.tol or None)
        check_positive("checkpoint_every", self.checkpoint_every or None)
        if self.resume and self.out is None:
            raise StreamregError("--resume goes on from a checkpoint, so it needs --out")
        if self.overlap not in (None, "skip", "learn"):
            raise StreamregError(f"--overlap must be skip or learn, not {self.overlap!r}")
        if self.out is not None and outputs.is_stream(self.out):
            raise StreamregError("--out must be a file")


@dataclass
class Settings:
    """The keywords that define a model, as they were given and then put in one form. A resumed run keeps them."""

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
    delay: Any = None
    interval: float | None = None
    half_life: float | None = None
    reference: bool = True
    best_subset: int | None = None
    robust_errors: bool = False
    cluster: str | None = None
    power: float | None = None
    quantile: float | None = None
    offset: str | None = None
    exposure: str | None = None
    by: str | None = None
    reading: dict[str, Any] = field(default_factory=dict, compare=False)  # see `rereading`; it may always differ

    def __post_init__(self) -> None:
        for name in "target", "weight", "id", "time", "offset", "exposure", "cluster", "by":
            if not isinstance(getattr(self, name), str | int | None):
                raise StreamregError(f"{name} must be a column's name; put the values in the table")
        self.features = None if self.features is None else as_list(self.features)
        self.categorical, self.drop, self.na = map(as_list, (self.categorical, self.drop, self.na))
        self.target, self.positive = (None if v is None else str(v) for v in (self.target, self.positive))
        self.model = self.model and self.model.lower()
        if self.model not in (None, *_MODELS[self.command]):
            raise StreamregError(
                f"--model must be one of {', '.join(_MODELS[self.command])}, not {excerpt(self.model)}"
            )
        if self.missing not in ("indicate", "drop"):
            raise StreamregError(f"--missing must be indicate or drop, not {excerpt(self.missing)}")
        self._check_family_options()
        family = self.family
        if self.l2 is None:
            self.l2 = family.learners.get(self.model or "", 0.0) if family else 0.0
        check_penalty(*(0 if self.command == "solve" and value == "cv" else value for value in (self.l1, self.l2)))
        if self.positive is not None and family not in (None, families.LOGISTIC):
            raise StreamregError("--positive names a class, so it needs --model logistic")
        check_positive("half_life", self.half_life)
        check_positive("hold", self.hold, Integral)
        self._check_groups()
        self._check_window()
        self._check_delay()
        if self.interval is not None:
            check_level(self.interval)

    def _check_family_options(self) -> None:
        for owner in families.FAMILIES:
            if not (name := owner.parameter_name):
                continue
            value = getattr(self, name)
            if value is not None and self.model != owner.name:
                raise StreamregError(f"{flag(name)} needs --model {owner.name}")
            if not isinstance(value, Real | None):
                raise StreamregError(f"{flag(name)} must be a number, not {value!r}")
            if value is None and self.model == owner.name:
                setattr(self, name, owner.parameter)
        if (self.offset or self.exposure) and not (self.family and self.family.takes_offset):
            names = ", ".join(family.name for family in families.FAMILIES if family.takes_offset)
            raise StreamregError(f"--offset and --exposure need a --model with the log link: {names}")

    def _check_groups(self) -> None:
        if self.by is None:
            return
        self.by = str(self.by)
        self.categorical = [name for name in self.categorical if folded(name) != folded(self.by)]
        unsupported = {
            "--model softmax": self.family is not None and self.family.is_multiclass,
            "--l1 cv": self.l1 == "cv",
            "--l2 cv": self.l2 == "cv",
            "--cluster": self.cluster,
            "--robust-errors": self.robust_errors,
            "--best-subset": self.best_subset is not None,
        }
        for option, is_given in unsupported.items():
            if is_given:
                raise StreamregError(f"{option} does not work with --by; give only one")

    def _check_window(self) -> None:
        self.window = _rows_or_duration(self.window)
        if not self.window_seconds:
            check_positive("window", self.window, Integral)
            if self.window > limits.WINDOW_ROWS:
                raise StreamregError(f"--window is at most {limits.WINDOW_ROWS:,} rows; give a smaller one")

    def _check_delay(self) -> None:
        self.delay = _rows_or_duration(self.delay) or None
        if self.delay is not None and self.id:
            raise StreamregError("--delay replays labels late, and with --id they are late already; give only one")
        if self.delay is not None and not self.delay_seconds:
            if not (isinstance(self.delay, Integral) and int(self.delay) > 0):
                raise StreamregError(f"--delay must be a whole number of rows or a duration, not {self.delay!r}")
            if int(self.delay) >= self.hold:
                raise delay_too_long(self.hold)

    @property
    def family(self) -> Family | None:
        """None if the target is to decide."""
        if not self.model:
            return None
        family = _MODELS[self.command][self.model]
        return family.with_parameter(getattr(self, family.parameter_name)) if family.parameter_name else family

    @property
    def is_validated(self) -> bool:
        return "cv" in (self.l1, self.l2)

    @property
    def has_sandwich(self) -> bool:
        """Whether the standard errors take a further pass."""
        return self.robust_errors or bool(self.cluster)

    @property
    def window_seconds(self) -> float:
        return _seconds("window", self.window)

    @property
    def delay_seconds(self) -> float:
        return _seconds("delay", self.delay)

    @property
    def label_delay(self) -> Delay:
        return Delay(self.delay_seconds, True) if self.delay_seconds else Delay(self.delay + 1.0 if self.delay else 0.0)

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
                raise StreamregError(f"the formula's left side is not --target {excerpt(self.target)}; give only one")
            response, recipes, intercept = (
                formula.response or response,
                formula.terms,
                intercept and formula.intercept,
            )
            used = {folded(name) for recipe in recipes for factor in recipe for name in factor.columns}
            recipes += [[Factor("column", name, [name])] for name in self.categorical if folded(name) not in used]
        if response is None:
            raise StreamregError("name the column to predict with --target, or on the left of --formula")
        family = self.family
        has_classes = None if family is None else family.has_classes
        if self.positive is not None:
            has_classes = True
        if isinstance(response, list):
            if has_classes:
                raise StreamregError("a classifier's target must be a plain column")
            has_classes = False
        return Schema(
            response=response,
            recipes=recipes,
            open=self.features is None and not self.formula,
            categorical=self.categorical,
            dropped=self.drop,
            weight=self.weight,
            offset=self.offset,
            exposure=self.exposure,
            id=self.id,
            cluster=self.cluster,
            by=self.by,
            time=self.time,
            wants_time=bool(self.window_seconds or self.delay_seconds),
            delay=self.label_delay,
            hold=self.hold,
            complete_rows=self.missing == "drop",
            intercept=intercept,
            has_classes=has_classes,
            is_softmax=family is not None and family.is_multiclass,
            may_be_softmax=family is None and self.positive is None,
            positive=self.positive,
            target_range=(family or Family).target_range,
            vocabulary=Vocabulary().with_na(self.na),
        )

    def difference(self, other: "Settings", ignored: tuple[str, ...] = ()) -> str | None:
        """The first setting that differs, in words."""

        def plain(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return sorted(map(folded, value))
            return "".join(folded(value).split()) if isinstance(value, str) and name != "positive" else value

        for name in (setting.name for setting in fields(self) if setting.compare and setting.name not in ignored):
            one, two = getattr(self, name), getattr(other, name)
            if plain(name, one) != plain(name, two):
                return f"{flag(name)} ({name}={one!r}, not {two!r})"
        return None


def check_has_intervals(family: Family) -> None:
    if family.has_classes:
        raise StreamregError("--interval is for a numeric target; a classifier's prediction is a probability")
    if family.scores.constant != "mean":  # bounds of one width would not suit such errors
        raise StreamregError(
            f"a {family.name} model has no --interval; for bounds, fit --model quantile at two levels, "
            "such as --quantile 0.05 and 0.95"
        )
