"""The result of a run, and `load`."""

import copy
import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamreg.api.keywords import SourceLike, documented, reader_from
from streamreg.api.score import score_models
from streamreg.api.tables import TableEncoder
from streamreg.core import atomic
from streamreg.core.arrays import to_block
from streamreg.core.atomic import PathLike
from streamreg.core.errors import StreamregError
from streamreg.core.tally import RowCounts
from streamreg.engine import checkpoint, group_summary, outputs, summary, tables
from streamreg.engine.parallel import predicting
from streamreg.engine.settings import as_list
from streamreg.engine.state import State
from streamreg.exact.moments import Moments
from streamreg.exact.solution import Solution
from streamreg.features.unknowns import Unknowns
from streamreg.monitor import page, words
from streamreg.monitor.alerts import Alert
from streamreg.monitor.unknowns import unknown_lines
from streamreg.online.estimators import Learner, estimator_for
from streamreg.online.grouped import GroupedWeights

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """What `fit`, `solve`, `merge` and `load` give. It is read-only: what it hands out is the caller's own."""

    __slots__ = ("_learner", "_learner_rows", "_state")

    def __init__(self, state: State) -> None:
        self._state = state
        self._learner: Learner | None = None
        self._learner_rows = -1  # that the run had learned when the copy was made

    @property
    def online(self) -> Learner | None:
        """A copy of the learner, or None after `solve`. With `by`, it is the pooled one."""
        state, settings = self._state, self._state.settings
        if state.online is not None and state.online.weights.rows != self._learner_rows:
            self._learner_rows = state.online.weights.rows
            kind, intercept = estimator_for(state.learner_name, state.family), state.encoder.schema.intercept
            learner = kind(settings.lr, settings.l1, settings.l2, settings.batch_size, settings.standardize, intercept)
            weights = state.online.weights
            weights = weights.pooled if isinstance(weights, GroupedWeights) else weights
            encode = TableEncoder(state.encoder.copy())
            self._learner = learner.adopt(weights, state.encoder.design(), state.ended, encode)
        return self._learner

    @property
    def reference(self) -> Solution | None:
        """A copy of the best fixed weights for all rows, or None if the run has none."""
        solution = self._state.solved()
        return solution and solution.copy()

    @documented(
        weights='"online" or "reference". By default, those that `predict` uses.',
        stderr="Whether to give the reference's standard errors in place of its coefficients.",
    )
    def groups(self, weights: str | None = None, *, stderr: bool = False) -> "pd.DataFrame":
        """Of a model with `by`: its coefficients, with a row for each group in order of arrival."""
        table = group_summary.table_of(self._state, weights or ("reference" if stderr else None))
        if stderr and table.stderr is None:
            raise StreamregError("only the reference has standard errors")
        return table.frame(stderr)

    @property
    def moments(self) -> Moments:
        """A copy of the sums behind the reference, for other fits without another pass."""
        return self._state.moments().copy_as(Moments)

    @property
    def rows(self) -> RowCounts:
        """How many were read, used, and skipped for each reason."""
        return self._state.tally.summary()

    @property
    def alerts(self) -> list[Alert]:
        """The latest 1,000."""
        return copy.deepcopy(self._state.online.alerts.latest) if self._state.online else []

    @property
    def history(self) -> "pd.DataFrame":
        """The rolling and progressive loss and the baselines, at up to 256 rows."""
        import pandas as pd

        return pd.DataFrame(self._state.online.metrics.history() if self._state.online else {})

    @property
    def epoch_losses(self) -> list[float]:
        """Of the epochs after the first, and so on rows already seen."""
        return list(self._state.online.epochs.losses) if self._state.online else []

    @property
    def read_as(self) -> list[str]:
        """Whatever about the source was not plain CSV."""
        return list(self._state.read_as)

    @property
    def notes(self) -> dict[str, str]:
        """What happened to the reference, by topic."""
        return dict(self._state.notes)

    @documented(
        weights='"online" or "reference". By default, those that the summary names.',
        interval="A level such as 0.95, for the columns `lower` and `upper`.",
        keep="Columns to copy to the result.",
        out='A .csv or .parquet file, or "-", to stream the result to.',
    )
    def predict(
        self,
        source: SourceLike,
        *,
        weights: str | None = None,
        interval: float | None = None,
        keep: Sequence[str] = (),
        out: PathLike | None = None,
        overwrite: bool = False,
        chunk_rows: int | None = None,
        scheduler: Any = None,
        on_error: str | None = None,
        na: Sequence[str] = (),
        format: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        kafka_config: PathLike | None = None,
    ) -> Any:
        """One prediction for each row: a value, or the probability of the positive class.

        Returns an array; a DataFrame with `keep` or `interval`, or from a softmax model, which gives the likeliest
        class and each `p[CLASS]`; or with `out`, the counts of rows and the weights that were used.
        Unseen levels and absent keys are among those counts, and otherwise in a warning.
        """
        if isinstance(source, np.ndarray):
            names = self._state.encoder.schema.features
            if by := self._state.encoder.schema.by:
                raise StreamregError(f"a matrix has no column {by!r} for the groups; give a table")
            source = dict(zip(names, to_block(source, width=len(names)).dense, strict=True))
        reader = reader_from(locals())
        outputs.check({"--out": out}, reader.source, overwrite)
        model = self._state.model(weights)
        bounds = None if interval is None else predicting.bounds_for(self._state, model, interval)
        if na:
            model = replace(model, encoder=model.encoder.with_na(as_list(na)))
        predictor = predicting.Predictor(model, bounds, tuple(dict.fromkeys(as_list(keep))))
        with closing(predictor.predict(reader)) as results:
            if out is not None:
                return predicting.write(results, tables.table(out, reader.source.is_feed), model.source)
            parts = list(results)
        _warn_of_unknowns(parts)
        if not predictor.keep and interval is None and model.classes is None:
            return np.concatenate([part.columns["prediction"].to_numpy(zero_copy_only=False) for part in parts])
        return predicting.to_frame(parts)

    @documented(
        against="Runs or model files to compare with, on the rows that all can use.",
        weights='"online" or "reference". By default, those that `predict` uses.',
    )
    def score(
        self,
        source: SourceLike,
        *,
        against: "Run | PathLike | Sequence[Run | PathLike]" = (),
        weights: str | None = None,
        chunk_rows: int | None = None,
        scheduler: Any = None,
        on_error: str | None = None,
        na: Sequence[str] = (),
        format: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        kafka_config: PathLike | None = None,
    ) -> dict[str, Any]:
        """This model's figures on rows that have targets, such as `loss`, and `r2` or `auc`.

        The result also has `rows`, `weights` and the figures of a `constant`. `against` has those of each other
        model, with the `difference` of this one from it.
        """
        keywords = locals()
        others = against if isinstance(against, list | tuple) else [against]
        models = [model._state if isinstance(model, Run) else model for model in [self, *others]]
        report = score_models(models, keywords)
        own, *compared = report.pop("models")
        del own["path"]
        return own | report | {"against": compared}

    @documented(weights='"online" or "reference". By default, those that `predict` uses.')
    def to_sql(self, *, weights: str | None = None) -> str:
        """One expression that gives the predictions in DuckDB or SQLite, from columns of the same names."""
        from streamreg.model import sql

        return sql.expression(self._state.model(weights))

    @documented(path="Where to write it, in place of any file that is there.")
    def save(self, path: PathLike) -> None:
        """Write the model file, atomically."""
        with atomic.lock(path):
            checkpoint.save(self._state, path)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        figures = summary.summarise(self._state, self._state.solved())
        if "groups" in figures and self._state.tally.used:
            figures["groups"]["table"] = group_summary.table_of(self._state).records()
        return figures

    def _looks_back_without_time(self) -> bool:
        schema = self._state.encoder.schema
        return bool(schema.pasts) and not schema.time

    def _report(self, every_term: bool) -> tuple[dict[str, Any], Solution | None, int]:
        return summary.for_terminal(self._state, every_term)

    def html(self) -> str:
        """The report as one self-contained page."""
        return page.render(summary.view(self._state, self._state.solved()))

    def _repr_html_(self) -> str:
        return page.render(summary.view(self._state, self._state.solved()), whole=False)

    def __repr__(self) -> str:
        return f"<Run of {summary.spell(self._state.encoder.schema.response)!r}: {words.rows_line(self.rows)}>"


def _warn_of_unknowns(parts: list[predicting.Predicted]) -> None:
    unknowns = Unknowns()
    for part in parts:
        unknowns.merge(part.unknowns)
    if lines := unknown_lines(unknowns.summary()):
        warnings.warn("; ".join(lines), stacklevel=3)


def state_of(run: Run) -> State:
    """For the engine to read."""
    return run._state


@documented(path="A file written by `out` or `Run.save`, by this or any earlier release.")
def load(path: PathLike) -> Run:
    """Open a model file. It runs no code."""
    return Run(checkpoint.load(path))
