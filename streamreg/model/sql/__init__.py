"""A model as one SQL expression, which DuckDB and SQLite both evaluate to its predictions."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from streamreg.core.classwise import Classwise
from streamreg.core.errors import excerpt
from streamreg.core.groupwise import Groupwise
from streamreg.core.linear import Linear
from streamreg.features.column_levels import ColumnLevels
from streamreg.features.encoder import Encoder
from streamreg.features.factors import Factor
from streamreg.features.naming import dense_names, names_at_level, recipe_name
from streamreg.features.roles import LARGEST_OFFSET
from streamreg.features.strings import large_strings
from streamreg.model.model import Model
from streamreg.model.sql.levels import Levels
from streamreg.model.sql.numbers import Numbers, finite
from streamreg.model.sql.syntax import NULL, ZERO, Value, case, made_of, no_form, number, total

_INVERSE_LINKS = {"identity": "{}", "log": "exp({})", "logit": "(1e0 / (1e0 + exp(-{})))"}
_MOST_WEIGHTS = 250_000  # databases take long to plan an expression with more


def expression(model: Model) -> str:
    """It is NULL for a row that has no prediction."""
    schema = model.encoder.schema
    if isinstance(model.weights, Classwise):
        raise no_form(f"a {model.family.name} model", "it gives a probability for each class; use streamreg predict")
    if schema.sparse:
        raise no_form("a model with sparse terms", "they are keys of records, not columns; name the features with -x")
    numbers = Numbers(schema)
    addends = list(_Margin(model.encoder, model.weights, numbers).addends())
    offsets = _offsets(numbers)
    addends += [offset.or_else(NULL) for offset in offsets]
    addends += [case([(test, NULL)], ZERO) for test in numbers.unreadable.values()]
    prediction = _INVERSE_LINKS[model.family.link].format(total(addends, "\n + "))
    if schema.exposure:
        exposure = finite(numbers.column(schema.exposure))
        is_zero = f"{exposure.or_else(NULL)} = 0 AND {total([offset.or_else(NULL) for offset in offsets[:-1]])} < 1e308"
        prediction = case([(is_zero, ZERO)], prediction)
    return prediction


def _offsets(numbers: Numbers) -> list[Value]:
    """The offset, and then the logarithm of the exposure, of those that the model has."""
    schema, offsets = numbers.schema, []
    if schema.offset:
        offset = numbers.column(schema.offset)
        offsets.append(offset.unless(f"abs({offset.sql}) > {LARGEST_OFFSET} AND {offset.sql} >= -1e308"))
    if schema.exposure:
        offsets.append(numbers.of(["log", schema.exposure], schema.exposure))
    return offsets


class _Margin:
    """With groups, each weight is a choice among theirs and the pooled one."""

    def __init__(self, encoder: Encoder, weights: Linear | Groupwise, numbers: Numbers) -> None:
        self.encoder = encoder
        self.schema = encoder.schema
        self.numbers = numbers
        self.pooled = weights.pooled if isinstance(weights, Groupwise) else weights
        own = np.flatnonzero(weights.own) if isinstance(weights, Groupwise) else np.empty(0, int)
        count = (1 + len(own)) * (1 + len(self.pooled.dense) + sum(map(len, encoder.levels.values())))
        if count > _MOST_WEIGHTS:
            widest = f"--by {self.schema.by} has {len(own):,} groups" if len(own) else encoder.widest()
            reason = f"{widest}, and an expression takes at most {_MOST_WEIGHTS:,} weights; use streamreg predict"
            raise no_form("this model", reason)
        self.by_group: dict[str, Linear] = {}
        if isinstance(weights, Groupwise) and encoder.groups is not None:
            self.by_group = dict(zip(encoder.groups.names_of(own), map(weights.of_group, own.tolist()), strict=True))
            column = Factor("category", encoder.groups.column, [encoder.groups.column])
            self.groups = self._levels_of([column], encoder.groups.levels)
        # A term is taken out once it is written, since two recipes may make the same one.
        self.unwritten = dict(zip(encoder.dense, range(len(self.pooled.dense)), strict=False))

    def addends(self) -> Iterator[str]:
        yield self._weight(lambda weights: weights.intercept)
        for recipe in filter(self.schema.is_ready, self.schema.recipes):
            name = recipe_name(recipe)
            if name in self.encoder.levels:
                yield self._categorical(recipe, name)
            elif name in self.encoder.slopes:
                yield from self._slopes(recipe, self.encoder.slopes[name])
            else:
                for term, value in zip(dense_names(recipe), self.numbers.products(recipe), strict=True):
                    yield _weighted(value, *self._slope_and_fill(term))

    def _weight(self, pick: Callable[[Linear], float]) -> str:
        pooled = number(pick(self.pooled))
        own = {group: number(pick(weights)) for group, weights in self.by_group.items()}
        return pooled if set(own.values()) <= {pooled} else self.groups.choose(own, pooled)

    def _slope_and_fill(self, term: str) -> tuple[str, str]:
        if (place := self.unwritten.pop(term, None)) is None:
            return ZERO, ZERO
        return self._weight(lambda weights: weights.dense[place]), self._weight(lambda weights: weights.missing[place])

    def _levels_of(self, factors: list[Factor], column: ColumnLevels) -> Levels:
        by_slot = _levels_by_slot(column)

        def find(names: list[str]) -> list[str | None]:
            return [by_slot.get(slot) for slot in column.find(large_strings(names), None).tolist()]

        return Levels(self.numbers, factors, by_slot.values(), find)

    def _categorical(self, recipe: list[Factor], name: str) -> str:
        column, place = self.encoder.levels[name], list(self.encoder.levels).index(name)
        if column.hashed >= 0:
            raise no_form(f"the term {excerpt(name)}", "its later levels share weights by their hash; group its levels")
        if place >= len(self.pooled.unseen):  # it came after these weights were fitted
            return ZERO
        results = {
            level: self._weight(partial(_of_slot, slot))
            for slot, level in _levels_by_slot(column).items()
            if slot < len(self.pooled.slot) and (level or column.missing)
        }
        return self._levels_of(recipe, column).choose(results, self._weight(lambda weights: weights.unseen[place]))

    def _slopes(self, recipe: list[Factor], known: list[str]) -> Iterator[str]:
        def find(names: list[str]) -> list[str | None]:
            return [level if level in known else None for level in self.encoder.slope_levels(recipe, names)]

        levels = Levels(self.numbers, list(filter(self.schema.is_categorical, recipe)), known, find)
        values = self.numbers.products([factor for factor in recipe if not self.schema.is_categorical(factor)])
        terms = {level: names_at_level(self.schema, recipe, level) for level in known}
        for part, value in enumerate(values):
            slopes, fills = {}, {}
            for level in known:
                slopes[level], fills[level] = self._slope_and_fill(terms[level][part])
            yield _weighted(value, levels.choose(slopes, ZERO), levels.choose(fills, ZERO))


def _levels_by_slot(column: ColumnLevels) -> dict[int, str]:
    return dict(zip(column.slots.values().tolist(), column.slots.names().to_pylist(), strict=True))


def _of_slot(slot: int, weights: Linear) -> float:
    return float(weights.slot[slot])


def _weighted(value: Value, weight: str, fill: str) -> str:
    return f"coalesce({made_of(f'{weight} * {value.sql}', [value]).or_else(NULL)}, {fill})"
