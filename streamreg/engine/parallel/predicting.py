"""`predict`: streamed, with one output row for each input row."""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.core.block import Block
from streamreg.core.classwise import Classes
from streamreg.core.errors import StreamregError, check_level, excerpt, suggestion
from streamreg.core.groupwise import Groupwise
from streamreg.engine import tables
from streamreg.engine.decoding import Decoder, Purpose
from streamreg.engine.reader import Reader
from streamreg.engine.settings import check_has_intervals
from streamreg.engine.state import State
from streamreg.exact import solvers
from streamreg.exact.group_fits import GroupFits
from streamreg.exact.groups import fits
from streamreg.exact.groups.design import Design
from streamreg.exact.groups.reference import GroupedReference
from streamreg.exact.solution import Solution
from streamreg.features import cells
from streamreg.features.unknowns import UnknownCounts, Unknowns
from streamreg.model.model import Model, WeightsSource
from streamreg.monitor import group_errors, holdout
from streamreg.sources.base import Piece, Request, Source, folded
from streamreg.sources.nesting import parents
from streamreg.sources.opening import leading
from streamreg.sources.position import Position

if TYPE_CHECKING:
    import pandas as pd

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Predicted(NamedTuple):
    columns: dict[str, pa.Array]
    unreadable: int
    unknowns: Unknowns


class Written(UnknownCounts):
    rows: int
    unreadable: int
    weights: WeightsSource


@dataclass
class StudentBounds:
    """The prediction intervals of a least-squares or ridge fit."""

    solution: Solution
    critical: float  # standard errors in half an interval

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        half = self.critical * np.sqrt(self.solution.variance(block))
        return -half, half


@dataclass
class ConformalBounds:
    """Quantiles of the errors that the weights made on later rows."""

    low: float
    high: float
    units: np.ndarray | None = None  # with groups: each one's usual error, and last that of an unseen one

    def __call__(self, block: Block) -> tuple[float | np.ndarray, float | np.ndarray]:
        if self.units is None or block.groups is None:
            return self.low, self.high
        units = self.units[np.clip(block.groups, -1, len(self.units) - 1)]
        return self.low * units, self.high * units


@dataclass
class GroupBounds:
    """Those of each group's own fit, or of the pooled fit where that predicts."""

    pooled: StudentBounds
    design: Design
    fits: GroupFits
    criticals: np.ndarray  # by group

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        assert block.groups is not None
        half, is_own = np.empty(len(block)), self.fits.weights.is_own(block.groups)
        half[~is_own] = self.pooled(block.take(~is_own))[1]
        variances = fits.variances(self.design, self.fits, self.pooled.solution.l2, block.take(is_own))
        half[is_own] = self.criticals[block.groups[is_own]] * np.sqrt(variances)
        return -half, half


def _group_bounds(state: State, pooled: StudentBounds, group_fits: GroupFits, level: float) -> GroupBounds:
    from scipy import special

    assert isinstance(state.reference, GroupedReference) and state.reference.groups is not None
    design = Design(state.reference.groups, state.encoder.terms(), bool(pooled.solution.l2))
    return GroupBounds(pooled, design, group_fits, special.stdtrit(group_fits.rows - group_fits.ranks, (1 + level) / 2))


Bounds = StudentBounds | ConformalBounds | GroupBounds  # each gives the distances from a prediction to its bounds


def bounds_for(state: State, model: Model, level: float) -> Bounds:
    check_level(level)
    solution = state.solved() if model.source == "reference" else None
    if solution is not None and state.family.is_quadratic and not solution.l1:
        group_fits = solution.groups
        if solution.covariance_root is None:  # a model file holds the moments, not the covariance
            moments, size = state.moments(), state.settings.best_subset
            solution = solvers.solve(moments, l2=solution.l2) if size is None else solvers.best_subset(moments, size)
        bounds = StudentBounds(solution, solution.critical(level))
        return bounds if group_fits is None else _group_bounds(state, bounds, group_fits, level)
    check_has_intervals(state.family)
    if state.online is None:
        raise StreamregError("after solve, only a least-squares or ridge fit has prediction intervals; use fit")
    if state.settings.by and model.source == "reference" and not state.family.is_quadratic:
        raise StreamregError("the groups' exact fits were not judged on later rows; for bounds, use --weights online")
    if state.is_spoiled(solution):
        raise StreamregError("the reference has changed too much since its errors were measured; use --weights online")
    errors = holdout.ONLINE_ERROR if model.source == "online" else holdout.REFERENCE_ERROR
    judged, units = state.online.holdout, None
    if isinstance(judged, group_errors.GroupHoldout):
        units = _usual_errors(state, model)
        judged = judged.in_units(units)
    return ConformalBounds(*judged.error_quantiles(state.online.metrics.rows, errors, level), units)


def _usual_errors(state: State, model: Model) -> np.ndarray:
    assert state.online is not None and state.online.groups is not None and isinstance(model.weights, Groupwise)
    pooled_mse = state.target_moments()[1]  # without sums, it is taken to do no better than a constant
    if state.reference is not None and state.family.is_quadratic:
        pooled_mse = state.reference.mse(model.weights.pooled)
    return group_errors.usual_errors(state.online.groups, len(model.weights), pooled_mse)


