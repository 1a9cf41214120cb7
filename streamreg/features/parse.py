"""A worker's part of encoding: all that needs no memory of earlier rows."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.core.block import Block
from streamreg.core.errors import StreamregError, excerpt
from streamreg.core.tally import Tally
from streamreg.features import cells, kinds, levels
from streamreg.features.factors import Factor, columns_in, evaluate
from streamreg.features.levels import Coded
from streamreg.features.schema import Schema
from streamreg.sources import spelling
from streamreg.sources.base import Batch

_EXPECTED = {kinds.BOOLEAN: "true or false", kinds.TIME: "a date with a clear day and month, such as 2024-01-31"}


@dataclass
class Parsed:
    names: list[str]  # of the block's dense columns
    block: Block  # without slots. A classifier's target is the index of its label.
    levels: dict[str, Coded]  # by recipe
    slopes: dict[str, list[np.ndarray]]  # for recipes that multiply levels by numbers
    tally: Tally
    outside: dict[str, int] = field(default_factory=dict)  # rows beyond each spline's bounds
    rows: np.ndarray | None = None  # which of the batch's rows these are, if not all
    times: np.ndarray | None = None
    ids: list[str] | None = None
    featureless: np.ndarray | None = None  # rows with no feature at all, which can only be late labels
    kept: dict[str, pa.Array] = field(default_factory=dict)
    unreadable: np.ndarray | None = None  # in a prediction, rows that keep their place without an answer
    new_schema: Schema | None = None  # if it had to learn from these rows before they could be parsed


def recipe_name(recipe: list[Factor]) -> str:
    return ":".join(f"poly({f.label}, {f.options['degree']})" if f.kind == "poly" else f.label for f in recipe)


@dataclass
class Parser:
    schema: Schema
    skip: bool  # whether a bad row is counted, or stops the run
    learning: bool = True
    keep: Sequence[str] = ()

    def parse(self, batch: Batch) -> Parsed:
        return _Parsing(self, batch).result()


class _Parsing:
    def __init__(self, parser: Parser, batch: Batch) -> None:
        self.parser, self.schema, self.batch = parser, parser.schema, batch
        self.values: dict[str, np.ndarray] = {}
        self.faults: list[tuple[np.ndarray, str, Any]] = []  # rows, the reason, and a row's message
        for reason in dict.fromkeys(reason for reason, _ in batch.faults.values()):
            rows = np.zeros(batch.rows, bool)
            rows[[row for row, fault in batch.faults.items() if fault[0] == reason]] = True
            self.faults.append((rows, reason, lambda row: ": " + batch.faults[row][1]))

    def _fault(self, rows: np.ndarray | None, reason: str, name: str, problem: str) -> None:
        if rows is not None and rows.any():
            column = self.batch.columns[name]
            self.faults.append(
                (rows, reason, lambda row: f", column {excerpt(name)}: {excerpt(column[row])} {problem}")
            )

    def number(self, name: str) -> np.ndarray:
        if name not in self.values:
            self.values[name], bad = self.schema.numbers(self.batch, name)
            if bad is not None and bad.any():
                self._unreadable(name, bad)
        return self.values[name]

    def _unreadable(self, name: str, bad: np.ndarray) -> None:
        kind = self.schema.kinds.get(name, kinds.TIME)
        if kind not in _EXPECTED:
            text = spelling.undecorated(cells.as_text(self.batch.columns[name]))
            doubtful = bad & spelling.is_number(text, ".") & spelling.is_number(text, ",")
            problem = (
                "is ambiguous, since its mark could set off decimals or thousands; give --decimal . or --decimal ,"
            )
            self._fault(doubtful, "ambiguous number", name, problem + " (the decimal mark)")
            bad = bad & ~doubtful
        remedy = "mend it or name it with --na" + (", or use -c" if name not in self.schema.roles else "")
        self._fault(bad, "unreadable value", name, f"is not {_EXPECTED.get(kind, 'a number')}; {remedy}")

    def _inputs(self, columns: Any) -> dict[str, np.ndarray]:
        return {name: self.number(name) for name in columns}

    def _coded(self, factor: Factor) -> Coded:
        (argument,) = factor.arguments
        if isinstance(argument, str):
            return self.schema.coded(self.batch, argument)
        return levels.coded(pa.array(evaluate(argument, self._inputs(factor.columns))), frozenset(["nan"]))

    def _target(self) -> np.ndarray:
        schema, labels = self.schema, self.schema.labels
        if labels is None:
            target = np.array(evaluate(schema.response, self._inputs(columns_in(schema.response))))
            low, high = schema.target_range
            if low > -np.inf or high < np.inf:
                problem = f"is outside this model's range, {low:g} to {high:g}; mend it"
                self._fault((target < low) | (target > high), "target out of range", schema.target, problem)
            return target
        coded = schema.coded(self.batch, schema.target)
        found = [labels.index(name) if name else np.nan for name in coded.names]
        if None in found:
            classes = " and ".join(map(excerpt, labels.names))
            problem = f"is a third class, after {classes}; a logistic model takes two, so mend it or name it with --na"
            self._fault(
                np.array([index is None for index in found])[coded.codes],
                "third class",
                schema.target,
                problem,
            )
        return np.array(found, np.float64)[coded.codes]

    def result(self) -> Parsed:
        schema, batch, learning = self.schema, self.batch, self.parser.learning
        dense: dict[str, np.ndarray] = {}
        coded: dict[str, Coded] = {}
        slopes: dict[str, list[np.ndarray]] = {}
        for recipe in schema.recipes:
            if len(recipe) == 1 and recipe[0].kind == "column" and schema.kinds[recipe[0].label] == kinds.NUMBER:
                dense[recipe[0].label] = self.number(recipe[0].label)
            elif schema.is_ready(recipe):
                categories = [self._coded(factor) for factor in recipe if schema.is_categorical(factor)]
                numeric = [factor for factor in recipe if not schema.is_categorical(factor)]
                parts = [factor.evaluate(self._inputs(factor.columns)) for factor in numeric]
                with np.errstate(all="ignore"):
                    products = [functools.reduce(np.multiply, c) for c in itertools.product(*parts) if c]
                if categories:
                    coded[recipe_name(recipe)] = functools.reduce(Coded.crossed, categories)
                    slopes |= {recipe_name(recipe): products} if products else {}
                else:
                    dense.update(zip(dense_names(recipe), products, strict=True))
        target = self._target() if learning else np.full(batch.rows, np.nan)
        weights = np.array(self.number(schema.weight)) if learning and schema.weight else None
        times = self.number(schema.time) if learning and schema.time else None
        if weights is not None and schema.weight:
            self._fault(weights < 0, "negative weight", schema.weight, "is negative; weights must be at least 0")
        block = Block(list(dense.values()), np.empty((0, batch.rows), np.int32), target, weights)

        self._stop_at_fault()
        tally, featureless = Tally(batch.rows), None
        for rows, reason, message in self.faults:
            tally.examples.setdefault(reason, []).extend(
                batch.where(row) + message(row)
                for row in np.flatnonzero(rows)[:3].tolist()
                if tally.wants_example(reason)
            )
        reasons = [(rows, reason) for rows, reason, _ in self.faults]
        if learning:
            featureless = self._reasons(block, coded, slopes, reasons)
        usable = np.ones(batch.rows, bool)
        for rows, reason in reasons:
            if rows.any():
                tally.skip(reason, (rows & usable).sum())
                usable &= ~rows
        parsed = Parsed(list(dense), block, coded, slopes, tally, times=times, featureless=featureless)
        parsed.kept = {name: batch.columns.get(name, pa.nulls(batch.rows, pa.string())) for name in self.parser.keep}
        if learning and schema.id:
            ids = levels.coded(batch.columns.get(schema.id, pa.nulls(batch.rows)), frozenset())
            parsed.ids = np.array(ids.names, object)[ids.codes[usable]].tolist()
        if not learning:
            parsed.unreadable = ~usable if tally.skipped else None
        self._select(parsed, np.flatnonzero(usable) if learning and tally.skipped else None)
        return parsed

    def _stop_at_fault(self) -> None:
        """Stop at the first bad row, unless they are to be skipped."""
        if self.faults and not self.parser.skip:
            rows, _, message = min(self.faults, key=lambda fault: fault[0].argmax())
            row = int(rows.argmax())
            raise StreamregError(f"{self.batch.where(row)}{message(row)}, or pass --on-error skip")

    def _reasons(
        self, block: Block, coded: dict[str, Coded], slopes: dict[str, list[np.ndarray]], reasons: list
    ) -> np.ndarray | None:
        """Add the reasons not to learn sound rows. Returns the rows with no feature, if labels may come late."""
        schema, unlabelled, featureless = self.schema, ~np.isfinite(block.target), None
        if schema.complete_rows or schema.id:
            gaps = [~np.isfinite(block.dense[j]) for j in np.flatnonzero(block.gaps)]
            whole = len(gaps) < block.width
            gaps += [c.missing() for c in coded.values()] + [~np.isfinite(columns[0]) for columns in slopes.values()]
            gaps += [np.ones(len(block), bool)] * (not all(map(schema.is_ready, schema.recipes)))
        if schema.id:
            featureless = functools.reduce(np.logical_and, gaps, ~unlabelled & (bool(gaps) and not whole))
        else:
            reasons.append((unlabelled, "missing target"))
        sound = True if featureless is None else ~featureless
        if block.weights is not None:
            reasons += [
                (~np.isfinite(block.weights) & ~unlabelled & sound, "missing weight"),
                (block.weights == 0, "zero weight"),
            ]
        if schema.complete_rows and gaps:
            reasons.append((functools.reduce(np.logical_or, gaps) & sound, "missing feature"))
        return featureless

    def _select(self, parsed: Parsed, rows: np.ndarray | None) -> None:
        parsed.levels = {r: coded.take(rows) for r, coded in parsed.levels.items()}
        for factor in (factor for recipe in self.schema.recipes for factor in recipe if factor.kind == "bs"):
            inputs = {name: self.values[name] if rows is None else self.values[name][rows] for name in factor.columns}
            parsed.outside[factor.label] = factor.outside(inputs)
        if rows is not None:
            parsed.block, parsed.rows = parsed.block.take(rows), rows
            parsed.slopes = {r: [column[rows] for column in columns] for r, columns in parsed.slopes.items()}
            parsed.times, parsed.featureless = (
                None if a is None else a[rows] for a in (parsed.times, parsed.featureless)
            )
            parsed.kept = {name: column.take(rows) for name, column in parsed.kept.items()}
        if self.parser.learning:
            _ = parsed.block.gaps  # counted here, while the columns are in this core's cache


def dense_names(recipe: list[Factor]) -> list[str]:
    return [":".join(names) for names in itertools.product(*(factor.names() for factor in recipe))]
