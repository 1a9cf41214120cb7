"""Which columns a model uses, what each one is, and which terms are made from them."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.core import limits
from streamreg.core.errors import StreamregError, excerpt, suggestion
from streamreg.features import calendar, casing, cells, codes, keys, kinds, levels, sentinels, zones
from streamreg.features.factors import (
    Expression,
    Factor,
    Past,
    clock_columns,
    columns_in,
    may_mean_pi,
    present_columns_in,
    renamed,
    with_pi,
)
from streamreg.features.kinds import BOOLEAN, CATEGORY, NESTED, NUMBER, TIME, UNKNOWN
from streamreg.features.labels import Labels
from streamreg.features.past import Delay, check_pasts, reads, without_pasts
from streamreg.features.vocabulary import Vocabulary
from streamreg.sources import packing, spelling
from streamreg.sources.base import Batch, Request, folded, tidy

LABEL = "label"
_ROWS_TO_SUSPECT_TYPO = 100


class _Sample(NamedTuple):
    """A column's cells in some batches."""

    values: pa.Array
    untyped: bool  # whether the source left its type to be inferred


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

    def _read_as_levels(self) -> set[str]:
        """The columns that a formula wraps in C()."""
        return {factor.arguments[0] for factor in self.factors if _is_plain_category(factor)}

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
        verbatim = {*self._read_as_levels(), *keep, self.id}  # parsing would lose their spelling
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
        taken = set(map(folded, self._taken))
        return lambda key: folded(key) not in taken

    @property
    def _taken(self) -> set[str]:
        return {*self.kinds, *self.left_out, *self.roles, *self.dropped}

    def start(self, batches: list[Batch], strict: bool) -> None:
        """Settle what the leading rows show. With `strict`, each column that was named must be among them."""
        names = _unify_spelling(batches)
        self._respell(names)
        self._check_columns(names, sum(batch.rows for batch in batches), strict)
        self.recipes = [recipe for recipe in self.recipes if not self._uses_dropped(recipe)]
        if self.open and self.cluster in self.categorical:  # only this makes it a feature too
            self.recipes.append([Factor("column", self.cluster, [self.cluster])])
        self._declare_kinds()
        if (self.wants_time or self.looks_back_in_time) and not self.time:
            self.time = self._only_time_column(batches, names)
        self.check_pasts(knows_columns=bool(batches))
        if self.pasts and self.time and (times := _sample(batches, self.time)):
            self.has_local_times = zones.are_local(times.values)
        computed = [factor for factor in self.factors if factor.kind != "column" and not _is_plain_category(factor)]
        self.observe(batches, are_leading=True)
        self._require_numbers(computed)
        self.like_codes = [name for name in self._plain_numbers() if self._is_like_codes(batches, name)]
        self._observe_clusters(batches)
        if strict:
            self._settle_spans(batches)
        for factor in computed:
            if factor.kind in ("bs", "rbf", "haar"):
                present = replace(factor, arguments=list(map(without_pasts, factor.arguments)))  # it shares the options
                present.settle(self._leading_inputs(batches, present))

    def check_pasts(self, knows_columns: bool = True) -> None:
        check_pasts(self.pasts, self.response, self.delay)
        if self.looks_back_in_time and not self.time and knows_columns:
            raise StreamregError("lag and trailing with a duration need a time column; name it with --time")

    def _plain_numbers(self) -> list[str]:
        """The numeric columns that are terms by themselves."""
        alone = [recipe[0] for recipe in self.recipes if len(recipe) == 1]
        return [factor.label for factor in alone if factor.kind == "column" and self.kinds[factor.label] == NUMBER]

    def _is_like_codes(self, batches: list[Batch], name: str) -> bool:
        sample = _sample(batches, name)
        if sample is None or pa.types.is_nested(sample.values.type):
            return False
        values, _ = cells.numbers(sample.values[: codes.JUDGED_ROWS], None, self.vocabulary)
        return codes.look_like_codes(name, values)

    def _respell(self, names: list[str]) -> None:
        """Spell each column that the user named as the data does."""
        spellings = {folded(name): name for name in names}

        def respelt(name: str) -> str:
            if tidy(name) in names:
                return tidy(name)
            return spellings.get(folded(name), tidy(name))

        self.response = renamed(with_pi(self.response, names), respelt)
        self.categorical = list(map(respelt, self.categorical))
        self.dropped = list(map(respelt, self.dropped))
        self.weight = self.weight and respelt(self.weight)
        self.offset = self.offset and respelt(self.offset)
        self.exposure = self.exposure and respelt(self.exposure)
        self.id = self.id and respelt(self.id)
        self.cluster = self.cluster and respelt(self.cluster)
        self.by = self.by and respelt(self.by)
        self.time = self.time and respelt(self.time)
        for factor in self.factors:
            is_named_after_column = factor.arguments == [factor.label]
            factor.arguments = [renamed(with_pi(argument, names), respelt) for argument in factor.arguments]
            if is_named_after_column:
                factor.label = factor.arguments[0]
        # Two spellings of one column have now become the same recipe.
        distinct = {":".join(factor.kind + factor.label for factor in recipe): recipe for recipe in self.recipes}
        self.recipes = list(distinct.values())

    def _check_columns(self, names: list[str], rows: int, strict: bool) -> None:
        roles = self.roles
        if self.id:  # labels may come late
            roles = [name for name in roles if name != self.target]
        required = [*roles, *self.features, *self.categorical]
        for name in required:
            if name in names:
                continue
            # A feed's keys may come late, so there only a long absence beside a like name is taken for a typo.
            unused = [other for other in names if other not in required]
            is_overdue = name in self.roles and rows >= _ROWS_TO_SUSPECT_TYPO
            is_typo = is_overdue and "did you" in suggestion(name, unused)
            if strict or is_typo:
                raise StreamregError(f"the data has no column {excerpt(name)}; {suggestion(name, names)}")
        if self.target in self.offset_columns:
            raise StreamregError(f"{excerpt(self.target)} is the target, so it cannot be the offset or exposure too")
        if self.by in (*columns_in(self.response), *self.offset_columns, *filter(None, (self.weight, self.time))):
            raise StreamregError(f"{excerpt(self.by)} has another role, so it cannot be the column of --by too")
        if self.by in self.features:
            raise StreamregError(
                f"{excerpt(self.by)} is the same throughout each group of --by, so it cannot be a feature too; "
                "take it off the list"
            )
        if self.target in self.features:
            raise StreamregError(
                f"{excerpt(self.target)} is the target, so it cannot be a feature too; take it off the list"
            )

    def _uses_dropped(self, recipe: list[Factor]) -> bool:
        return any(column in self.dropped for factor in recipe for column in factor.columns)

    def _declare_kinds(self) -> None:
        """The kinds that the settings give, whatever the rows hold."""
        self.kinds = dict.fromkeys([*columns_in(self.response), *self.features], UNKNOWN)
        for name in self.categorical:
            if name in self.kinds and name != self.target:
                self.kinds[name] = CATEGORY
        for name in filter(None, [self.weight, *self.offset_columns]):
            self.kinds[name] = NUMBER
        if self.by:
            self.kinds[self.by] = CATEGORY

    def _observe_clusters(self, batches: list[Batch]) -> None:
        """They are told apart as levels are: NA may be a country, and 007 may have lost its zeros in one file."""
        name = self.cluster
        if name is None or name in self.kinds or (sample := _sample(batches, name)) is None:
            return
        if words := kinds.meaningful(sample.values):
            self.meaningful[name] = words
        if width := _code_width(batches, name):
            self.code_widths[name] = width

    def _only_time_column(self, batches: list[Batch], names: list[str]) -> str | None:
        dated = []
        for name in names:
            sample = _sample(batches, name)
            if sample is not None and self._kind_of(name, sample) == TIME:
                dated.append(name)
        return dated[0] if len(dated) == 1 else None

    def _require_numbers(self, computed: list[Factor]) -> None:
        """Arithmetic needs numbers. A cell that is no number will be reported with its row."""
        operands = [name for factor in computed for name in factor.columns if name != self.target]
        if isinstance(self.response, list):  # an expression, not a plain column
            operands += columns_in(self.response)
        times = set(self.clocks.values())
        for name in operands:
            if self.kinds[name] in (CATEGORY, UNKNOWN):
                self.kinds[name] = TIME if name in times else NUMBER

    def _settle_spans(self, batches: list[Batch]) -> None:
        for name, kind in self.kinds.items():
            if kind != NUMBER:
                continue
            values = self._leading_numbers([batch for batch in batches if name in batch.columns], name)
            if span := sentinels.span_of(values):
                self.spans[name] = span

    def _leading_numbers(self, batches: list[Batch], name: str) -> np.ndarray:
        parts = [np.empty(0)]
        for batch in batches:
            values, _ = self.numbers(batch, name)
            parts.append(values)
        return np.concatenate(parts)

    def _leading_inputs(self, batches: list[Batch], factor: Factor) -> dict[str, np.ndarray]:
        inputs = {name: self._leading_numbers(batches, name) for name in factor.columns}
        for key, name in clock_columns(factor.arguments).items():
            readings = [self.clock(batch, name, self.numbers(batch, name)[0]) for batch in batches]
            inputs[key] = np.concatenate([np.empty(0), *readings])
        return inputs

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
        return self._coded(batch.columns[name], name)

    def _coded(self, column: pa.Array, name: str) -> levels.Coded:
        missing = self.vocabulary.missing_levels.difference(self.meaningful.get(name, ()))
        coded = levels.coded(column, missing | self.vocabulary.na, self.vocabulary.names)
        return coded.padded(self.code_widths[name]) if name in self.code_widths else coded

    def is_informative(self, batch: Batch) -> bool:
        """Whether a batch has the first value of a column, or the first row of a class."""
        known = {*self.kinds, *self.left_out, *self.roles} if self.open and batch.records and not self.sparse else None
        if known is not None and packing.PACKED in batch.columns:
            return True
        for name, column in batch.columns.items():
            is_new = known is not None and name not in known and len(known) < limits.COLUMNS
            lacks_kind = is_new or self.kinds.get(name) == UNKNOWN
            if lacks_kind and kinds.has_values(column, self.vocabulary):
                return True
        if self.labels is None or self.labels.is_complete:
            return False
        return any(name and self.labels.index(name) is None for name in self.classes_in(batch))

    def classes_in(self, batch: Batch) -> list[str]:
        """In order of first appearance. A share has rows of both 0 and 1."""
        shares = self.shares(batch)
        if shares is not None and _are_shares(shares):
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

    def observed(self, batch: Batch) -> "Schema":
        schema = copy.deepcopy(self)
        schema.observe([batch])
        return schema

    def observe(self, batches: list[Batch], are_leading: bool = False) -> None:
        """Decide the kind of each column that has its first values in these batches."""
        requested = {*self.categorical, *self.roles}
        if self.open:
            self._add_new_columns(batches, are_leading)
        else:
            requested.update(self.features)
        as_levels = self._read_as_levels()
        # Vague names come last, when it is known whether any other feature is left.
        for name, declared in sorted(self.kinds.items(), key=lambda item: kinds.is_vague(item[0])):
            is_declared_category = declared == CATEGORY and name in (*self.categorical, self.by)
            if declared != UNKNOWN and not is_declared_category:
                continue
            sample = _sample(batches, name)
            if sample is None:
                continue
            kind = CATEGORY if is_declared_category else self._kind_of(name, sample)
            if name == self.target and isinstance(self.response, str):
                kind = self._kind_of(name, sample, may_be_codes=False)
                if kind == NUMBER and self.has_classes and self.positive is None and not self.is_softmax:
                    self.has_classes = not _are_shares(self._leading_numbers(batches, name))
                kind = self._target_kind(kind)
            elif name not in requested and (reason := self._unfit(name, sample, kind)):
                self._leave_out(name, reason)
                continue
            kind = self._readable_kind(name, kind, sample.values, batches[0].records)
            self.kinds[name] = kind
            if kind == NUMBER and (sign := cells.first_currency(sample.values)):
                self.currencies[name] = sign
            has_levels = kind in (CATEGORY, LABEL) or name in as_levels
            if has_levels and (words := kinds.meaningful(sample.values)):
                self.meaningful.setdefault(name, words)
            if has_levels and (are_leading or declared == UNKNOWN):  # never once its levels have been learned
                self._observe_levels(batches, name, sample)
        self._observe_classes(batches)

    def _unfit(self, name: str, sample: _Sample, kind: str) -> str | None:
        if name in self.recurring:
            return None
        if kind == NUMBER and len(self.recipes) == 1 and kinds.is_vague(name):
            return None
        return kinds.unfit(name, sample.values, kind, self.vocabulary)

    def _observe_levels(self, batches: list[Batch], name: str, sample: _Sample) -> None:
        names = kinds.distinct_names(sample.values)
        # Classes ignore case even in short names, such as Y and y, so genotypes must be told from those.
        if casing.has_genotypes(names) if name == self.target else casing.is_meaning(names):
            self.cased.add(name)
        if width := _code_width(batches, name):
            self.code_widths[name] = width
        columns = [batch.columns[name] for batch in batches if name in batch.columns]
        ordered = [column for column in columns if pa.types.is_dictionary(column.type) and column.type.ordered]
        if ordered:
            fullest = max(ordered, key=lambda column: len(column.dictionary))
            self.orders[name] = list(filter(None, self._coded(fullest, name).names))

    def _add_new_columns(self, batches: list[Batch], are_leading: bool) -> None:
        taken = self._taken
        names = dict.fromkeys(name for batch in batches for name in keys.names_in(batch))
        new = [] if self.sparse else [name for name in names if name not in taken]
        if new and any(batch.records for batch in batches):
            new = self._choose_columns(batches, new, are_leading)
        for name in new:
            if len(self.kinds) + len(self.left_out) < limits.COLUMNS:
                self.recipes.append([Factor("column", name, [name])])
                self.kinds[name] = CATEGORY if name in self.categorical else UNKNOWN
        for batch in batches:
            keys.unpack(batch, self.kinds)

    def _choose_columns(self, batches: list[Batch], new: list[str], are_leading: bool) -> list[str]:
        """Those of these keys that become columns. If any do not, they and all later ones are sparse terms."""
        columns = len(self.kinds) + len(self.left_out)
        chosen = set(self.categorical).intersection(new)
        rare: Collection[Hashable] = ()
        if are_leading:
            counts, _, rows = keys.census(batches, keys.JUDGED_RECORDS)
            rare = packing.rare_keys(counts, rows)
            chosen.update(name for name in new if name in counts and name not in rare)
            self.leading_columns = columns + len(chosen)
        room = 0 if rare else (self.most_columns or self.leading_columns + limits.RARE_COLUMNS) - columns
        if len(new) <= room:
            return new
        first_rows = keys.census(batches).first_rows
        late = [name for name in new if name not in chosen and name in first_rows]
        late.sort(key=lambda name: (first_rows[name], name))
        room = max(room - len(chosen), 0)
        if len(late) <= room:
            return new
        if self.most_columns:
            raise StreamregError(
                f"an exact fit takes at most {limits.TERMS:,} terms, and each of the many keys that first come after "
                "the leading records makes two; name the features with -x, or use streamreg fit"
            )
        self.sparse = True
        chosen.update(late[:room])
        return [name for name in new if name in chosen]

    def _leave_out(self, name: str, reason: str) -> None:
        self.left_out[name] = reason
        self.recipes = [recipe for recipe in self.recipes if recipe[0].label != name]
        del self.kinds[name]

    def _kind_of(self, name: str, sample: _Sample, may_be_codes: bool = True) -> str:
        return kinds.kind_of(name, sample.values, sample.untyped, self.vocabulary, may_be_codes)

    def _target_kind(self, kind: str) -> str:
        if kind == UNKNOWN:
            return UNKNOWN
        if self.has_classes is None:
            self.has_classes = kind in (BOOLEAN, CATEGORY)
        if self.has_classes:
            return LABEL
        return BOOLEAN if kind == BOOLEAN else NUMBER

    def _readable_kind(self, name: str, kind: str, values: pa.Array, from_records: bool) -> str:
        """The kind that a column is read as, where its own cannot become a term."""
        if kind == NESTED and from_records:
            return NUMBER  # each such record will be reported
        if kind == NESTED:
            raise StreamregError(f"column {excerpt(name)} holds lists or records; give it as plain columns")
        if kind == TIME and not _has_dates(values, self.vocabulary):
            return CATEGORY  # times of day
        return kind

    def _observe_classes(self, batches: list[Batch]) -> None:
        if self.has_classes and self.labels is None:
            is_open = self.takes_any_classes or self.is_softmax or self.may_be_softmax
            most = math.inf if self.takes_any_classes else limits.CLASSES
            self.labels = Labels(self.positive, is_open=is_open, is_softmax=self.is_softmax, most=most)
            self.kinds[self.target] = LABEL
        if self.labels is not None:
            if self.target in self.cased:
                self.labels.keep_case()
            self.labels.order = self.orders.get(self.target, [])
            if self.labels_decide and len(self.labels.names) < 2:
                counts = sum(map(self.label_counts, batches), Counter(self.labels.names))
                self.labels.judge(counts, self.target)
            for batch in batches:
                self.labels.meet(self.classes_in(batch), self.target)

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


