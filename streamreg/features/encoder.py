"""The part of encoding that remembers: which slot each level has, and which dense column each term."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.core import limits
from streamreg.core.block import Block, Layout
from streamreg.core.errors import StreamregError, excerpt
from streamreg.core.sparse import SparseRows
from streamreg.core.terms import Design, LevelTerms, Term, Terms, every_term
from streamreg.features import casing, kinds
from streamreg.features.column_levels import ColumnLevels
from streamreg.features.factors import Factor
from streamreg.features.groups import Groups
from streamreg.features.history import History
from streamreg.features.keys import SparseTerms
from streamreg.features.levels import JOINER, Levels
from streamreg.features.naming import dense_names, level_order, names_at_level, names_of_levels, recipe_name
from streamreg.features.parse import Parsed
from streamreg.features.past import origins_of
from streamreg.features.schema import Schema
from streamreg.features.screen import Screen
from streamreg.features.strings import as_names, large_strings, taken


class Origin(NamedTuple):
    """Where a dense term's values come from."""

    recipe: int
    part: int  # among the products of the recipe's numeric factors
    level: str | None  # if the term is 0 on rows of any other


class Placement(NamedTuple):
    """Where another encoder's dense columns and slots are in the one that it was joined to."""

    columns: np.ndarray
    slots: np.ndarray


