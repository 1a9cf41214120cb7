"""Which columns a model uses, what each one is, and which terms are made from them."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from streamreg.core.errors import StreamregError, excerpt
from streamreg.features import calendar, casing, cells, levels, sentinels
from streamreg.features.factors import (
    Expression,
    Factor,
    Past,
    clock_columns,
    columns_in,
    may_mean_pi,
    present_columns_in,
)
from streamreg.features.kinds import BOOLEAN, CATEGORY, NUMBER, TIME, UNKNOWN
from streamreg.features.labels import Labels
from streamreg.features.past import Delay, check_pasts, reads
from streamreg.features.vocabulary import Vocabulary
from streamreg.sources.base import Batch, Request, folded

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
    offset: str | None = None  # a column that is added to the margin
    exposure: str | None = None  # and one whose logarithm is
    cluster: str | None = None  # only the run that solves needs it, so a model file does not keep it
    by: str | None = None  # the column whose groups each have a model
    delay: Delay = Delay()  # of labels, and the rows that may wait for them: a checkpoint has both in its settings
    hold: int = 100_000
    kinds: dict[str, str] = field(default_factory=dict)
    meaningful: dict[str, list[str]] = field(default_factory=dict)  # by column, spellings of missing that are levels
    left_out: dict[str, str] = field(default_factory=dict)
    labels: Labels | None = None
    is_softmax: bool = False  # whether that model was asked for,
    may_be_softmax: bool = False  # or the target is to decide
    takes_any_classes: bool = False  # rows that are only passed on have no limit
    orders: dict[str, list[str]] = field(default_factory=dict)  # the levels of each ordered category
    code_widths: dict[str, int] = field(default_factory=dict)  # the digits of codes with leading zeros, by column
    sparse: bool = False  # whether all keys of records that are no columns by now are sparse terms
    leading_columns: int = 0  # of the leading records; the keys that come later have room of their own
    has_local_times: bool = False  # whether those on which lags go have a zone other than UTC
    currencies: dict[str, str] = field(default_factory=dict)  # each column's first sign
    spans: dict[str, sentinels.Span] = field(default_factory=dict)  # a checkpoint keeps them with a feed's ranges
    like_codes: list[str] = field(default_factory=list)  # numeric features; a checkpoint keeps them
    # The rest is what the leading rows showed, which a model file does not keep.
    cased: set[str] = field(default_factory=set)  # columns in which letter case is meaning
    recurring: set[str] = field(default_factory=set)  # columns that are distinct at first, and repeat later
    most_columns: int | None = None  # if set, late keys are never sparse terms, and are refused beyond it

    @property
    def target(self) -> str:
        return next(columns_in(self.response))

    @property
    def factors(self) -> list[Factor]:
        return [factor for recipe in self.recipes for factor in recipe]

    @property
    def features(self) -> list[str]:
        """The target is none, though `lag` and `trailing` may read it."""
        columns = dict.fromkeys(column for factor in self.factors for column in factor.columns)
        if self.target in columns and self.target not in self._present_columns():
            del columns[self.target]
        return list(columns)

    def _present_columns(self) -> set[str]:
        arguments = (argument for factor in self.factors for argument in factor.arguments)
        return {name for argument in arguments for name in present_columns_in(argument)}

    @property
    def pasts(self) -> list[Past]:
        """The distinct calls of `lag` and `trailing`."""
        computed = [factor for recipe in self.recipes for factor in recipe if factor.kind != "column"]
        return list({past.key: past for factor in computed for past in factor.pasts}.values())

    @property
    def looks_back_on_target(self) -> bool:
        return any(reads(past, self.target) for past in self.pasts)

    @property
    def looks_back_in_time(self) -> bool:
        return any(past.seconds for past in self.pasts) or (self.delay.by_time and self.looks_back_on_target)

    @property
    def roles(self) -> list[str]:
        """The columns that are read for something other than a feature."""
        return [
            *columns_in(self.response),
            *filter(None, (self.weight, self.id, self.time, self.cluster, self.by)),
            *self.offset_columns,
        ]

    @property
    def offset_columns(self) -> list[str]:
        return list(filter(None, (self.offset, self.exposure)))

    @property
    def clocks(self) -> dict[str, str]:
        """The columns whose clock is read, by the key of its readings."""
        return clock_columns([self.response, *(argument for factor in self.factors for argument in factor.arguments)])

    @property
    def needs_rows(self) -> bool:
        return any(factor.needs_rows for factor in self.factors)

    def is_categorical(self, factor: Factor) -> bool:
        return factor.kind == "category" or (factor.kind == "column" and self.kinds[factor.label] == CATEGORY)

    def is_ready(self, recipe: list[Factor]) -> bool:
        """Whether the kind of each of its columns is known."""
        return all(factor.kind != "column" or self.kinds[factor.label] != UNKNOWN for factor in recipe)

    def case_rule(self, recipe: list[Factor]) -> str:
        has_cased = any(column in self.cased for factor in recipe for column in factor.columns)
        return casing.NEVER if has_cased else casing.WORDS

    def declared_order(self, factor: Factor) -> list[str]:
        """The levels of a categorical factor, if its column's type gives them an order."""
        column = factor.arguments[0]
        return self.orders.get(column, []) if isinstance(column, str) else []

    def read_as_levels(self) -> set[str]:
        """The columns that a formula wraps in C()."""
        return {factor.arguments[0] for factor in self.factors if is_plain_category(factor)}

    def first_request(self) -> Request:
        """What to read of the leading rows, before any column's kind is known."""
        columns = list(dict.fromkeys([*self.roles, *self.features, *self.categorical]))
        if self.open:
            columns += self.dropped
        seeks_time = (self.wants_time or self.looks_back_in_time) and not self.time
        arguments = [argument for factor in self.factors for argument in factor.arguments]
        seeks_pi = any(map(may_mean_pi, [self.response, *arguments]))
        if seeks_pi:  # it need not be there
            columns.remove("pi")
        return Request(
            tuple(columns),
            others=self.open or seeks_time or seeks_pi,
            new_keys=True,
            ignored=frozenset(map(folded, self.dropped)),
            na=self.vocabulary.na,
            own_names=True,
        )

    def request(self, learning: bool, keep: Sequence[str] = (), with_target: bool = False) -> Request:
        if learning:
            used = [*self.roles, *self.features]
        else:
            used = [name for name in self.features if self.kinds[name] != UNKNOWN] + self.offset_columns
            used += filter(None, [self.by, self.time if self.pasts else None, self.target if with_target else None])
        numeric = {name for name in used if self.kinds.get(name) == NUMBER}
        verbatim = {*self.read_as_levels(), *keep, self.id}  # parsing would lose their spelling
        return Request(
            tuple(dict.fromkeys([*used, *keep])),
            numeric=frozenset(numeric - verbatim),
            others=self.sparse,
            new_keys=self.sparse or (learning and self.open),
            packs=self.sparse,
            predicting=not learning,
            na=self.vocabulary.na,
            ignored=frozenset(map(folded, [*self.dropped, *self.left_out])),
        )

    def sparse_keys(self) -> Callable[[str], bool]:
        """A test of whether a key's cells are sparse terms."""
        taken = set(map(folded, self.taken))
        return lambda key: folded(key) not in taken

    @property
    def taken(self) -> set[str]:
        """The names that a new column cannot have."""
        return {*self.kinds, *self.left_out, *self.roles, *self.dropped}

    def check_pasts(self, knows_columns: bool = True) -> None:
        check_pasts(self.pasts, self.response, self.delay)
        if self.looks_back_in_time and not self.time and knows_columns:
            raise StreamregError("lag and trailing with a duration need a time column; name it with --time")

    def clock(self, batch: Batch, name: str, seconds: np.ndarray) -> np.ndarray:
        return calendar.clock(batch.columns.get(name), seconds, self.vocabulary)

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
        return cells.numbers(column, batch.decimals.get(name), self.vocabulary, self.currencies.get(name))

    def past_numbers(self, batch: Batch, name: str) -> cells.Cells:
        """As `lag` and `trailing` read a column: to them, a class is a number, or true or false."""
        values, unreadable = self.numbers(batch, name)
        if unreadable is None or self.kinds.get(name) != LABEL:
            return values, unreadable
        truths, neither = cells.booleans(batch.columns[name], self.vocabulary)
        return np.where(unreadable, truths, values), None if neither is None else unreadable & neither

    def coded(self, batch: Batch, name: str) -> levels.Coded:
        if name not in batch.columns:
            return levels.Coded(np.zeros(batch.rows, np.int32), [""])
        return self.coded_column(batch.columns[name], name)

    def coded_column(self, column: pa.Array, name: str) -> levels.Coded:
        missing = self.vocabulary.missing_levels.difference(self.meaningful.get(name, ()))
        coded = levels.coded(column, missing | self.vocabulary.na, self.vocabulary.names)
        return coded.padded(self.code_widths[name]) if name in self.code_widths else coded

    def classes_in(self, batch: Batch) -> list[str]:
        """In order of first appearance. A share has rows of both 0 and 1."""
        shares = self.shares(batch)
        if shares is not None and are_shares(shares):
            return ["0", "1"]
        return self.coded(batch, self.target).take(None).names

    @property
    def labels_decide(self) -> bool:
        """Between a logistic model and softmax."""
        return self.may_be_softmax and not self.takes_any_classes

    def label_counts(self, batch: Batch) -> Counter[str]:
        """The rows of each label, in order of first appearance."""
        coded, counts = self.coded(batch, self.target).take(None), Counter[str]()
        for name, rows in zip(coded.names, np.bincount(coded.codes).tolist(), strict=True):
            if name:
                counts[name] += rows
        return counts

    def shares(self, batch: Batch) -> np.ndarray | None:
        """The targets as numbers, if the classes so far are 0 and 1 and any of these lies between them."""
        column = batch.columns.get(self.target)
        if column is None or self.labels is None or not self.labels.may_be_shares:
            return None
        column = cells.plain(column)
        if not (cells.is_text(column.type) or pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)):
            return None
        distinct, _ = cells.numbers(column.unique(), batch.decimals.get(self.target), self.vocabulary)
        return self.numbers(batch, self.target)[0] if ((distinct > 0) & (distinct < 1)).any() else None

    def with_na(self, words: Sequence[str]) -> "Schema":
        return replace(self, vocabulary=self.vocabulary.with_na(words))

    def for_scoring(self, weight: str | None) -> "Schema":
        """A schema that needs only the columns of a prediction, the target and this column of weights."""
        recipes = list(filter(self.is_ready, self.recipes))
        dropped = [*self.dropped, *filter(None, (self.weight, self.time))] if self.sparse else self.dropped
        time = self.time if self.pasts else None
        return replace(self, recipes=recipes, open=False, dropped=dropped, weight=weight, id=None, time=time)

    def union(self, other: "Schema") -> "Schema":
        """A schema that knows the columns of both. Where they differ, this one decides."""
        union = copy.deepcopy(self)
        unseen_here = {name: why for name, why in other.left_out.items() if self.kinds.get(name, UNKNOWN) == UNKNOWN}
        union.left_out = unseen_here | self.left_out
        union.meaningful = other.meaningful | self.meaningful
        union.orders = other.orders | self.orders
        union.code_widths = other.code_widths | self.code_widths
        union.currencies = other.currencies | self.currencies
        union.sparse = self.sparse or other.sparse
        union.cased = other.cased | self.cased
        for name, theirs in other.kinds.items():
            if name not in self.kinds:
                union.recipes.append([Factor("column", name, [name])])
            ours = self.kinds.get(name, UNKNOWN)
            if ours == UNKNOWN:
                union.kinds[name] = theirs
            elif theirs not in (UNKNOWN, ours) and CATEGORY in (ours, theirs):
                raise StreamregError(
                    f"column {excerpt(name)} holds numbers in some rows and text in others; mend it, or use -c"
                )
        return union


def are_shares(targets: np.ndarray) -> bool:
    """Whether any lies between 0 and 1. Two values such as 0.5 and 1.5 are classes all the same."""
    distinct = np.unique(targets[np.isfinite(targets)])
    if len(distinct) == 2 and (distinct[0] < 0 or distinct[1] > 1):
        return False
    return bool(((distinct > 0) & (distinct < 1)).any())


def is_plain_category(factor: Factor) -> bool:
    return factor.kind == "category" and isinstance(factor.arguments[0], str)
