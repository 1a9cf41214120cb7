"""The working state of a run. Only the engine changes it; a checkpoint saves it, and a Run shows it."""

import copy
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamreg import families
from streamreg.core.classwise import Classes, Classwise
from streamreg.core.errors import OutOfReach, StreamregError, excerpt
from streamreg.core.groupwise import Groupwise
from streamreg.core.linear import Linear
from streamreg.core.tally import Tally
from streamreg.engine.ledger import Ledger
from streamreg.engine.origin import Origin
from streamreg.engine.settings import Settings, check_has_intervals
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.groups.reference import GroupedReference
from streamreg.exact.reference import Reference
from streamreg.exact.softmax.reference import SoftmaxReference
from streamreg.exact.softmax.report import SoftmaxSolution
from streamreg.exact.solution import Solution
from streamreg.families.base import Family
from streamreg.features.delay import DelayLine
from streamreg.features.encoder import Encoder
from streamreg.features.late import LateRows
from streamreg.features.waiting import Waiting
from streamreg.model.model import Model, WeightsSource
from streamreg.monitor import words
from streamreg.monitor.alerts import AlertLog
from streamreg.monitor.classes import ClassHoldout
from streamreg.monitor.drift import Drift
from streamreg.monitor.group_errors import GroupHoldout
from streamreg.monitor.groups import GroupMonitor
from streamreg.monitor.history import WeightHistory
from streamreg.monitor.holdout import Holdout
from streamreg.monitor.intervals import Intervals
from streamreg.monitor.metrics import Metrics
from streamreg.monitor.spoilage import Spoilage
from streamreg.online.grouped import GroupedWeights
from streamreg.online.softmax import SoftmaxWeights
from streamreg.online.weights import Weights
from streamreg.sources.base import Piece
from streamreg.sources.position import Position

_LONG_TABLE = 59  # terms beside the intercept, past which pandas cuts a table short
_MOST_READING_NOTES = 20


@dataclass
class Epochs:
    """The passes after the first."""

    losses: list[float] = field(default_factory=list)  # of those that are done
    position: Position = field(default_factory=Position)  # of the one under way,
    loss_sum: float = 0.0  # and its sums
    weight_sum: float = 0.0


@dataclass
class Online:
    """The learner, and what watches it."""

    weights: Weights | SoftmaxWeights | GroupedWeights
    metrics: Metrics
    drift: Drift
    holdout: Holdout
    spoilage: Spoilage
    waiting: LateRows | None
    intervals: Intervals | None
    history: WeightHistory = field(default_factory=WeightHistory)
    alerts: AlertLog = field(default_factory=AlertLog)
    epochs: Epochs = field(default_factory=Epochs)
    groups: GroupMonitor | None = None  # with --by, in place of `drift`

    @classmethod
    def start(cls, settings: Settings, family: Family, intercept: bool) -> "Online":
        if settings.interval is not None:
            check_has_intervals(family)
        waiting: LateRows | None = None
        if settings.id:
            waiting = Waiting(settings.hold)
        elif settings.delay_seconds:
            waiting = DelayLine(settings.delay_seconds, True, settings.hold)
        elif settings.delay:
            waiting = DelayLine(settings.delay + 1, False, settings.hold)
        own = families.LOGISTIC if family.is_multiclass else family  # softmax begins as a logistic model
        weights = Weights(
            own, settings.lr, settings.l1, settings.l2, settings.batch_size, intercept, settings.standardize
        )
        online = cls(
            weights,
            Metrics(own, settings.window, settings.window_seconds),
            Drift(own.has_classes),
            Holdout(own),
            Spoilage(own),
            waiting,
            None if settings.interval is None else Intervals(settings.interval),
        )
        if settings.by is not None:
            online.weights, online.groups = GroupedWeights(weights), GroupMonitor(own)
            online.holdout = GroupHoldout(own)
        elif family.is_multiclass:
            online.allow_more_classes()
            if settings.model is not None:  # otherwise it must be as a run that met its third class late
                online.weights = SoftmaxWeights.start(weights)
        return online

    def allow_more_classes(self) -> None:
        """Go on from a logistic model, whose positive class is the second to have come, as softmax."""
        assert isinstance(self.weights, Weights)
        second, weight = self.metrics.mean_target, self.metrics.totals()[1]
        self.weights = SoftmaxWeights.of_logistic(self.weights, ((1 - second) * weight, second * weight))
        self.metrics.family = self.spoilage.family = families.SOFTMAX
        self.holdout = ClassHoldout.of_logistic(self.holdout)
        self.history.allow_more_classes()

    @property
    def constant(self) -> Any:
        """The best one for the rows so far. Of several classes, it is their shares."""
        if isinstance(self.weights, SoftmaxWeights):
            return self.weights.counts / (self.weights.counts.sum() or 1.0)
        return self.metrics.constant


