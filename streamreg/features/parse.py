"""A worker's part of encoding: all that needs no memory of earlier rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from streamreg.core.block import Block
from streamreg.core.errors import excerpt
from streamreg.core.tally import Tally
from streamreg.features import keys, levels, sentinels
from streamreg.features.evaluation import Evaluation
from streamreg.features.factors import Expression, columns_in
from streamreg.features.faults import Exclusion, Fault, Faults
from streamreg.features.lending import Lent, Recalled
from streamreg.features.levels import Coded
from streamreg.features.roles import read_offsets, read_target, read_times, read_weights
from streamreg.features.schema import Schema
from streamreg.features.screen import Screen
from streamreg.sources.base import Batch

NO_OFFSET = "missing offset or exposure"
NO_GROUP = "missing group"
ZERO_EXPOSURE = "zero exposure"


@dataclass
class Parsed:
    names: list[str]  # of the block's dense columns
    block: Block  # without slots. A classifier's target is the index of its label.
    levels: dict[str, Coded]  # by recipe
    slopes: dict[str, list[np.ndarray]]  # for recipes that multiply levels by numbers
    tally: Tally
    outside: dict[str, int] = field(default_factory=dict)  # rows beyond each spline's bounds
    unscreened: tuple[Batch, dict[str, np.ndarray]] | None = None  # a feed's numbers, to be judged in order
    screen: Screen | None = None  # as it is after them
    rows: np.ndarray | None = None  # which of the batch's rows these are, if not all
    times: np.ndarray | None = None
    ids: list[str] | None = None
    clusters: Coded | None = None  # of all the batch's rows
    groups: Coded | None = None
    featureless: np.ndarray | None = None  # rows with no feature at all, which can only be late labels
    incomplete: np.ndarray | None = None  # rows that --missing drops, unless they are labels
    kept: dict[str, pa.Array] = field(default_factory=dict)
    unreadable: np.ndarray | None = None  # in a prediction, rows that keep their place without an answer
    new_schema: Schema | None = None  # if it had to learn from these rows before they could be parsed
    sparse: keys.SparseTerms | None = None
    lent: Lent | None = None  # if it lacks the terms of `lag` and `trailing`, and must be parsed again with them


@dataclass
class Parser:
    schema: Schema
    skip: bool  # whether a bad row is counted, or stops the run
    learning: bool = True
    keep: Sequence[str] = ()
    codes: sentinels.Policy | None = None  # without one, -9999 is a number like any other

    def parse(self, batch: Batch, recalled: Recalled | None = None) -> Parsed:
        return _Parsing(self, batch, recalled).result()


class _Parsing:
    """The parsing of one batch, which gathers features and faults as it goes."""

    def __init__(self, parser: Parser, batch: Batch, recalled: Recalled | None) -> None:
        self.recalled = recalled
        self.lends = recalled is None and bool(parser.schema.pasts)
        self.parser = parser
        self.schema = parser.schema
        self.batch = batch
        self.sparse: keys.SparseTerms | None = None
        self.faults = Faults(self.schema, batch)
        self.evaluation = Evaluation(self.faults, recalled, parser.codes)

    def result(self) -> Parsed:
        for recipe in self.schema.recipes:
            if self.lends and any(factor.pasts for factor in recipe):
                self.evaluation.check_numbers(recipe)
            else:
                self.evaluation.add(recipe)
        if self.recalled is not None:
            self.faults.add_misplaced(self.recalled)
        if self.schema.sparse:
            self._read_sparse_terms()
        if self.parser.learning:
            return self._for_learning()
        return self._for_prediction()

    def _for_learning(self) -> Parsed:
        """Only the rows that can be used."""
        evaluation = self.evaluation
        parsed = self._all_rows(read_target(evaluation), read_weights(evaluation), read_times(evaluation))
        parsed.unscreened = (self.batch, evaluation.unscreened) if evaluation.unscreened else None
        exclusions = self.faults.exclusions() + self.faults.unscorable
        if self.schema.id:
            parsed.featureless = self._featureless(parsed.block) if self.recalled is None else self.recalled.labels
        exclusions += self._incomplete_rows(parsed)
        if cluster := self.schema.cluster:
            parsed.clusters = evaluation.levels.get(cluster) or self.schema.coded(self.batch, cluster)
            exclusions.append(Exclusion(parsed.clusters.missing(), "missing cluster"))
        usable = self._count_skipped(parsed.tally, exclusions)
        if self.lends:
            parsed.lent = self._lent(parsed, usable)
        if self.schema.id:
            parsed.ids = self._ids(self.schema.id, usable)
        self._select(parsed, np.flatnonzero(usable) if parsed.tally.skipped else None)
        _ = parsed.block.gaps  # counted here, while the columns are in this core's cache
        return parsed

    def _for_prediction(self) -> Parsed:
        """All rows, since a bad one keeps its place in the output."""
        times = read_times(self.evaluation) if self.schema.pasts else None
        parsed = self._all_rows(target=np.full(self.batch.rows, np.nan), weights=None, times=times)
        exclusions = self.faults.exclusions()
        if parsed.block.offsets is not None:
            exclusions.append(Exclusion(~(parsed.block.offsets < np.inf), NO_OFFSET))
        usable = self._count_skipped(parsed.tally, exclusions)
        if self.lends:
            parsed.lent = self._lent(parsed, usable)
        if parsed.tally.skipped:
            parsed.unreadable = ~usable
        self._select(parsed, None)
        return parsed

    def _all_rows(self, target: np.ndarray, weights: np.ndarray | None, times: np.ndarray | None) -> Parsed:
        batch, evaluation = self.batch, self.evaluation
        if weights is not None and self.schema.weight:
            self.faults.add(
                weights < 0, "negative weight", self.schema.weight, "is negative; weights must be at least 0"
            )
        offsets = read_offsets(self.evaluation)
        if not self.parser.skip:
            self.faults.stop_at_first()
        no_slots = np.empty((0, batch.rows), np.int32)
        block = Block(list(evaluation.dense.values()), no_slots, target, weights, offsets=offsets)
        kept = {name: batch.columns.get(name, pa.nulls(batch.rows, pa.string())) for name in self.parser.keep}
        tally = self.faults.tally_with_examples()
        parsed = Parsed(
            list(evaluation.dense),
            block,
            evaluation.levels,
            evaluation.slopes,
            tally,
            times=times,
            kept=kept,
            sparse=self.sparse,
        )
        parsed.groups = self.schema.coded(batch, self.schema.by) if self.schema.by else None
        return parsed

    def _read_sparse_terms(self) -> None:
        self.sparse = keys.sparse_terms(self.batch, self.schema.sparse_keys(), self.schema.vocabulary)
        # To a fixed model, a list is one more key that it does not know.
        if self.parser.learning and self.schema.open and (unusable := self.sparse.unusable()):
            rows = np.zeros(self.batch.rows, bool)
            rows[list(unusable)] = True
            problem = f"is neither text nor a number up to {keys.LARGEST:g}; mend it, or leave it out with --drop"
            self.faults.found.append(
                Fault(rows, "unreadable value", lambda row: f": {excerpt(unusable[row])} {problem}")
            )

    # Earlier and later rows

    def _lent(self, parsed: Parsed, usable: np.ndarray) -> Lent:
        schema, batch, numbers = self.schema, self.batch, self.evaluation.numbers
        faulty = self.faults.mask()
        columns = dict.fromkeys(name for past in schema.pasts for name in columns_in(past.argument))
        inputs = {name: np.where(faulty, np.nan, values) for name, values in self.evaluation.inputs(columns).items()}
        ids = bare = None
        if schema.id and self.parser.learning:
            ids, bare = self._ids(schema.id, np.ones(batch.rows, bool)), self._bare(parsed)
        labelled = np.isfinite(numbers.get(schema.target, parsed.block.target))
        skips = self.parser.skip
        return Lent(batch, numbers, inputs, parsed.times, parsed.groups, usable, faulty, labelled, ids, bare, skips)

    def _bare(self, parsed: Parsed) -> np.ndarray:
        """The records that have no feature of their own, or lack the time or the group that a row would have."""
        schema, numbers = self.schema, self.evaluation.numbers
        bare = np.zeros(self.batch.rows, bool)
        gaps = [
            np.isnan(numbers[name]) if name in numbers else schema.coded(self.batch, name).missing()
            for name in schema.features
            if name != schema.time
        ]
        if gaps:
            bare |= functools.reduce(np.logical_and, gaps)
        if parsed.times is not None:
            bare |= np.isnan(parsed.times)
        return bare if parsed.groups is None else bare | parsed.groups.missing()

    def _ids(self, name: str, usable: np.ndarray) -> list[str]:
        column = self.batch.columns.get(name, pa.nulls(self.batch.rows))
        ids = levels.coded(column, frozenset())
        return np.array(ids.names, object)[ids.codes[usable]].tolist()

    # Which rows are used

    def _incomplete_rows(self, parsed: Parsed) -> list[Exclusion]:
        """Rows that are well formed but cannot be learned. A late label needs neither features nor a weight."""
        exclusions, block = [], parsed.block
        unlabelled = ~np.isfinite(block.target)
        is_no_label = unlabelled if self.schema.id else True  # the others are told apart in order
        if isinstance(self.schema.response, list) and unlabelled.any():
            has_inputs = [np.isfinite(self.evaluation.numbers[name]) for name in columns_in(self.schema.response)]
            reason = f"target made infinite or undefined by {_function_in(self.schema.response) or 'the formula'}"
            exclusions.append(Exclusion(unlabelled & np.logical_and.reduce(has_inputs), reason))
        if not self.schema.id:  # with an id, the label may come later
            exclusions.append(Exclusion(unlabelled, "missing target"))
        if block.weights is not None:
            unweighted = ~np.isfinite(block.weights) & ~unlabelled & is_no_label
            exclusions.append(Exclusion(unweighted, "missing weight"))
            exclusions.append(Exclusion(block.weights == 0, "zero weight"))
        if block.offsets is not None:
            # A row that waits for its label is still owed a prediction.
            exclusions.append(Exclusion((block.offsets == -np.inf) & ~unlabelled, ZERO_EXPOSURE))
            exclusions.append(Exclusion(~(block.offsets < np.inf) & is_no_label, NO_OFFSET))
        if self.schema.complete_rows and (gaps := self._gaps(block)):
            parsed.incomplete = functools.reduce(np.logical_or, gaps)
            exclusions.append(Exclusion(parsed.incomplete & is_no_label, "missing feature"))
        if parsed.groups is not None and (ungrouped := parsed.groups.missing()).any():
            exclusions.append(Exclusion(ungrouped & is_no_label, NO_GROUP))
            if self.schema.id:
                parsed.incomplete = ungrouped if parsed.incomplete is None else parsed.incomplete | ungrouped
        return exclusions

    def _featureless(self, block: Block) -> np.ndarray:
        """The rows that have a label and no feature."""
        has_complete_column = np.count_nonzero(block.gaps) < block.width
        gaps = [] if has_complete_column else self._gaps(block)
        if self.sparse is not None and not has_complete_column:
            gaps.append(self.sparse.rows.counts == 0)
        if not gaps:
            return np.zeros(len(block), bool)
        lacks_all = functools.reduce(np.logical_and, gaps)
        return lacks_all & np.isfinite(block.target)

    def _gaps(self, block: Block) -> list[np.ndarray]:
        """A mask of the rows that lack each feature. Dense columns that are complete have none."""
        gaps = [~np.isfinite(block.dense[j]) for j in np.flatnonzero(block.gaps)]
        gaps += [coded.missing() for coded in self.evaluation.levels.values()]
        gaps += [~np.isfinite(columns[0]) for columns in self.evaluation.slopes.values()]
        if not all(map(self.schema.is_ready, self.schema.recipes)):  # a column has had no value yet
            gaps.append(np.ones(len(block), bool))
        return gaps

    def _count_skipped(self, tally: Tally, exclusions: list[Exclusion]) -> np.ndarray:
        """Count each excluded row under its first reason. Returns a mask of the other rows."""
        usable = np.ones(self.batch.rows, bool)
        for rows, reason in exclusions:
            if rows.any():
                tally.skip(reason, (rows & usable).sum())
                usable &= ~rows
        return usable

    def _select(self, parsed: Parsed, rows: np.ndarray | None) -> None:
        """Keep these rows, or all of them, and only the levels that they have."""
        parsed.levels = {name: coded.take(rows) for name, coded in parsed.levels.items()}
        if parsed.groups is not None:
            parsed.groups = parsed.groups.take(rows)
        if parsed.sparse is not None:
            parsed.sparse = parsed.sparse.take(rows)
        for factor in self.schema.factors:
            if factor.has_bounds and not self.lends:
                parsed.outside[factor.label] = self.evaluation.count_outside(factor, rows)
        if rows is None:
            return
        parsed.rows = rows
        parsed.block = parsed.block.take(rows)
        parsed.slopes = {name: [column[rows] for column in columns] for name, columns in parsed.slopes.items()}
        parsed.kept = {name: column.take(rows) for name, column in parsed.kept.items()}
        if parsed.times is not None:
            parsed.times = parsed.times[rows]
        if parsed.featureless is not None:
            parsed.featureless = parsed.featureless[rows]
        if parsed.incomplete is not None:
            parsed.incomplete = parsed.incomplete[rows]


def _function_in(response: Expression) -> str | None:
    """The name of the function, if the target is one function of a column."""
    match response:
        case [str(function), str()] if function[0].isalpha():
            return function
    return None
