"""The part of encoding that remembers: which slot each level has, and which dense column each term."""

import copy
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamreg.core import limits
from streamreg.core.block import Block, Layout
from streamreg.core.errors import StreamregError, excerpt
from streamreg.core.terms import Design, Term
from streamreg.features import kinds
from streamreg.features.factors import Factor
from streamreg.features.levels import JOINER, Levels, in_order
from streamreg.features.parse import Parsed, dense_names, recipe_name
from streamreg.features.schema import Schema


class Origin(NamedTuple):
    """Where a dense term's values come from."""

    recipe: int
    part: int  # among the products of the recipe's numeric factors
    level: str | None  # if the term is 0 on rows of any other


@dataclass
class Encoder:
    schema: Schema
    layout: Layout = field(default_factory=Layout)
    dense: dict[str, int] = field(default_factory=dict)  # the terms in order of arrival, with the rows that lacked each
    levels: dict[str, Levels] = field(default_factory=dict)  # by recipe
    slopes: dict[str, list[str]] = field(default_factory=dict)  # for each recipe of levels times numbers, those met
    outside: dict[str, int] = field(default_factory=dict)  # the rows beyond each spline's bounds

    def __post_init__(self) -> None:
        self.adopt(self.schema)

    def copy(self) -> "Encoder":
        """Schemas and layouts are replaced and never changed, so they can be shared."""
        levels = {name: levels.copy() for name, levels in self.levels.items()}
        return Encoder(self.schema, self.layout, dict(self.dense), levels, copy.deepcopy(self.slopes), self.outside)

    def with_na(self, words: Sequence[str]) -> "Encoder":
        """A copy that takes these words for missing values too."""
        made = self.copy()
        made.adopt(self.schema.with_na(words))
        return made

    def adopt(self, schema: Schema) -> None:
        """Take a schema that knows at least as much as the last."""
        self.schema, self.layout = schema, self._new_layout()
        for recipe in filter(schema.is_ready, schema.recipes):
            name, categorical = recipe_name(recipe), list(map(schema.is_categorical, recipe))
            if not any(categorical):
                self.dense |= {term: 0 for term in dense_names(recipe) if term not in self.dense}
            elif not all(categorical):
                self.slopes.setdefault(name, [])
            elif name not in self.levels:
                self.levels[name] = Levels.start(self.layout)

    def _new_layout(self) -> Layout:
        """Blocks that are still on their way keep the one that they were made with."""
        return Layout(self.layout.slot_count, list(self.layout.blanks), list(self.layout.zeroed))

    def encode(self, parsed: Parsed, grow: bool = True) -> Block:
        """Without `grow`, nothing changes, and a new level has no slot."""
        if parsed.new_schema is not None:
            self.adopt(parsed.new_schema)
        block, rows = parsed.block, len(parsed.block)
        layout = self._new_layout()
        slots = np.empty((len(self.levels), rows), np.int32)
        for row, (name, levels) in zip(slots, self.levels.items(), strict=True):
            if coded := parsed.levels.get(name):
                levels.find(coded.names, layout if grow else None).take(coded.codes, out=row, mode="clip")
            else:
                row[:] = levels.slots[""]
            if not (grow or levels.missing):  # to this model, "missing" is a new level too
                row[row == levels.slots[""]] = -1
        if grow:
            self.layout = layout
            self.outside = dict(Counter(self.outside) + Counter(parsed.outside)) if parsed.outside else self.outside
        if self.slopes or parsed.names != list(self.dense):
            columns = dict(zip(parsed.names, block.dense, strict=True)) | dict(self._slope_columns(parsed, grow))
            absent = np.full(rows, np.nan)
            dense = [columns.get(name, absent) for name in self.dense]
            block = Block(dense, slots, block.target, block.weights)
        block.slots, block.layout = slots, self.layout
        labels = self.schema.labels
        if labels is not None and labels.positive == 0:
            block.target = 1 - block.target
        return block

    def _slope_columns(self, parsed: Parsed, grow: bool) -> Iterator[tuple[str, np.ndarray]]:
        for recipe in self.schema.recipes:
            if (name := recipe_name(recipe)) in parsed.slopes:
                coded = parsed.levels[name]
                self._meet_slopes(recipe, coded.names if grow else [])
                for level in self.slopes[name]:
                    rows = np.array([other == level for other in coded.names], bool)[coded.codes]
                    for term, column in zip(self._names(recipe, level), parsed.slopes[name], strict=True):
                        yield term, np.where(rows, column, 0.0)

    def _meet_slopes(self, recipe: list[Factor], levels: list[str]) -> None:
        known = self.slopes[recipe_name(recipe)]
        for level in levels:
            if level not in known:
                if len(known) >= limits.SLOPE_LEVELS:
                    raise StreamregError(
                        f"{excerpt(recipe_name(recipe))} would need a slope for more than {limits.SLOPE_LEVELS} "
                        "levels, which is the limit; group the levels"
                    )
                known.append(level)
                for term in self._names(recipe, level):
                    self.layout.zeroed.append(len(self.dense))
                    self.dense[term] = 0

    def _names(self, recipe: list[Factor], level: str) -> list[str]:
        """The names of a recipe's terms at one level, or combination of levels."""
        several = sum(map(self.schema.is_categorical, recipe)) > 1
        # A level that is spelt "missing" must not be taken for the missing ones.
        parts = iter(['"missing"' if p == "missing" else p for p in (level.split(JOINER) if several else [level]) if p])
        each = [
            [f"{f.label}[{next(parts, 'missing')}]"] if self.schema.is_categorical(f) else f.names() for f in recipe
        ]
        return [":".join(names) for names in itertools.product(*each)]

    def dense_origins(self) -> dict[str, Origin]:
        origins: dict[str, Origin] = {}
        for k, recipe in enumerate(self.schema.recipes):
            name = recipe_name(recipe)
            for level in self.slopes.get(name, []):
                origins |= {term: Origin(k, part, level) for part, term in enumerate(self._names(recipe, level))}
            if name not in self.slopes and name not in self.levels:
                origins |= {term: Origin(k, part, None) for part, term in enumerate(dense_names(recipe))}
        return origins

    def count(self, block: Block) -> None:
        """Note the missing values in rows that are learned."""
        if block.gaps.any():
            for name, gaps in zip(self.dense, block.gaps.tolist(), strict=False):
                self.dense[name] += gaps
        for levels, slots in zip(self.levels.values(), block.slots, strict=False):
            levels.missing += int(np.count_nonzero(slots == levels.slots[""]))

    def missing(self) -> dict[str, int]:
        counts = self.dense | {name: levels.missing for name, levels in self.levels.items()}
        return {name: count for name, count in counts.items() if count}

    def design(self) -> Design:
        is_plain = not self.levels and list(self.dense) == self.schema.features
        labels = self.schema.labels
        classes = None if labels is None else list(labels.summary().values())
        return Design(self.terms(), list(self.dense) if is_plain else None, classes)

    def left_out(self) -> dict[str, str]:
        empty = [name for name in self.schema.features if self.schema.kinds[name] == kinds.UNKNOWN]
        return dict.fromkeys(empty, "empty") | self.schema.left_out

    def widest(self) -> str:
        """What brings the most terms, in words."""
        sizes = {name: len(levels.slots) for name, levels in self.levels.items()}
        if max(sizes.values(), default=0) < len(self.dense):
            return f"there are {len(self.dense):,} numeric terms"
        name = max(sizes, key=sizes.__getitem__)
        return f"column {excerpt(name)} has at least {sizes[name] - 1:,} levels"

    def terms(self, below: int | None = None) -> list[Term]:
        """All terms, in the order in which the features were given. Hashed levels have none.

        `below` keeps to the levels with the lowest slots, for a quick look at a wide model.
        """
        schema, terms = self.schema, dict[tuple[str, str], Term]()
        position, groups = (
            {name: j for j, name in enumerate(self.dense)},
            {n: c for c, n in enumerate(self.levels)},
        )
        before: set[frozenset[str]] = {frozenset()} if schema.intercept else set()
        present = {frozenset(f.label for f in recipe) for recipe in schema.recipes}
        for recipe in filter(schema.is_ready, schema.recipes):
            name, origin = recipe_name(recipe), JOINER.join(sorted({c for f in recipe for c in f.columns}))
            known = list(self.levels[name].slots) if name in self.levels else self.slopes.get(name)
            if below is not None and known is not None and name in self.levels:
                known = [level for level in known[:below] if self.levels[name].slots[level] < below]
            if known is None:
                made = [(term, False, "") for term in dense_names(recipe)]
            else:
                ordered = self._ordered(recipe, known, present | before)
                made = [(term, baseline, level) for level, baseline in ordered for term in self._names(recipe, level)]
            for term, baseline, level in made:
                if name in self.levels:
                    if level or self.levels[name].missing:
                        slot = self.levels[name].slots[level]
                        terms["slot", term] = Term(term, "slot", slot, origin, baseline, groups[name])
                    continue
                terms["dense", term] = Term(term, "dense", position[term], origin, baseline)
                if self.dense[term]:
                    terms["missing", term] = Term(f"{term}[missing]", "missing", position[term], origin + level)
            if name in self.levels:
                before.add(frozenset())  # its levels add up to a constant
        return list(terms.values())

    def _ordered(self, recipe: list[Factor], known: list[str], others: set[frozenset[str]]) -> list[tuple[str, bool]]:
        """The levels in sort order, "missing" last, each with whether it is a baseline.

        As in R, a factor loses its first level if the model also has the term without that factor.
        """
        factors = [factor for factor in recipe if self.schema.is_categorical(factor)]
        split = {level: level.split(JOINER) if len(factors) > 1 else [level] for level in known if level}
        ranks = [
            {name: k for k, name in enumerate(in_order(list({parts[i] for parts in split.values()})))}
            for i in range(len(factors))
        ]
        labels = frozenset(factor.label for factor in recipe)
        reduced = [i for i, factor in enumerate(factors) if labels - {factor.label} in others]
        places = {
            level: [rank[part] for rank, part in zip(ranks, parts, strict=False)] for level, parts in split.items()
        }
        ordered = [
            (level, any(places[level][i] == 0 for i in reduced)) for level in sorted(places, key=places.__getitem__)
        ]
        if ordered and not reduced and len(factors) == len(recipe) and frozenset() in others:
            ordered[0] = ordered[0][0], True
        return ordered + [("", False)] * ("" in known)

    def join(self, other: "Encoder", rows: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Grow both to the same columns, and this one to all levels. `rows` are the rows that each has seen.

        Returns where the other's dense columns and slots are here.
        """
        for one, two, seen in (self, other, rows[0]), (other, self, rows[1]):
            dense, groups = set(one.dense), set(one.levels)
            if (one.schema.kinds, one.schema.meaningful) != (two.schema.kinds, two.schema.meaningful):
                one.adopt(_united(one.schema, two.schema))
            one.dense |= dict.fromkeys(one.dense.keys() - dense, seen)
            for name in one.levels.keys() - groups:
                one.levels[name].missing = seen
            for recipe in one.schema.recipes:
                if recipe_name(recipe) in two.slopes:
                    one._meet_slopes(recipe, two.slopes[recipe_name(recipe)])
        slots, self.layout = np.zeros(other.layout.slot_count, np.int64), self._new_layout()
        for name, levels in other.levels.items():
            slots[list(levels.slots.values())] = self.levels[name].find(list(levels.slots), self.layout)
            self.levels[name].missing += levels.missing
        self.dense = {name: count + other.dense[name] for name, count in self.dense.items()}
        self.outside = dict(Counter(self.outside) + Counter(other.outside))
        position = {name: j for j, name in enumerate(self.dense)}
        return np.array([position[name] for name in other.dense], np.int64), slots


def _united(one: Schema, two: Schema) -> Schema:
    united = copy.deepcopy(one)
    united.left_out = {
        name: why for name, why in two.left_out.items() if one.kinds.get(name, kinds.UNKNOWN) == kinds.UNKNOWN
    } | one.left_out
    united.meaningful = two.meaningful | one.meaningful
    for name, kind in two.kinds.items():
        if name not in united.kinds:
            united.recipes.append([Factor("column", name, [name])])
        if united.kinds.setdefault(name, kind) == kinds.UNKNOWN:
            united.kinds[name] = kind
        elif kind != kinds.UNKNOWN and (kind == kinds.CATEGORY) != (united.kinds[name] == kinds.CATEGORY):
            raise StreamregError(
                f"column {excerpt(name)} holds numbers in some rows and text in others; mend it, or use -c"
            )
    return united