@dataclass
class State:
    settings: Settings
    encoder: Encoder
    tally: Tally = field(default_factory=Tally)
    position: Position = field(default_factory=Position)
    ledger: Ledger = field(default_factory=Ledger)
    online: Online | None = None  # None after `solve`
    reference: Reference | None = None
    folds: list[Accumulator] = field(default_factory=list)
    solution: Solution | None = None  # of the reference, kept until more rows come
    outputs: dict[str, Any] = field(default_factory=dict)  # how much of the predictions and the log it accounts for
    read_as: list[str] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # by topic
    live: bool = False  # whether its source is a feed
    ended: bool = False  # whether it reached the end of its source
    origin: Origin | None = None  # if it started from another model

    def __post_init__(self) -> None:
        self.encoder.may_widen = self.settings.reference

    @classmethod
    def for_learning(cls, settings: Settings, encoder: Encoder) -> "State":
        state = cls(settings, encoder)
        state.start_learning()
        return state

    def start_learning(self) -> None:
        """Take a learner and a reference that have learned nothing."""
        settings, intercept = self.settings, self.encoder.schema.intercept
        self.online = Online.start(settings, self.family, intercept)
        if settings.reference:
            self.reference = self.new_reference(settings.l1, settings.l2)

    def new_reference(self, l1: float, l2: float) -> Any:
        """A `Reference`, or for several classes a `SoftmaxReference`, which has the same methods."""
        settings, intercept = self.settings, self.encoder.schema.intercept
        if self.family.is_multiclass:
            moments = Accumulator(intercept, settings.standardize, full=False)
            return SoftmaxReference(l1, l2, settings.half_life, moments, self.classes)
        pooled = Reference.start(self.family, l1, l2, intercept, settings.standardize, settings.half_life)
        return GroupedReference.of(pooled) if settings.by else pooled

    def reference_with_more_classes(self, positive: int) -> Any:
        """For a logistic run that has met a third class. Its rows so far had this class as the positive one."""
        return self.reference and SoftmaxReference.after(self.reference, positive, self.classes)

    def drop_reference(self, reason: str) -> None:
        self.reference, self.solution, self.notes["reference"] = None, None, reason

    @property
    def family(self) -> Family:
        return self.settings.family or self._usual_family

    @property
    def learner_name(self) -> str:
        return self.settings.model or self.usual_learner_name

    @property
    def usual_learner_name(self) -> str:
        """What `--model` is for this target, when it is not given."""
        return next(iter(self._usual_family.learners))

    @property
    def _usual_family(self) -> Family:
        labels = self.encoder.schema.labels
        return families.default(labels is not None, is_multiclass=labels is not None and len(labels.names) > 2)

    @property
    def rows_behind(self) -> int:
        """Those that were used, by this run or by the model that it started from."""
        return self.tally.used + (self.origin.rows if self.origin else 0)

    @property
    def has_carried_reference(self) -> bool:
        """Whether the reference holds rows of the model that the run started from."""
        return self.origin is not None and self.origin.is_in_reference

    def classes(self) -> Classes:
        labels = self.encoder.schema.labels
        assert labels is not None
        return labels.classes()

    def advance(self, piece: Piece) -> None:
        """Note what a piece tells beside its rows."""
        self.position.advance(piece.marks)
        for note in piece.notes:
            if note not in self.read_as and len(self.read_as) < _MOST_READING_NOTES:
                self.read_as.append(note)
        for reason, rows in piece.lost.items():
            self.tally.read += rows
            self.tally.skip(reason, rows)

    def check_used(self) -> None:
        if self.tally.used:
            return
        examples = [example for found in self.tally.examples.values() for example in found]
        empty = [name for name, reason in self.encoder.left_out().items() if reason == "empty"]
        suspect = empty[0] if empty and "missing feature" in self.tally.skipped else self.encoder.schema.target
        hint = examples[0] if examples else f"check the column {excerpt(suspect)} and --missing"
        raise StreamregError(f"no row could be used ({words.rows_line(self.tally.summary())}); {hint}")

    def solved(self) -> Solution | None:
        """The reference's fit to all rows so far, if there is one."""
        if self.solution is None and self.reference is not None and self.tally.used:
            with suppress(OutOfReach):  # by the last block's rows; the run that learns them tells of it
                self.solution = self.reference.solution(self.encoder.terms(), self.rival_weights())
        solution = self.solution
        if solution and solution.tabled is None and (self.encoder.absorbed() or len(solution.coef) > _LONG_TABLE):
            solution.tabled = self.encoder.table_terms(_LONG_TABLE).names()
        return solution

    def moments(self) -> Accumulator:
        if self.reference is None or not self.reference.moments.full:
            raise StreamregError("this run has no moments: it is not of least squares or Huber, or has no reference")
        return self.reference.all_moments().named(self.encoder.terms())

    def online_weights(self) -> Any:
        """A `Linear`, a `Classwise` or a `Groupwise`."""
        if self.online is None:
            raise StreamregError("this model was solved, so it has no online weights; use --weights reference")
        weights = self.online.weights.linear(len(self.encoder.levels), ended=self.ended)
        unlearned = self.online.weights.unlearned_slots()
        for own in weights.classes if isinstance(weights, Classwise) else [weights]:
            if len(unlearned) and own.unseen.any():
                own.slot[unlearned] = np.append(own.unseen, 0.0)[self.encoder.slot_columns()[unlearned]]
        if isinstance(self.online.weights, GroupedWeights):
            assert isinstance(weights, Linear)
            groups = len(self.encoder.groups or ())
            return self.online.weights.groupwise(weights, groups, self.encoder.slot_columns(), self.ended)
        return weights.resized(len(self.class_names)) if isinstance(weights, Classwise) else weights

    @property
    def class_names(self) -> list[str]:
        """In order of arrival. Some may have had no row yet."""
        labels = self.encoder.schema.labels
        return [] if labels is None else labels.names

    def rival_weights(self) -> Any:
        """For the check of a reference that is only approximate: weights of the kind that it takes, or None."""
        if self.online is None or self.family.is_quadratic:
            return None
        weights = self.online_weights()
        return weights.pooled if isinstance(weights, Groupwise) else weights

    def default_weights(self) -> WeightsSource:
        """Data that ended predicts with its reference. Otherwise, that must have done as well on later rows."""
        if self.online is None:
            return "reference"
        is_whole = self.ended and not self.live
        if self.origin is not None:
            if self.origin.keeps_to_online(self.online.metrics.rows, len(self.class_names)):
                return "online"
            is_whole = is_whole and self.origin.weights == "reference"
        if not (is_whole or self.online.holdout.favours_reference(self.online.metrics.rows)):
            return "online"
        solution = self.solved()
        if solution is None or (solution.groups is None if self.settings.by else solution.unreliable):
            return "online"
        return "reference" if is_whole or not self.is_spoiled(solution) else "online"

    def is_spoiled(self, solution: Solution | None) -> bool:
        """Whether this fit is far worse than the earlier ones that were judged on later rows."""
        if self.online is None or self.online.holdout.reference is None or solution is None:
            return False
        earlier = self.online.holdout.reference, self.online.holdout.previous_reference
        return self.online.spoilage.is_spoiled(self._weights_of(solution), self.online_weights(), earlier)

    def constant(self) -> Any:
        """The best constant prediction for the rows that were learned, at an exposure of 1, or each class's share."""
        if self.online is not None:
            constant = self.online.constant
            if self.family.is_multiclass:  # some classes may have had no row
                return np.pad(constant, (0, len(self.class_names)))[: len(self.class_names)]
            return constant
        if isinstance(self.solution, SoftmaxSolution):
            return self.solution.class_weights / self.solution.class_weights.sum()
        if self.family.scores.constant != "mean":
            assert self.solution is not None
            return self.solution.constant
        return self.target_moments()[0]

    def target_moments(self) -> tuple[float, float]:
        """The mean and the variance."""
        if self.online is not None:
            return self.online.metrics.mean_target, self.online.metrics.target_variance
        assert self.reference is not None
        mean, deviation = self.reference.moments.spreads()[:2, 0].tolist()
        return mean, deviation * deviation

    def model(self, weights: str | None = None) -> Model:
        if weights not in (None, "online", "reference"):
            raise StreamregError(f"--weights must be online or reference, not {weights!r}")
        weights = weights or self.default_weights()
        if weights == "online":
            return Model(self.encoder.copy(), self.family, self.online_weights(), "online")
        if (solution := self.solved()) is None:
            raise StreamregError("this model has no reference; use --weights online")
        return Model(self.encoder.copy(), self.family, self._weights_of(solution), "reference")

    def _weights_of(self, solution: Solution) -> Any:
        return solution.weights if self.settings.by else solution.linear

    def without_rows(self) -> "State":
        """For the file of a run that ended. Only rows that wait for labels stay."""
        state = replace(self, tally=self.tally.without_values())
        if self.reference is not None and self.reference.buffer:  # as a file of format 1 has it
            state.reference = self.reference.copy()
            state.reference.finish(self.encoder.terms(), None)
            state.reference.forget_rows()
        if self.online is not None:
            spoilage = Spoilage(self.family, was_spoiled=self.is_spoiled(self.solution))
            state.online = replace(self.online, weights=copy.copy(self.online.weights), spoilage=spoilage)
            state.online.weights.forget_rows()
            if self.online.waiting is not None:
                state.online.waiting = self.online.waiting.without_past()
        return state
