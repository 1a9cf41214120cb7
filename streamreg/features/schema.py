"""Which columns a model uses, what each one is, and which terms are made from them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from streamreg.core import limits
from streamreg.core.errors import StreamregError, excerpt, suggestion
from streamreg.features import cells, kinds, levels
from streamreg.features.factors import Expression, Factor, columns_in, renamed
from streamreg.features.kinds import BOOLEAN, CATEGORY, NESTED, NUMBER, TIME, UNKNOWN
from streamreg.features.labels import Labels
from streamreg.features.vocabulary import Vocabulary
from streamreg.sources import spelling
from streamreg.sources.base import Batch, Request, folded, tidy

LABEL = "label"


@dataclass
class Schema:
    """Workers parse with a copy, so it is replaced and never changed once rows are being read."""

    response: Expression
    recipes: list[list[Factor]]  # each is a product of factors
    open: bool  # whether all other columns are features too
    categorical: list[str]
    dropped: list[str]
    weight: str | None
    id: str | None
    time: str | None
    wants_time: bool
    complete_rows: bool
    intercept: bool
    has_classes: bool | None  # None until the target shows what it is
    positive: str | None
    target_range: tuple[float, float]
    vocabulary: Vocabulary
    kinds: dict[str, str] = field(default_factory=dict)
    meaningful: dict[str, list[str]] = field(default_factory=dict)  # by column, spellings of missing that are levels
    left_out: dict[str, str] = field(default_factory=dict)
    labels: Labels | None = None
    takes_any_classes: bool = False  # a model takes two, but rows that are only passed on may have more

    @property
    def target(self) -> str:
        return next(columns_in(self.response))

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(column for recipe in self.recipes for factor in recipe for column in factor.columns))

    @property
    def roles(self) -> list[str]:
        """The columns that are read for something other than a feature."""
        return [*columns_in(self.response), *filter(None, (self.weight, self.id, self.time))]

    @property
    def needs_rows(self) -> bool:
        return any(factor.needs_rows for recipe in self.recipes for factor in recipe)

    def is_categorical(self, factor: Factor) -> bool:
        return factor.kind == "category" or (factor.kind == "column" and self.kinds[factor.label] == CATEGORY)

    def is_ready(self, recipe: list[Factor]) -> bool:
        return all(factor.kind != "column" or self.kinds[factor.label] != UNKNOWN for factor in recipe)

    def first_request(self) -> Request:
        named = dict.fromkeys([*self.roles, *self.features, *self.categorical])
        others = self.open or (self.wants_time and not self.time)
        ignored = frozenset(map(folded, self.dropped))
        return Request((*named, *self.dropped * self.open), frozenset(), others, True, ignored, own_names=True)

    def request(self, learning: bool, keep: Sequence[str] = ()) -> Request:
        features = [name for name in self.features if learning or self.kinds[name] != UNKNOWN]
        roles = self.roles if learning else []
        as_levels = {f.arguments[0] for recipe in self.recipes for f in recipe if _is_plain_category(f)}
        numeric = (
            {name for name in [*roles, *features] if self.kinds.get(name) == NUMBER} - as_levels - {*keep, self.id}
        )
        ignored = frozenset(map(folded, [*self.dropped, *self.left_out]))
        columns = tuple(dict.fromkeys([*roles, *features, *keep]))
        return Request(columns, frozenset(numeric), new_keys=learning and self.open, ignored=ignored)

    def start(self, batches: list[Batch], strict: bool) -> None:
        """Settle what the leading rows show. With `strict`, each column that was named must be among them."""
        names = _one_spelling(batches)
        self._respell(names)
        named = [
            *(name for name in self.roles if not (self.id and name == self.target)),
            *self.features,
            *self.categorical,
        ]
        for name in (name for name in named if name not in names):
            # A feed's keys may come late, so there only a long absence beside a like name is taken for a slip.
            unused = [other for other in names if other not in named]
            slip = name in self.roles and sum(b.rows for b in batches) >= 100 and "did you" in suggestion(name, unused)
            if strict or slip:
                raise StreamregError(f"the data has no column {excerpt(name)}; {suggestion(name, names)}")
        if self.target in self.features:
            raise StreamregError(
                f"{excerpt(self.target)} is the target, so it cannot be a feature too; take it off the list"
            )
        self.recipes = [r for r in self.recipes if not any(c in self.dropped for f in r for c in f.columns)]
        self.kinds = dict.fromkeys([*columns_in(self.response), *self.features], UNKNOWN)
        computed = [f for r in self.recipes for f in r if f.kind != "column" and not _is_plain_category(f)]
        self.kinds |= {name: CATEGORY for name in self.categorical if name in self.kinds and name != self.target}
        self.kinds |= {self.weight: NUMBER} if self.weight else {}
        if self.wants_time and not self.time:
            dated = [name for name in names if (found := self._column(batches, name)) and self._kind(*found) == TIME]
            self.time = dated[0] if len(dated) == 1 else None
        self.observe(batches)
        numeric = [*(name for factor in computed for name in factor.columns), *columns_in(self.response)]
        for name in numeric[: None if isinstance(self.response, list) else -1]:
            if self.kinds[name] in (CATEGORY, UNKNOWN):  # what is no number will be reported with its row
                self.kinds[name] = NUMBER
        for factor in computed:
            if factor.kind in ("bs", "rbf"):
                factor.settle({name: self._leading_numbers(batches, name) for name in factor.columns})

    def _respell(self, names: list[str]) -> None:
        spelt = {folded(name): name for name in names}

        def own(name: str) -> str:
            return tidy(name) if tidy(name) in names else spelt.get(folded(name), tidy(name))

        self.response = renamed(self.response, own)
        self.categorical, self.dropped = list(map(own, self.categorical)), list(map(own, self.dropped))
        self.weight, self.id, self.time = (name and own(name) for name in (self.weight, self.id, self.time))
        for factor in (factor for recipe in self.recipes for factor in recipe):
            plain = factor.arguments == [factor.label]
            factor.arguments = [renamed(argument, own) for argument in factor.arguments]
            factor.label = factor.arguments[0] if plain else factor.label
        self.recipes = list({":".join(f.kind + f.label for f in recipe): recipe for recipe in self.recipes}.values())

    def _leading_numbers(self, batches: list[Batch], name: str) -> np.ndarray:
        return np.concatenate([np.empty(0), *(self.numbers(batch, name)[0] for batch in batches)])

    def numbers(self, batch: Batch, name: str) -> cells.Cells:
        column, kind = batch.columns.get(name), self.kinds.get(name)
        if column is None:
            return np.full(batch.rows, np.nan), None
        if column.type == cells.FLOAT and not self.vocabulary.na:
            return cells.view(column, np.float64, np.nan), None
        if kind == BOOLEAN:
            return cells.booleans(column, self.vocabulary)
        if kind == TIME or (name == self.time and kind != NUMBER):
            return cells.times(column, self.vocabulary)
        return cells.numbers(column, batch.decimals.get(name), self.vocabulary)

    def coded(self, batch: Batch, name: str) -> levels.Coded:
        if name not in batch.columns:
            return levels.Coded(np.zeros(batch.rows, np.int32), [""])
        missing = self.vocabulary.missing_levels.difference(self.meaningful.get(name, ()))
        return levels.coded(batch.columns[name], missing | self.vocabulary.na)

    def is_informative(self, batch: Batch) -> bool:
        """Whether a batch has the first value of a column, or the first row of a class."""
        known = {*self.kinds, *self.left_out, *self.roles} if self.open and batch.records else None
        for name, column in batch.columns.items():
            unknown = self.kinds.get(name) == UNKNOWN or (
                known is not None and name not in known and len(known) < limits.COLUMNS
            )
            if unknown and kinds.has_values(column, self.vocabulary):
                return True
        if self.labels is not None and not self.labels.is_complete:
            return any(
                name and self.labels.index(name) is None for name in self.coded(batch, self.target).take(None).names
            )
        return False

    def observed(self, batch: Batch) -> "Schema":
        schema = copy.deepcopy(self)
        schema.observe([batch])
        return schema

    def _column(self, batches: list[Batch], name: str) -> tuple[pa.Array, bool] | None:
        having = [b for b in batches if name in b.columns and b.columns[name].null_count < b.rows]
        if not having:
            return None
        columns, untyped = (
            [batch.columns[name] for batch in having],
            any(name in batch.untyped for batch in having),
        )
        if len({column.type for column in columns}) > 1:
            untyped = untyped or any(cells.is_numeric(column.type) for column in columns)
            columns = [cells.as_text(cells.plain(column)) for column in columns]
        return pa.concat_arrays(columns) if len(columns) > 1 else columns[0], untyped

    def _kind(self, column: pa.Array, untyped: bool) -> str:
        return kinds.kind_of(column, untyped, self.vocabulary)

    def observe(self, batches: list[Batch]) -> None:
        """Decide the kind of each column that has its first values in these batches."""
        asked = {*self.categorical, *self.roles, *([] if self.open else self.features)}
        if self.open:
            taken = {*self.kinds, *self.left_out, *self.roles, *self.dropped}
            for name in dict.fromkeys(name for batch in batches for name in batch.columns):
                if name not in taken and len(self.kinds) + len(self.left_out) < limits.COLUMNS:
                    self.recipes.append([Factor("column", name, [name])])
                    self.kinds[name] = CATEGORY if name in self.categorical else UNKNOWN
        as_levels = {f.arguments[0] for recipe in self.recipes for f in recipe if _is_plain_category(f)}
        for name, before in list(self.kinds.items()):
            fresh = before == UNKNOWN or (before == CATEGORY and name in self.categorical)
            if not fresh or (found := self._column(batches, name)) is None:
                continue
            kind = self._kind(*found) if before == UNKNOWN else before
            if name == self.target and isinstance(self.response, str):
                kind = self._target_kind(kind)
            elif name not in asked and (reason := kinds.unfit(name, found[0], kind, self.vocabulary)):
                self.left_out[name] = reason
                self.recipes = [recipe for recipe in self.recipes if recipe[0].label != name]
                del self.kinds[name]
                continue
            if kind == NESTED and batches[0].records:  # each such record will be reported
                kind = NUMBER
            if kind == NESTED:
                raise StreamregError(f"column {excerpt(name)} holds lists or records; give it as plain columns")
            if kind == TIME and not (pa.types.is_timestamp(found[0].type) or _is_dated(found[0], self.vocabulary)):
                kind = CATEGORY  # times of day
            self.kinds[name] = kind
            if (kind in (CATEGORY, LABEL) or name in as_levels) and (words := kinds.meaningful(found[0])):
                self.meaningful.setdefault(name, words)
        if self.has_classes and self.labels is None:
            self.labels, self.kinds[self.target] = Labels(self.positive, is_open=self.takes_any_classes), LABEL
        if self.labels is not None:
            for batch in batches:
                self.labels.meet(self.coded(batch, self.target).take(None).names, self.target)

    def _target_kind(self, kind: str) -> str:
        if kind == UNKNOWN:
            return kind
        if self.has_classes is None:
            self.has_classes = kind in (BOOLEAN, CATEGORY)
        return LABEL if self.has_classes else kind if kind == BOOLEAN else NUMBER

    def with_na(self, words: Sequence[str]) -> "Schema":
        return replace(self, vocabulary=self.vocabulary.with_na(words))


def _one_spelling(batches: list[Batch]) -> list[str]:
    """Rename the batches' columns as the first has them. Only records can bring columns that it lacks."""
    names = dict.fromkeys(batches[0].columns if batches else ())
    spelt = {folded(name): name for name in names}
    for batch in batches[1:]:
        if batch.columns.keys() != names.keys():
            own = {name: name if name in names else spelt.setdefault(folded(name), name) for name in batch.columns}
            names |= dict.fromkeys(own.values() if batch.records else ())
            batch.columns = {own[name]: column for name, column in batch.columns.items() if own[name] in names}
            batch.decimals = {own[name]: mark for name, mark in batch.decimals.items()}
            batch.untyped = frozenset(own[name] for name in batch.untyped)
    return list(names)


def _is_plain_category(factor: Factor) -> bool:
    return factor.kind == "category" and isinstance(factor.arguments[0], str)


def _is_dated(column: pa.Array, vocabulary: Vocabulary) -> bool:
    return bool(spelling.matching(kinds.present(column, vocabulary), cells.DATE).any())