@dataclass
class Encoder:
    schema: Schema
    layout: Layout = field(default_factory=Layout)
    dense: dict[str, int] = field(default_factory=dict)  # the terms in order of arrival, with the rows that lacked each
    levels: dict[str, ColumnLevels] = field(default_factory=dict)  # by recipe
    slopes: dict[str, list[str]] = field(default_factory=dict)  # for each recipe of levels times numbers, those met
    outside: dict[str, int] = field(default_factory=dict)  # the rows beyond each spline's bounds
    screen: Screen = field(default_factory=Screen)  # for the codes of a feed
    respelt: dict[str, dict[str, str]] = field(default_factory=dict)  # by recipe, spellings that this run gave a slope
    sparse: Levels = field(default_factory=lambda: Levels({}, case=casing.NEVER))  # the slots of sparse terms
    rows: int = 0  # that have been counted, all of which lack a column that comes later
    may_widen: bool = True  # whether one column may name more levels than the others, as an exact fit needs
    groups: Groups | None = None  # of --by
    history: History | None = None  # for `lag` and `trailing`; copies share it, and only learning changes it

    def __post_init__(self) -> None:
        self.history = self.history or History.of(self.schema)
        self._level_terms: dict[str, tuple[tuple[int, ...], LevelTerms]] = {}  # by recipe, the last that were made
        self.adopt(self.schema)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_level_terms": {}}

    def copy(self) -> "Encoder":
        """Schemas and layouts are replaced and never changed, so they can be shared."""
        levels = {name: levels.copy() for name, levels in self.levels.items()}
        slopes = copy.deepcopy(self.slopes)
        groups = None if self.groups is None else self.groups.copy()
        sparse = self.sparse.copy()
        return replace(self, dense=dict(self.dense), levels=levels, slopes=slopes, sparse=sparse, groups=groups)

    def with_na(self, words: Sequence[str]) -> "Encoder":
        """A copy that takes these words for missing values too."""
        made = self.copy()
        made.adopt(self.schema.with_na(words))
        return made

    def adopt(self, schema: Schema) -> None:
        """Take a schema that knows at least as much as the last."""
        self.schema = schema
        self.layout = self._new_layout()
        if schema.by and schema.sparse:
            raise StreamregError("--by does not work with sparse terms; name the features with -x")
        if schema.by and schema.labels is not None and schema.labels.is_multiclass:
            raise StreamregError("--by does not work with softmax, and the target has more than two classes")
        if schema.by and self.groups is None:
            self.groups = Groups.start(schema.by, casing.NEVER if schema.by in schema.cased else casing.WORDS)
        for recipe in filter(schema.is_ready, schema.recipes):
            name = recipe_name(recipe)
            categorical = [schema.is_categorical(factor) for factor in recipe]
            if not any(categorical):
                for term in dense_names(recipe):
                    self.dense.setdefault(term, self.rows)
            elif not all(categorical):
                self.slopes.setdefault(name, [])
            elif name not in self.levels:
                self.levels[name] = ColumnLevels.start(self.layout, schema.case_rule(recipe))
                self.levels[name].missing = self.rows

    def _new_layout(self) -> Layout:
        """Blocks that are still on their way keep the one that they were made with."""
        return Layout(self.layout.slot_count, list(self.layout.blanks), list(self.layout.zeroed))

    def encode(self, parsed: Parsed, grow: bool = True) -> Block:
        """Without `grow`, nothing changes, and a new level has no slot."""
        if parsed.new_schema is not None:
            self.adopt(parsed.new_schema)
        block = parsed.block
        slots = self._find_slots(parsed, grow)
        if grow and parsed.outside:
            self.outside = _add_counts(self.outside, parsed.outside)
        if grow and parsed.screen is not None:
            self.screen = parsed.screen
        if self.slopes or parsed.names != list(self.dense):
            block = Block(self._dense_columns(parsed, grow), slots, block.target, block.weights, offsets=block.offsets)
        block.slots = slots
        block.sparse = None if parsed.sparse is None else self._sparse_rows(parsed.sparse, grow)
        block.layout = self.layout
        if self.groups is not None and parsed.groups is not None:
            block.groups = self.groups.find(parsed.groups.texts, grow)[parsed.groups.codes]
        labels = self.schema.labels
        if (
            labels is not None and not labels.is_multiclass and labels.positive == 0
        ):  # from the label's index to "is positive"
            block.target = 1 - block.target
        return block

    def _find_slots(self, parsed: Parsed, grow: bool) -> np.ndarray:
        """Each row's slot in each categorical recipe, or -1 where it has none."""
        layout = self._new_layout() if grow else None
        slots = np.empty((len(self.levels), len(parsed.block)), np.int32)
        counts = {name: len(levels) for name, levels in self.levels.items()}
        for recipe_slots, (name, levels) in zip(slots, self.levels.items(), strict=True):
            missing_slot = levels.missing_slot
            if coded := parsed.levels.get(name):
                slot_of_code = levels.find(coded.texts, layout, partial(self._is_only_wide, name, parsed, counts))
                slot_of_code.take(coded.codes, out=recipe_slots, mode="clip")
            else:
                recipe_slots[:] = missing_slot
            if not grow and not levels.missing:  # to this model, "missing" is a new level too
                recipe_slots[recipe_slots == missing_slot] = -1
        if layout is not None:
            self.layout = layout
        return slots

    def _is_only_wide(self, name: str, parsed: Parsed, counts: dict[str, int], code: int) -> bool:
        """Whether, up to the first row of this code, no other column has more levels than an exact fit takes beside it.

        `counts` are the columns' levels before these rows. It goes by the row, so that chunks make no difference.
        """
        other_counts = {other: count for other, count in counts.items() if other != name}
        if not self.may_widen or any(count > limits.TERMS for count in other_counts.values()):
            return False
        row = int(np.argmax(parsed.levels[name].codes == code))
        for other in other_counts.keys() & parsed.levels.keys():
            levels = self.levels[other]
            earlier = levels.slots.names()[: counts[other] + 1]  # with "missing"
            met = pa.concat_arrays([earlier, parsed.levels[other].take(np.arange(row + 1)).texts])
            if len(levels.forms(met).unique()) - 1 > limits.TERMS:
                return False
        return True

    def _sparse_rows(self, terms: SparseTerms, grow: bool) -> SparseRows:
        if grow:
            self.layout = self._new_layout()
        slots, rows = self.sparse.find(terms.names, self.layout if grow else None), terms.rows
        return SparseRows.of(len(rows), rows.rows, slots[rows.slots], rows.values)

    def _dense_columns(self, parsed: Parsed, grow: bool) -> list[np.ndarray]:
        """A column for each dense term, in this encoder's order."""
        columns = dict(zip(parsed.names, parsed.block.dense, strict=True))
        columns.update(self._slope_columns(parsed, grow))
        absent = np.full(len(parsed.block), np.nan)
        return [columns.get(name, absent) for name in self.dense]

    def _slope_columns(self, parsed: Parsed, grow: bool) -> dict[str, np.ndarray]:
        columns = {}
        for recipe in self.schema.recipes:
            name = recipe_name(recipe)
            if name not in parsed.slopes:
                continue
            coded = parsed.levels[name]
            levels = self.slope_levels(recipe, coded.names)
            if grow:
                self._add_slopes(recipe, levels)
                self._note_respelt(name, dict(zip(coded.names, levels, strict=True)))
            for level in self.slopes[name]:
                at_level = np.array([other == level for other in levels], bool)[coded.codes]
                terms = names_at_level(self.schema, recipe, level)
                for term, values in zip(terms, parsed.slopes[name], strict=True):
                    columns[term] = np.where(at_level, values, 0.0)
        return columns

    def slope_levels(self, recipe: list[Factor], names: list[str]) -> list[str]:
        """The level whose slope each name takes. Male and male share one."""
        return casing.respelt(names, self.slopes[recipe_name(recipe)], self.schema.case_rule(recipe))

    def _note_respelt(self, name: str, levels: dict[str, str]) -> None:
        if changed := {spelt: level for spelt, level in levels.items() if spelt != level}:
            self.respelt = self.respelt | {name: self.respelt.get(name, {}) | changed}

    def _respell_slopes_of(self, other: "Encoder") -> None:
        """Spell the levels of the other's slopes as they are here, so that their terms have the same names."""
        for recipe in self.schema.recipes:
            name = recipe_name(recipe)
            if name not in self.slopes or name not in other.slopes:
                continue
            theirs = other.slopes[name]
            spellings = [*theirs, *other.respelt.get(name, {})]
            levels = dict(zip(spellings, self.slope_levels(recipe, spellings), strict=True))
            self._note_respelt(name, levels)
            terms: dict[str, str] = {}
            for index, spelt in enumerate(theirs):
                if levels[spelt] not in theirs:
                    theirs[index] = levels[spelt]
                    old, new = (names_at_level(self.schema, recipe, level) for level in (spelt, levels[spelt]))
                    terms.update(zip(old, new, strict=True))
            other.dense = {terms.get(term, term): rows for term, rows in other.dense.items()}

    def _add_slopes(self, recipe: list[Factor], levels: list[str]) -> None:
        """Give dense terms to those of these levels that have none yet."""
        known = self.slopes[recipe_name(recipe)]
        for level in levels:
            if level in known:
                continue
            if len(known) >= limits.SLOPE_LEVELS:
                raise StreamregError(
                    f"{excerpt(recipe_name(recipe))} would need a slope for more than {limits.SLOPE_LEVELS} "
                    "levels, which is the limit; group the levels"
                )
            known.append(level)
            for term in names_at_level(self.schema, recipe, level):
                self.layout.zeroed.append(len(self.dense))  # on earlier rows it was 0, not missing
                self.dense[term] = 0

    def dense_origins(self) -> dict[str, Origin]:
        origins = {}
        for index, recipe in enumerate(self.schema.recipes):
            name = recipe_name(recipe)
            if name in self.slopes:
                for level in self.slopes[name]:
                    for part, term in enumerate(names_at_level(self.schema, recipe, level)):
                        origins[term] = Origin(index, part, level)
            elif name not in self.levels:
                for part, term in enumerate(dense_names(recipe)):
                    origins[term] = Origin(index, part, None)
        return origins

    def slot_columns(self) -> np.ndarray:
        """The categorical column of each slot, or -1 for a sparse term."""
        columns = np.full(self.layout.slot_count, -1, np.intp)
        for column, levels in enumerate(self.levels.values()):
            columns[levels.slots.values()] = column
            if levels.hashed >= 0:
                columns[levels.hashed : levels.hashed + limits.HASHED_LEVELS] = column
        return columns

    def count(self, block: Block) -> None:
        """Note the missing values in rows that are learned."""
        self.rows += len(block)
        if block.gaps.any():
            for name, gaps in zip(self.dense, block.gaps.tolist(), strict=False):
                self.dense[name] += gaps
        for levels, slots in zip(self.levels.values(), block.slots, strict=False):
            levels.missing += int(np.count_nonzero(slots == levels.missing_slot))

    def missing(self) -> dict[str, int]:
        counts = self.dense | {name: levels.missing for name, levels in self.levels.items()}
        return {name: count for name, count in counts.items() if count}

    def design(self) -> Design:
        is_plain = not self.levels and not self.schema.sparse and list(self.dense) == self.schema.features
        labels = self.schema.labels
        classes: list[str | None] | None = None
        if labels is not None:
            classes = [*labels.names] if labels.is_multiclass else list(labels.summary().values())
        return Design(every_term(self.terms()), list(self.dense) if is_plain else None, classes)

    def left_out(self) -> dict[str, str]:
        empty = [name for name in self.schema.features if self.schema.kinds[name] == kinds.UNKNOWN]
        return dict.fromkeys(empty, "empty") | self.schema.left_out

    def widest(self) -> str:
        """What brings the most terms, in words."""
        sizes = {name: len(levels.slots) + (levels.hashed >= 0) for name, levels in self.levels.items()}
        if len(self.sparse.slots) > max([len(self.dense), *sizes.values()]):
            return f"the records' rare keys make at least {len(self.sparse.slots):,}"
        if max(sizes.values(), default=0) < len(self.dense):
            return f"there are {len(self.dense):,} numeric terms"
        name = max(sizes, key=sizes.__getitem__)
        return f"column {excerpt(name)} has at least {sizes[name] - 1:,} levels"

    def terms(self, below: int | None = None) -> Terms:
        """All terms, in the order in which the features were given, and wide columns last. Hashed levels have none.

        `below` keeps to the levels with the lowest slots, for a quick look at a wide model.
        """
        return _TermList(self, below).build()

    def absorbed(self) -> dict[str, int]:
        """The number of levels of each fixed effect."""
        names = [recipe_name(recipe) for recipe in self.schema.recipes if recipe[0].options.get("absorbed")]
        return {name: len(self.levels[name]) + bool(self.levels[name].missing) for name in names}

    def table_terms(self, long: float = math.inf, most_levels: int | None = None) -> Terms:
        """The terms but for fixed effects. If there are more than `long`, numeric ones come before levels.

        With `most_levels`, that many of a wide column's are listed, and no others.
        """
        absorbed = self.absorbed()
        left_out = {group for group, name in enumerate(self.levels) if name in absorbed}
        terms = self.terms()
        listed = [term for term in terms if term.group not in left_out]
        wide = [levels for levels in terms.wide if levels.group not in left_out]
        if wide or len(listed) > long:
            slopes = {name for name, origin in self.dense_origins().items() if origin.level is not None}
            listed.sort(key=lambda term: (term.kind == "slot", term.name in slopes))
        if most_levels is None:
            return Terms(listed, wide)
        return Terms(every_term(Terms(listed, [levels.take(np.arange(len(levels))[:most_levels]) for levels in wide])))

    def join(self, other: "Encoder", rows: tuple[int, int]) -> Placement:
        """Grow both to the same columns, and this one to all levels. `rows` are the rows that each has seen."""
        own_rows, other_rows = rows
        self._respell_slopes_of(other)
        self._add_columns_of(other, own_rows)
        other._add_columns_of(self, other_rows)
        slots = self._add_levels_of(other)
        self.dense = {name: count + other.dense[name] for name, count in self.dense.items()}
        self.rows += other.rows
        self.outside = _add_counts(self.outside, other.outside)
        positions = _positions(self.dense)
        columns = np.array([positions[name] for name in other.dense], np.int64)
        return Placement(columns, slots)

    def _add_columns_of(self, other: "Encoder", rows_seen: int) -> None:
        """A column that is new here was missing from all the rows seen."""
        old_dense, old_levels = set(self.dense), set(self.levels)
        ours, theirs = self.schema, other.schema
        if (ours.kinds, ours.meaningful, ours.sparse) != (theirs.kinds, theirs.meaningful, theirs.sparse):
            self.adopt(ours.union(theirs))
        for name in self.dense.keys() - old_dense:
            self.dense[name] = rows_seen
        for name in self.levels.keys() - old_levels:
            self.levels[name].missing = rows_seen
        for recipe in self.schema.recipes:
            name = recipe_name(recipe)
            if name in other.slopes:
                self._add_slopes(recipe, other.slopes[name])

    def _add_levels_of(self, other: "Encoder") -> np.ndarray:
        """Returns the slot here of each of the other's slots."""
        self.layout = self._new_layout()
        slots = np.zeros(other.layout.slot_count, np.int64)
        for name, theirs in other.levels.items():
            ours = self.levels[name]
            slots[theirs.slots.values()] = ours.find(theirs.slots.names(), self.layout)
            ours.find(large_strings(theirs.spellings), self.layout)
            if max(ours.hashed, theirs.hashed) >= 0:
                raise StreamregError(
                    f"an exact fit takes one column of up to {limits.WIDE_LEVELS:,} levels beside {limits.TERMS:,} "
                    f"other terms, and {self.widest()}; leave some out with --drop, or use streamreg fit"
                )
            ours.missing += theirs.missing
        slots[list(other.sparse.slots.values())] = self.sparse.find(list(other.sparse.slots), self.layout)
        return slots