def _sample(batches: list[Batch], name: str) -> _Sample | None:
    """None if the column is absent or null throughout."""
    filled = [batch for batch in batches if name in batch.columns and batch.columns[name].null_count < batch.rows]
    if not filled:
        return None
    columns = [batch.columns[name] for batch in filled]
    untyped = any(name in batch.untyped for batch in filled)
    if len(columns) == 1:
        return _Sample(columns[0], untyped)
    if len({column.type for column in columns}) > 1:
        untyped = untyped or any(cells.is_numeric(column.type) for column in columns)
        columns = [cells.as_text(cells.plain(column)) for column in columns]
    return _Sample(pa.concat_arrays(columns), untyped)


def _are_shares(targets: np.ndarray) -> bool:
    """Whether any lies between 0 and 1. Two values such as 0.5 and 1.5 are classes all the same."""
    distinct = np.unique(targets[np.isfinite(targets)])
    if len(distinct) == 2 and (distinct[0] < 0 or distinct[1] > 1):
        return False
    return bool(((distinct > 0) & (distinct < 1)).any())


def _code_width(batches: list[Batch], name: str) -> int | None:
    """As the first file with leading zeros has it. Another may have lost them, but one with 07 and 7 means both."""
    for file in dict.fromkeys(batch.name for batch in batches):
        sample = _sample([batch for batch in batches if batch.name == file], name)
        if sample is not None and kinds.has_leading_zeros(sample.values):
            return kinds.code_width(sample.values)
    return None


def _unify_spelling(batches: list[Batch]) -> list[str]:
    """Rename the batches' columns as the first has them. Only records can bring columns that it lacks."""
    if not batches:
        return []
    names = dict.fromkeys(batches[0].columns)
    spellings = {folded(name): name for name in names}
    for batch in batches[1:]:
        if batch.columns.keys() == names.keys():
            continue
        respelt = {name: name if name in names else spellings.setdefault(folded(name), name) for name in batch.columns}
        if batch.records:
            names.update(dict.fromkeys(respelt.values()))
        batch.columns = {respelt[name]: column for name, column in batch.columns.items() if respelt[name] in names}
        batch.decimals = {respelt[name]: mark for name, mark in batch.decimals.items()}
        batch.untyped = frozenset(respelt[name] for name in batch.untyped)
    return [name for name in names if name != packing.PACKED]


def _is_plain_category(factor: Factor) -> bool:
    return factor.kind == "category" and isinstance(factor.arguments[0], str)


def _has_dates(column: pa.Array, vocabulary: Vocabulary) -> bool:
    if pa.types.is_timestamp(column.type):
        return True
    return bool(spelling.matching(kinds.present(column, vocabulary), cells.DATE).any())
