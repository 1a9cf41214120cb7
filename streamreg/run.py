"""A run's state, which is also its result and what the model file holds."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamreg import store
from streamreg.core.errors import StreamregError
from streamreg.core.linear import Linear
from streamreg.core.state import Saved
from streamreg.core.tally import Tally
from streamreg.exact.moments import Moments
from streamreg.exact.reference import Reference
from streamreg.exact.solution import Solution
from streamreg.features.encoder import Encoder
from streamreg.features.waiting import Waiting
from streamreg.monitor import page, words
from streamreg.monitor.drift import Drift
from streamreg.monitor.metrics import Metrics
from streamreg.monitor.trail import LEVELS, Trail
from streamreg.online.learners import Learner
from streamreg.settings import Settings
from streamreg.sources.position import Position

if TYPE_CHECKING:
    import pandas as pd


class Run(Saved):
    """What `fit`, `solve`, `merge` and `load` give.

    online: the learner, or None after `solve`.
    reference: the best fixed weights for all rows, as a Solution, or None if the run has none.
    moments: the sums behind it, for other fits without another pass.
    history: the rolling loss and its baselines, as a DataFrame.
    """

    def __init__(self, settings: Settings, encoder: Encoder) -> None:
        self.settings, self.encoder, self.tally = settings, encoder, Tally()
        self.online: Learner | None = None
        self.metrics: Metrics | None = None
        self.drift: Drift | None = None
        self.waiting: Waiting | None = None
        self.trail = Trail()
        self.exact: Reference | None = None
        self.folds: list[Moments] = []
        self.solution: Solution | None = None  # kept until more rows come
        self.position, self.later_position = Position(), Position()  # in the first epoch, and in a later one
        self.epoch_losses: list[float] = []
        self.epoch_sums = [0.0, 0.0]  # of loss and weight, in the epoch under way
        self.outputs: dict[str, Any] = {}  # how much of the predictions and the log this state accounts for
        self.read_as: list[str] = []
        self.notes: dict[str, str] = {}
        self.live = self.ended = False

    def _restore(self) -> None:
        if self.online is not None:
            self.online._view = self.encoder

    @property
    def is_classifier(self) -> bool:
        return self.encoder.schema.labels is not None

    @property
    def reference(self) -> Solution | None:
        if self.solution is None and self.exact is not None and self.tally.used:
            self.solution = self.exact.solution(self.encoder.terms())
        return self.solution

    @property
    def moments(self) -> Moments:
        if self.exact is None or self.exact.loss == "logistic":
            raise StreamregError("this run has no moments: it is logistic, or has no reference")
        return self.exact.whole().named(self.encoder.terms())

    @property
    def rows(self) -> dict[str, Any]:
        return self.tally.summary()

    @property
    def alerts(self) -> list[dict[str, Any]]:
        return self.trail.alerts

    @property
    def history(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.metrics.history() if self.metrics else {})

    def linear(self, weights: str | None = None) -> Linear:
        """Data that ended predicts with its reference. A feed, or a run that was cut short, with its learner."""
        if weights not in (None, "online", "reference"):
            raise StreamregError(f"--weights must be online or reference, not {weights!r}")
        settled = self.online is None or (self.ended and not self.live and self.exact is not None)
        if weights == "reference" or (weights is None and settled):
            if self.reference is None:
                raise StreamregError("this model has no reference; use --weights online")
            return self.reference.linear
        if self.online is None:
            raise StreamregError("this model was solved, so it has no online weights; use --weights reference")
        return self.online.linear(len(self.encoder.levels))

    def predict(
        self,
        source: Any,
        *,
        weights: str | None = None,
        interval: float | None = None,
        keep: Sequence[str] = (),
        out: Any = None,
        overwrite: bool = False,
        na: Sequence[str] = (),
        **reading: Any,
    ) -> Any:
        """One prediction for each row: a value, or the probability of the positive class.

        Returns an array; a DataFrame with `keep` or `interval` (a level, such as 0.95); or counts, if the
        rows are streamed to the file `out`. Other keywords are those for reading, as in `fit`.
        """
        from streamreg.predicting import predict

        return predict(self, source, weights, interval, keep, out, overwrite, na, reading)

    def save(self, path: Any) -> None:
        """Write the model file, atomically, in place of any that is there."""
        with store.lock(path):
            store.write(self, path)

    def summary(self, solution: Solution | None = None) -> dict[str, Any]:
        """What `--json` prints. A live view passes the last `solution` that it had time for."""
        encoder, schema, reference = self.encoder, self.encoder.schema, solution or self.reference
        summary: dict[str, Any] = {"target": _spelt(schema.response), "rows": self.rows}
        summary["rows"]["skipped"].setdefault("missing target", 0)
        if schema.labels is not None:
            summary["classes"] = schema.labels.summary()
        if self.online is not None and self.metrics is not None:
            linear = self.linear("online")
            summary["online"] = {
                "model": self.settings.model or ("logistic" if self.is_classifier else "lms"),
                **self.metrics.figures(),
                "loss": self.exact.mse(linear) if self.exact is not None and self.tally.used else math.nan,
                "epoch_losses": list(self.epoch_losses),
                "intercept": linear.intercept,
                "coef": linear.named(encoder.terms()),
            }
            summary |= {"alerts": self.alerts, "alert_count": self.trail.alert_count}
        summary["reference"] = reference and reference.summary() | {"baselines": _baselines(encoder, reference)}
        summary |= {"left_out": encoder.left_out(), "missing": encoder.missing(), "read_as": self.read_as}
        return words.finite(summary | {"skipped_examples": self.tally.examples, "notes": self._notes()})

    def _notes(self) -> list[str]:
        notes, labels = list(self.notes.values()), self.encoder.schema.labels
        if labels is not None and len(labels.names) == 1:
            notes.append(f"All rows so far are of one class, {labels.names[0]!r}")
        for name, levels in self.encoder.levels.items():
            if twins := levels.twins():
                notes.append(f"{name} has separate levels that differ only in letter case: {', '.join(twins)}")
            if levels.hashed >= 0:
                notes.append(f"The first {len(levels.slots) - 1:,} levels of {name} have names; the others are hashed")
        for name, rows in self.encoder.outside.items():
            if rows > self.tally.used / 200:
                notes.append(
                    f"The leading rows did not cover the data: {rows:,} rows lie beyond the bounds of {name}, where it "
                    "goes on straight; give it lower_bound, upper_bound and knots"
                )
        if self.online is not None and not (self.ended or self.live):
            notes.append("The run stopped before the end of its input; go on with --resume")
        return notes

    def view(self, solution: Solution | None = None) -> page.View:
        terms, reference = self.encoder.terms(), solution or self.reference
        deviations = np.ones(len(self.encoder.dense))
        if self.exact is not None and self.exact.moments.rows and self.exact.moments.width == len(deviations):
            deviations = self.exact.moments.spreads()[1, 1:]
        elif self.online is not None and self.online.weights_.width == len(deviations):
            deviations = self.online.weights_.scales()[1]
        units = {term.name: float(deviations[term.position]) for term in terms if term.kind == "dense"}
        followed = [t for t in terms if t.kind == "dense" or (t.kind == "slot" and t.position < LEVELS)][:256]
        trail = {term.name: [weights[term] for weights in self.trail.weights] for term in followed}
        critical = reference.critical(0.95) if reference else math.nan
        history = self.metrics.history() if self.metrics else {}
        path = reference.path if reference else None
        return page.View(self.summary(reference), history, units, critical, list(self.trail.rows), trail, path)

    def html(self) -> str:
        """The report as one self-contained page."""
        return page.render(self.view())

    def _repr_html_(self) -> str:
        return page.render(self.view(), whole=False)

    def __repr__(self) -> str:
        return f"<Run of {_spelt(self.encoder.schema.response)!r}: {words.rows_line(self.rows)}>"


def _baselines(encoder: Encoder, reference: Solution) -> dict[str, list[str]]:
    """Each level that the reference left out for the intercept to stand for, with the levels measured from it."""
    groups: dict[int, list[str]] = {}
    for term in encoder.terms() if reference.has_intercept else ():
        groups.setdefault(term.group, []).append(term.name)
    return {
        first: others
        for group, (first, *others) in groups.items()
        if group >= 0 and first not in reference.coef and reference.coef.keys() >= set(others)
    }


def _spelt(expression: Any) -> str:
    if not isinstance(expression, list):
        return expression if isinstance(expression, str) else f"{expression:g}"
    name, *arguments = expression[0], *map(_spelt, expression[1:])
    return f"{name}({', '.join(arguments)})" if name[0].isalpha() else f"({f' {name} '.join(arguments)})"


def load(path: Any) -> Run:
    """Open a model file."""
    run = store.read(path)
    if not isinstance(run, Run):
        raise StreamregError(f"{path} is not a streamreg model; give a file written by --out")
    return run