def class_columns(classes: Classes, probabilities: np.ndarray, absent: np.ndarray | None = None) -> dict[str, pa.Array]:
    """The likeliest class, and the probability of each in sort order. Labels that are whole numbers stay numbers."""
    labels, ordered = [classes.names[index] for index in classes.order], probabilities[classes.order]
    lacks_answer = ~np.isfinite(ordered).all(axis=0)
    if absent is not None:
        lacks_answer |= absent
    values = pa.array(list(map(int, labels)) if all(map(_INTEGER.fullmatch, labels)) else labels)
    columns = {"prediction": values.take(pa.array(ordered.argmax(axis=0), mask=lacks_answer))}
    return columns | {
        f"p[{label}]": tables.floats(row, lacks_answer) for label, row in zip(labels, ordered, strict=True)
    }


@dataclass
class Predictor:
    model: Model
    bounds: Bounds | None
    keep: tuple[str, ...]

    def __post_init__(self) -> None:
        if clash := set(self.keep) & set(self._own_names()):
            raise StreamregError(
                f"--keep {min(clash)} would clash with the output's own column; rename it in the input"
            )

    def _own_names(self) -> list[str]:
        return list(self._no_rows())

    def _no_rows(self) -> dict[str, pa.Array]:
        if (classes := self.model.classes) is not None:
            return class_columns(classes, np.empty((len(classes.names), 0)))
        names = ["prediction"] if self.bounds is None else ["prediction", "lower", "upper"]
        return dict.fromkeys(names, tables.floats(np.empty(0)))

    def predict_piece(self, decoder: Decoder, piece: Piece) -> Predicted | None:
        if (decoded := decoder.decode_to_predict(piece, self.model.encoder)) is None:
            return None
        (block, parsed), unknowns = decoded
        columns = self._columns(block, parsed.unreadable)
        unknowns.count_pooled(self.model.weights, block, None if parsed.unreadable is None else ~parsed.unreadable)
        return Predicted(parsed.kept | columns, sum(parsed.tally.skipped.values()), unknowns)

    def _columns(self, block: Block, unreadable: np.ndarray | None) -> dict[str, pa.Array]:
        predictions = self.model.predict(block)
        if (classes := self.model.classes) is not None:
            return class_columns(classes, predictions, unreadable)
        if block.offsets is not None:
            predictions[block.offsets == -np.inf] = 0.0  # no exposure
        values = {"prediction": predictions}
        if self.bounds is not None:
            below, above = self.bounds(block)
            values |= {"lower": predictions + below, "upper": predictions + above}
        return {name: tables.floats(column, unreadable) for name, column in values.items()}

    def predict(self, reader: Reader) -> Generator[Predicted, None, None]:
        """At least one result, which has no rows if the source has none."""
        with reader:
            decoder, is_empty = reader.decoder(self.model.encoder.schema, Purpose.PREDICT, self.keep), True
            check_keys(reader.source, replace(decoder, with_target=False).request)
            pieces = reader.pieces(decoder, Position(), histories=reader.going_on(decoder, [self.model.encoder]))
            calls = (None if piece is None else (None, (self, decoder, piece)) for piece in pieces)
            for _, predicted in filter(None, reader.scheduler.ordered(Predictor.predict_piece, calls)):
                if predicted is not None:
                    is_empty = False
                    yield predicted
        if is_empty:
            kept = dict.fromkeys(self.keep, pa.nulls(0, pa.string()))
            yield Predicted(kept | self._no_rows(), 0, Unknowns())


def check_keys(source: Source, request: Request) -> None:
    """Records may lack a key here and there, but one that none of the leading ones has is an absent column."""
    if not (source.rewindable and source.may_hold_records()):
        return
    batches = leading(source, replace(request, new_keys=True, numeric=frozenset()), False)
    names = {name for batch in batches for name in batch.columns}
    objects = {parent for name in names for parent in parents(folded(name))}
    for name in request.columns:
        if batches and name not in names and folded(name) not in objects:
            raise StreamregError(f"{batches[0].name} has no column {excerpt(name)}; {suggestion(name, names)}")


def write(results: Iterator[Predicted], table: tables.Table, weights: WeightsSource) -> Written:
    rows = unreadable = 0
    unknowns = Unknowns()
    try:
        for predicted in results:
            table.add(predicted.columns)
            rows += len(predicted.columns["prediction"])
            unreadable += predicted.unreadable
            unknowns.merge(predicted.unknowns)
        table.finish()
    except BaseException:
        table.abandon(resumable=False)
        raise
    return Written(rows=rows, unreadable=unreadable, weights=weights, **unknowns.summary())


def to_frame(results: list[Predicted]) -> "pd.DataFrame":
    """Kept integers stay exact, though they have gaps or need all 64 bits."""
    import pandas as pd

    columns = {name: _joined([result.columns[name] for result in results]) for name in results[0].columns}
    frame = pa.table(columns).to_pandas()
    for name, column in columns.items():
        if pa.types.is_integer(column.type) and column.null_count and _exceeds_floats(column):
            frame[name] = column.to_pandas(types_mapper=pd.ArrowDtype)
    return frame


def _exceeds_floats(integers: pa.ChunkedArray) -> bool:
    return any(abs(bound or 0) > 1 << 53 for bound in pc.min_max(integers).as_py().values())


def _joined(parts: list[pa.Array]) -> pa.ChunkedArray:
    """Each piece of records has the type that its own values need. Where none holds them all, text does."""
    try:
        if {part.type for part in parts} - {pa.null()} == {pa.int64(), pa.uint64()}:
            return pa.chunked_array([part.cast(pa.uint64()) for part in parts])
        return pa.concat_tables([pa.table([part], ["values"]) for part in parts], promote_options="permissive")[0]
    except pa.ArrowException:
        return pa.chunked_array([cells.as_text(cells.plain(part)) for part in parts])