class _TermList:
    """Lists an encoder's terms, one recipe after another."""

    def __init__(self, encoder: Encoder, below: int | None) -> None:
        self.encoder = encoder
        self.schema = encoder.schema
        self.below = below
        self.positions = _positions(encoder.dense)
        self.groups = _positions(encoder.levels)
        self.margins = {frozenset(factor.label for factor in recipe) for recipe in self.schema.recipes}
        self.has_constant = self.schema.intercept
        self.terms: dict[tuple[str, str], Term] = {}  # by kind and name, since two recipes may make the same term
        self.wide: list[LevelTerms] = []

    def build(self) -> Terms:
        for recipe in filter(self.schema.is_ready, self.schema.recipes):
            name = recipe_name(recipe)
            origin = JOINER.join(sorted({name for factor in recipe for name in origins_of(factor)}))
            if name in self.encoder.levels:
                self._add_slots(recipe, name, origin)
                self.has_constant = True  # its levels add up to one
            elif name in self.encoder.slopes:
                self._add_slopes(recipe, self.encoder.slopes[name], origin)
            else:
                for term in dense_names(recipe):
                    self._add_dense(term, origin)
        for name, slot in islice(self.encoder.sparse.slots.items(), self.below):
            if self.below is None or slot < self.below:
                self.terms["slot", name] = Term(name, "slot", slot, name, is_sparse=True)
        return Terms(self.terms.values(), self.wide)

    def _add_slopes(self, recipe: list[Factor], levels: list[str], origin: str) -> None:
        order = level_order(self.schema, recipe, large_strings(levels), self.margins, self.has_constant)
        for position, place in enumerate(order.places.tolist()):
            for term in names_at_level(self.schema, recipe, levels[place]):
                self._add_dense(term, origin, levels[place], bool(order.baseline[position]))
                if self.schema.by:
                    self.terms["dense", term].contrasts = order.contrasts(recipe_name(recipe), position)

    def _add_slots(self, recipe: list[Factor], name: str, origin: str) -> None:
        levels, made = self.encoder.levels[name], self.encoder._level_terms
        slots = levels.slots.values()
        first = 0 if levels.missing else 1
        end = len(slots) if self.below is None else int(np.searchsorted(slots, np.int32(self.below)))
        key = first, end, self.has_constant, len(self.margins)
        if name in made and made[name][0] == key:
            terms = made[name][1]
        else:
            names = levels.slots.names()[first:end]
            order = level_order(self.schema, recipe, names, self.margins, self.has_constant)
            term_names = names_of_levels(recipe, taken(names, order.places))
            ordered_slots = slots[first:end][order.places].astype(np.int64)
            terms = LevelTerms(as_names(term_names), ordered_slots, order.baseline, origin, self.groups[name])
            if self.schema.by and end - 1 <= limits.TERMS:
                terms.contrasts.update((slot, order.contrasts(name, k)) for k, slot in enumerate(ordered_slots))
            if self.below is None:
                made[name] = key, terms
        if end - 1 > limits.TERMS:
            self.wide.append(terms)
        else:
            self.terms.update((("slot", term.name), term) for term in terms.listed())

    def _add_dense(self, name: str, origin: str, level: str = "", is_baseline: bool = False) -> None:
        position = self.positions[name]
        self.terms["dense", name] = Term(name, "dense", position, origin, is_baseline)
        missing_rows = self.encoder.dense[name]
        if missing_rows:
            self.terms["missing", name] = Term(f"{name}[missing]", "missing", position, origin + level)


def _positions(names: Iterable[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


def _add_counts(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return dict(Counter(first) + Counter(second))
