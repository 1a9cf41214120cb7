"""The values of a schema's terms in one batch."""

import functools
import itertools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamreg.features import kinds, levels, sentinels
from streamreg.features.factors import Factor, evaluate
from streamreg.features.faults import Faults
from streamreg.features.lending import Recalled
from streamreg.features.levels import Coded
from streamreg.features.naming import dense_names, recipe_name


class Evaluation:
    """Gathers the columns of each recipe that is added, and reports bad cells to `faults`."""

    def __init__(self, faults: Faults, recalled: Recalled | None, codes: sentinels.Policy | None) -> None:
        self.faults = faults
        self.schema = faults.schema
        self.batch = faults.batch
        self.recalled = recalled
        self.codes = codes
        self.numbers: dict[str, np.ndarray] = {}  # by column, so that each is read and reported once
        self.clocks = self.schema.clocks
        self.dense: dict[str, np.ndarray] = {}  # by term
        self.levels: dict[str, Coded] = {}  # by recipe
        self.slopes: dict[str, list[np.ndarray]] = {}  # by recipe
        self.unscreened: dict[str, np.ndarray] = {}  # by column

    def add(self, recipe: list[Factor]) -> None:
        """Add a recipe's columns to `dense`, or to `levels` and `slopes`."""
        schema, first = self.schema, recipe[0]
        if len(recipe) == 1 and first.kind == "column" and schema.kinds[first.label] == kinds.NUMBER:
            self.dense[first.label] = self.number(first.label)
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

    def check_numbers(self, recipe: list[Factor]) -> None:
        """Find its bad cells now, since the second parse comes after the history has changed."""
        for factor in recipe:
            is_levels_of_column = self.schema.is_categorical(factor) and isinstance(factor.arguments[0], str)
            if not is_levels_of_column and self.schema.is_ready([factor]):
                self.inputs(factor.columns)

    def _products(self, factors: list[Factor]) -> list[np.ndarray]:
        """Every product of one column from each of these numeric factors."""
        if not factors:
            return []
        bases = [factor.evaluate(self.inputs(factor.columns)) for factor in factors]
        with np.errstate(all="ignore"):
            return [functools.reduce(np.multiply, columns) for columns in itertools.product(*bases)]

    def _coded(self, factor: Factor) -> Coded:
        (argument,) = factor.arguments
        if isinstance(argument, str):
            return self.schema.coded(self.batch, argument)
        values = evaluate(argument, self.inputs(factor.columns))
        return levels.coded(pa.array(values), frozenset(["nan"]))

    def inputs(self, columns: Iterable[str]) -> dict[str, np.ndarray]:
        inputs = {name: self.number(name) for name in columns}
        for key, name in self.clocks.items():
            if name in inputs:
                if key not in self.numbers:
                    self.numbers[key] = self.schema.clock(self.batch, name, inputs[name])
                inputs[key] = self.numbers[key]
        return inputs if self.recalled is None else inputs | self.recalled.values

    def number(self, name: str) -> np.ndarray:
        if name not in self.numbers:
            self.numbers[name], unreadable = self.schema.past_numbers(self.batch, name)
            if unreadable is not None and unreadable.any():
                self.faults.add_unreadable(name, unreadable)
            if self.codes is not None and self.schema.kinds.get(name) == kinds.NUMBER:
                self._report_codes(name, self.codes)
        return self.numbers[name]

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
            self.faults.add(rows & (values == code), "ambiguous code", name, sentinels.advice(code))

    def count_outside(self, spline: Factor, rows: np.ndarray | None) -> int:
        inputs = self.inputs(spline.columns)
        if rows is not None:
            inputs = {name: values[rows] for name, values in inputs.items()}
        return spline.outside(inputs)
