"""A worker's part of encoding: all that needs no memory of earlier rows."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.core.block import Block
from streamreg.core.errors import StreamregError, excerpt
from streamreg.core.tally import Tally
from streamreg.features import cells, keys, kinds, levels, sentinels, zones
from streamreg.features.advice import skip_advice
from streamreg.features.factors import Expression, Factor, columns_in, evaluate
from streamreg.features.labels import Labels
from streamreg.features.lending import Lent, Recalled, misplacement
from streamreg.features.levels import Coded
from streamreg.features.naming import dense_names, recipe_name
from streamreg.features.schema import Schema
from streamreg.features.screen import Screen
from streamreg.sources import spelling
from streamreg.sources.base import Batch

NO_OFFSET = "missing offset or exposure"
NO_GROUP = "missing group"
ZERO_EXPOSURE = "zero exposure"
LARGEST_OFFSET = 700  # its exponential is still finite
_EXPECTED = {kinds.BOOLEAN: "true or false", kinds.TIME: "a date with a clear day and month, such as 2024-01-31"}
_AMBIGUOUS = (
    "is ambiguous, since its mark could set off decimals or thousands; "
    "give --decimal . or --decimal , (the decimal mark)"
)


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


class _Fault(NamedTuple):
    """Bad rows of one kind."""

    rows: np.ndarray  # a mask
    reason: str
    describe: Callable[[int], str]  # what follows a row's place in its message


class _Exclusion(NamedTuple):
    """Rows that are not used, whether they are bad or only incomplete."""

    rows: np.ndarray  # a mask
    reason: str


class _Parsing:
    """The parsing of one batch, which gathers features and faults as it goes."""

    def __init__(self, parser: Parser, batch: Batch, recalled: Recalled | None) -> None:
        self.recalled = recalled
        self.lends = recalled is None and bool(parser.schema.pasts)
        self.parser = parser
        self.schema = parser.schema
        self.batch = batch
        self.numbers: dict[str, np.ndarray] = {}  # by column, so that each is read and reported once
        self.clocks = self.schema.clocks
        self.dense: dict[str, np.ndarray] = {}  # by term
        self.levels: dict[str, Coded] = {}  # by recipe
        self.slopes: dict[str, list[np.ndarray]] = {}  # by recipe
        self.unscreened: dict[str, np.ndarray] = {}  # by column
        self.sparse: keys.SparseTerms | None = None
        self.faults = _source_faults(batch)
        self.unscorable: list[_Exclusion] = []

    def result(self) -> Parsed:
        for recipe in self.schema.recipes:
            if self.lends and any(factor.pasts for factor in recipe):
                self._check_numbers(recipe)
            else:
                self._evaluate(recipe)
        if self.recalled is not None:
            self._report_misplaced(self.recalled)
        if self.schema.sparse:
            self._read_sparse_terms()
        if self.parser.learning:
            return self._for_learning()
        return self._for_prediction()

    def _for_learning(self) -> Parsed:
        """Only the rows that can be used."""
        parsed = self._all_rows(self._target(), self._weights(), self._times())
        parsed.unscreened = (self.batch, self.unscreened) if self.unscreened else None
        exclusions = self._faulty_rows() + self.unscorable
        if self.schema.id:
            parsed.featureless = self._featureless(parsed.block) if self.recalled is None else self.recalled.labels
        exclusions += self._incomplete_rows(parsed)
        if cluster := self.schema.cluster:
            parsed.clusters = self.levels.get(cluster) or self.schema.coded(self.batch, cluster)
            exclusions.append(_Exclusion(parsed.clusters.missing(), "missing cluster"))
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
        parsed = self._all_rows(
            target=np.full(self.batch.rows, np.nan), weights=None, times=self._times() if self.schema.pasts else None
        )
        exclusions = self._faulty_rows()
        if parsed.block.offsets is not None:
            exclusions.append(_Exclusion(~(parsed.block.offsets < np.inf), NO_OFFSET))
        usable = self._count_skipped(parsed.tally, exclusions)
        if self.lends:
            parsed.lent = self._lent(parsed, usable)
        if parsed.tally.skipped:
            parsed.unreadable = ~usable
        self._select(parsed, None)
        return parsed

    def _all_rows(self, target: np.ndarray, weights: np.ndarray | None, times: np.ndarray | None) -> Parsed:
        batch = self.batch
        if weights is not None and self.schema.weight:
            self._fault(weights < 0, "negative weight", self.schema.weight, "is negative; weights must be at least 0")
        offsets = self._offsets()
        self._stop_at_fault()
        no_slots = np.empty((0, batch.rows), np.int32)
        block = Block(list(self.dense.values()), no_slots, target, weights, offsets=offsets)
        kept = {name: batch.columns.get(name, pa.nulls(batch.rows, pa.string())) for name in self.parser.keep}
        tally = self._tally_with_examples()
        parsed = Parsed(
            list(self.dense), block, self.levels, self.slopes, tally, times=times, kept=kept, sparse=self.sparse
        )
        parsed.groups = self.schema.coded(batch, self.schema.by) if self.schema.by else None
        return parsed

    # Features

    def _evaluate(self, recipe: list[Factor]) -> None:
        """Add a recipe's columns to `dense`, or to `levels` and `slopes`."""
        schema, first = self.schema, recipe[0]
        if len(recipe) == 1 and first.kind == "column" and schema.kinds[first.label] == kinds.NUMBER:
            self.dense[first.label] = self._number(first.label)
            return
        if not schema.is_ready(recipe):
            return
        categories = [self._coded(factor) for factor in recipe if schema.is_categorical(factor)]
        products = self._products([factor for factor in recipe if not schema.is_categorical(factor)])
        if not categories:
            self.dense.update(zip(dense_names(recipe), products, strict=True))
            return
        name = recipe_name(recipe)
        self.levels[name] = functools.reduce(Coded.crossed, categories)
        if products:
            self.slopes[name] = products

    def _read_sparse_terms(self) -> None:
        self.sparse = keys.sparse_terms(self.batch, self.schema.sparse_keys(), self.schema.vocabulary)
        # To a fixed model, a list is one more key that it does not know.
        if self.parser.learning and self.schema.open and (unusable := self.sparse.unusable()):
            rows = np.zeros(self.batch.rows, bool)
            rows[list(unusable)] = True
            problem = f"is neither text nor a number up to {keys.LARGEST:g}; mend it, or leave it out with --drop"
            self.faults.append(_Fault(rows, "unreadable value", lambda row: f": {excerpt(unusable[row])} {problem}"))

    def _products(self, factors: list[Factor]) -> list[np.ndarray]:
        """Every product of one column from each of these numeric factors."""
        if not factors:
            return []
        bases = [factor.evaluate(self._inputs(factor.columns)) for factor in factors]
        with np.errstate(all="ignore"):
            return [functools.reduce(np.multiply, columns) for columns in itertools.product(*bases)]

    def _coded(self, factor: Factor) -> Coded:
        (argument,) = factor.arguments
        if isinstance(argument, str):
            return self.schema.coded(self.batch, argument)
        values = evaluate(argument, self._inputs(factor.columns))
        return levels.coded(pa.array(values), frozenset(["nan"]))

    def _inputs(self, columns: Iterable[str]) -> dict[str, np.ndarray]:
        inputs = {name: self._number(name) for name in columns}
        for key, name in self.clocks.items():
            if name in inputs:
                if key not in self.numbers:
                    self.numbers[key] = self.schema.clock(self.batch, name, inputs[name])
                inputs[key] = self.numbers[key]
        return inputs if self.recalled is None else inputs | self.recalled.values

    def _number(self, name: str) -> np.ndarray:
        if name not in self.numbers:
            self.numbers[name], unreadable = self.schema.past_numbers(self.batch, name)
            if unreadable is not None and unreadable.any():
                self._report_unreadable(name, unreadable)
            if self.parser.codes is not None and self.schema.kinds.get(name) == kinds.NUMBER:
                self._report_codes(name, self.parser.codes)
        return self.numbers[name]

    # Earlier and later rows

    def _check_numbers(self, recipe: list[Factor]) -> None:
        """Find its bad cells now, since the second parse comes after the history has changed."""
        for factor in recipe:
            is_levels_of_column = self.schema.is_categorical(factor) and isinstance(factor.arguments[0], str)
            if not is_levels_of_column and self.schema.is_ready([factor]):
                self._inputs(factor.columns)

    def _lent(self, parsed: Parsed, usable: np.ndarray) -> Lent:
        schema, batch = self.schema, self.batch
        faulty = functools.reduce(np.logical_or, (fault.rows for fault in self.faults), np.zeros(batch.rows, bool))
        columns = dict.fromkeys(name for past in schema.pasts for name in columns_in(past.argument))
        inputs = {name: np.where(faulty, np.nan, values) for name, values in self._inputs(columns).items()}
        ids = bare = None
        if schema.id and self.parser.learning:
            ids, bare = self._ids(schema.id, np.ones(batch.rows, bool)), self._bare(parsed)
        labelled = np.isfinite(self.numbers.get(schema.target, parsed.block.target))
        skips = self.parser.skip
        return Lent(
            batch, self.numbers, inputs, parsed.times, parsed.groups, usable, faulty, labelled, ids, bare, skips
        )

    def _bare(self, parsed: Parsed) -> np.ndarray:
        """The records that have no feature of their own, or lack the time or the group that a row would have."""
        schema, bare = self.schema, np.zeros(self.batch.rows, bool)
        gaps = [
            np.isnan(self.numbers[name]) if name in self.numbers else schema.coded(self.batch, name).missing()
            for name in schema.features
            if name != schema.time
        ]
        if gaps:
            bare |= functools.reduce(np.logical_and, gaps)
        if parsed.times is not None:
            bare |= np.isnan(parsed.times)
        return bare if parsed.groups is None else bare | parsed.groups.missing()

    def _report_misplaced(self, recalled: Recalled) -> None:
        for reason, rows in recalled.misplaced.items():
            if rows.any():
                problem = misplacement(reason, bool(self.schema.by))
                self.faults.append(_Fault(rows, reason, functools.partial(_whatever_the_row, problem)))

    # The columns with other roles

    def _target(self) -> np.ndarray:
        if self.schema.labels is None:
            return self._numeric_target()
        if self.schema.shares(self.batch) is None:
            return self._class_indices(self.schema.labels)
        shares = self._numeric_target()
        return shares if self.schema.labels.positive == 1 else 1 - shares  # between the indices of the two classes

    def _numeric_target(self) -> np.ndarray:
        schema = self.schema
        target = np.array(evaluate(schema.response, self._inputs(columns_in(schema.response))))
        low, high = (0.0, 1.0) if schema.labels else schema.target_range
        if low > -np.inf or high < np.inf:
            problem = f"is out of range: this model's target must be {_range_in_words(low, high)}; mend it"
            self._fault((target < low) | (target > high), "target out of range", schema.target, problem)
        return target

    def _class_indices(self, labels: Labels) -> np.ndarray:
        coded = self.schema.coded(self.batch, self.schema.target)
        indices = [labels.index(name) if name else np.nan for name in coded.names]
        if None in indices:
            is_unknown = np.array([index is None for index in indices])
            self._report_unknown_classes(labels, is_unknown[coded.codes])
        return np.array(indices, np.float64)[coded.codes]

    def _report_unknown_classes(self, labels: Labels, rows: np.ndarray) -> None:
        if labels.is_multiclass:  # only a fixed model does not know them all
            self.unscorable.append(_Exclusion(rows, "unseen class"))
            return
        problem = (
            f"is a third class, after {' and '.join(map(excerpt, labels.names))}; a logistic model takes two, "
            "so mend it or name it with --na, or fit --model softmax"
        )
        self._fault(rows, "third class", self.schema.target, problem)

    def _weights(self) -> np.ndarray | None:
        return np.array(self._number(self.schema.weight)) if self.schema.weight else None

    def _offsets(self) -> np.ndarray | None:
        schema = self.schema
        if not schema.offset_columns:
            return None
        offsets = np.array(self._number(schema.offset)) if schema.offset else np.zeros(self.batch.rows)
        if schema.offset:
            is_huge = np.isfinite(offsets) & (np.abs(offsets) > LARGEST_OFFSET)
            problem = "is too large for a logarithm, which an offset is; give an amount with --exposure"
            self._fault(is_huge, "offset out of range", schema.offset, problem)
        if schema.exposure:
            exposures = self._number(schema.exposure)
            self._fault(exposures < 0, "negative exposure", schema.exposure, "is negative; mend it")
            with np.errstate(all="ignore"):
                offsets += np.log(exposures)
        return offsets

    def _times(self) -> np.ndarray | None:
        if not (name := self.schema.time):
            return None
        if self.schema.has_local_times and name in self.batch.columns:
            problem = "has no zone, and the earlier times have one; give it theirs"
            self._fault(zones.lack_zone(self.batch.columns[name]), "time without a zone", name, problem)
        return self._number(name)

    def _ids(self, name: str, usable: np.ndarray) -> list[str]:
        column = self.batch.columns.get(name, pa.nulls(self.batch.rows))
        ids = levels.coded(column, frozenset())
        return np.array(ids.names, object)[ids.codes[usable]].tolist()

    # Bad rows

    def _fault(self, rows: np.ndarray, reason: str, name: str, problem: str) -> None:
        if not rows.any():
            return
        column = self.batch.columns[name]

        def describe(row: int) -> str:
            return f", column {excerpt(name)}: {excerpt(column[row])} {problem}"

        self.faults.append(_Fault(rows, reason, describe))

    def _report_unreadable(self, name: str, rows: np.ndarray) -> None:
        kind = self.schema.kinds.get(name, kinds.TIME)
        if kind not in _EXPECTED:
            text = cells.as_text(self.batch.columns[name])
            sign, foreign = spelling.other_currencies(text, self.schema.currencies.get(name))
            self._fault(foreign, "mixed currencies", name, f"is among amounts in {sign}; convert them to one currency")
            rows = rows & ~foreign
            text = spelling.undecorated(text)
            ambiguous = rows & spelling.is_number(text, ".") & spelling.is_number(text, ",")
            self._fault(ambiguous, "ambiguous number", name, _AMBIGUOUS)
            rows = rows & ~ambiguous
        expected = _EXPECTED.get(kind, "a number")
        remedy = "mend it or name it with --na"
        if name == self.schema.target and self.schema.labels is not None:
            remedy = "lag and trailing take classes that are numbers, or true and false"
        if name not in self.schema.roles:
            remedy += ", or use -c"
        self._fault(rows, "unreadable value", name, f"is not {expected}; {remedy}")

    def _report_codes(self, name: str, policy: sentinels.Policy) -> None:
        if name not in self.batch.columns:
            return
        values = self.numbers[name]
        if policy.found is None:
            rows = sentinels.doubtful(values, self.schema.spans.get(name), policy.real)
        else:
            self.unscreened[name], rows = values, policy.found.get(name)
        if rows is None:
            return
        for code in np.unique(values[rows]).tolist():
            self._fault(rows & (values == code), "ambiguous code", name, sentinels.advice(code))

    def _stop_at_fault(self) -> None:
        """Stop at the first bad row, unless they are to be skipped."""
        if self.faults and not self.parser.skip:
            first = min(self.faults, key=lambda fault: fault.rows.argmax())
            row = int(first.rows.argmax())
            advice = skip_advice(first.reason, int(first.rows.sum()), self.batch.rows)
            raise StreamregError(f"{self.batch.where(row)}{first.describe(row)}{advice}")

    def _tally_with_examples(self) -> Tally:
        tally = Tally(self.batch.rows)
        for fault in self.faults:
            examples = tally.examples.setdefault(fault.reason, [])
            for row in np.flatnonzero(fault.rows):
                if not tally.wants_example(fault.reason):
                    break
                examples.append(self.batch.where(int(row)) + fault.describe(int(row)))
        return tally

    # Which rows are used

    def _faulty_rows(self) -> list[_Exclusion]:
        return [_Exclusion(fault.rows, fault.reason) for fault in self.faults]

    def _incomplete_rows(self, parsed: Parsed) -> list[_Exclusion]:
        """Rows that are well formed but cannot be learned. A late label needs neither features nor a weight."""
        exclusions, block = [], parsed.block
        unlabelled = ~np.isfinite(block.target)
        is_no_label = unlabelled if self.schema.id else True  # the others are told apart in order
        if isinstance(self.schema.response, list) and unlabelled.any():
            has_inputs = [np.isfinite(self.numbers[name]) for name in columns_in(self.schema.response)]
            reason = f"target made infinite or undefined by {_function_in(self.schema.response) or 'the formula'}"
            exclusions.append(_Exclusion(unlabelled & np.logical_and.reduce(has_inputs), reason))
        if not self.schema.id:  # with an id, the label may come later
            exclusions.append(_Exclusion(unlabelled, "missing target"))
        if block.weights is not None:
            unweighted = ~np.isfinite(block.weights) & ~unlabelled & is_no_label
            exclusions.append(_Exclusion(unweighted, "missing weight"))
            exclusions.append(_Exclusion(block.weights == 0, "zero weight"))
        if block.offsets is not None:
            # A row that waits for its label is still owed a prediction.
            exclusions.append(_Exclusion((block.offsets == -np.inf) & ~unlabelled, ZERO_EXPOSURE))
            exclusions.append(_Exclusion(~(block.offsets < np.inf) & is_no_label, NO_OFFSET))
        if self.schema.complete_rows and (gaps := self._gaps(block)):
            parsed.incomplete = functools.reduce(np.logical_or, gaps)
            exclusions.append(_Exclusion(parsed.incomplete & is_no_label, "missing feature"))
        if parsed.groups is not None and (ungrouped := parsed.groups.missing()).any():
            exclusions.append(_Exclusion(ungrouped & is_no_label, NO_GROUP))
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
        gaps += [coded.missing() for coded in self.levels.values()]
        gaps += [~np.isfinite(columns[0]) for columns in self.slopes.values()]
        if not all(map(self.schema.is_ready, self.schema.recipes)):  # a column has had no value yet
            gaps.append(np.ones(len(block), bool))
        return gaps

    def _count_skipped(self, tally: Tally, exclusions: list[_Exclusion]) -> np.ndarray:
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
                parsed.outside[factor.label] = self._count_outside(factor, rows)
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

    def _count_outside(self, spline: Factor, rows: np.ndarray | None) -> int:
        inputs = self._inputs(spline.columns)
        if rows is not None:
            inputs = {name: values[rows] for name, values in inputs.items()}
        return spline.outside(inputs)


def _whatever_the_row(problem: str, row: int) -> str:
    return problem


def _range_in_words(low: float, high: float) -> str:
    if high < np.inf:
        return f"from {low:g} to {high:g}"
    return "above 0" if low > 0 else "0 or more"


def _function_in(response: Expression) -> str | None:
    """The name of the function, if the target is one function of a column."""
    match response:
        case [str(function), str()] if function[0].isalpha():
            return function
    return None


def _source_faults(batch: Batch) -> list[_Fault]:
    """The bad rows that the source found while it decoded them."""

    def describe(row: int) -> str:
        _, message = batch.faults[row]
        return ": " + message

    masks: dict[str, np.ndarray] = {}
    for row, (reason, _) in batch.faults.items():
        if reason not in masks:
            masks[reason] = np.zeros(batch.rows, bool)
        masks[reason][row] = True
    return [_Fault(rows, reason, describe) for reason, rows in masks.items()]
