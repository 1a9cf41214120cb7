"""The names of the terms that a recipe makes, the order of its levels, and which of them are baselines."""

import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.core.errors import StreamregError, excerpt
from streamreg.core.terms import Contrasts
from streamreg.features import cells
from streamreg.features.column_levels import ColumnLevels
from streamreg.features.factors import Factor
from streamreg.features.levels import JOINER, concatenated, rewritten
from streamreg.features.schema import Schema
from streamreg.features.strings import large_strings, taken
from streamreg.sources import spelling


class LevelOrder(NamedTuple):
    places: np.ndarray  # of the levels, in sort order
    baseline: np.ndarray  # a mask, in that order
    ranks: list[np.ndarray]  # in that order but without "missing", for each factor whose rank 0 is a baseline

    def contrasts(self, recipe: str, position: int) -> Contrasts:
        """Of the level at this position in the order."""
        ranked = (ranks for ranks in self.ranks if position < len(ranks))
        return tuple((f"{recipe}{JOINER}{i}", int(ranks[position])) for i, ranks in enumerate(ranked))


def recipe_name(recipe: list[Factor]) -> str:
    return ":".join(map(_factor_name, recipe))


def _factor_name(factor: Factor) -> str:
    if factor.kind == "poly":
        return f"poly({factor.label}, {factor.options['degree']})"
    return factor.label


def dense_names(recipe: list[Factor]) -> list[str]:
    """The names of the terms of a recipe that has no categorical factor."""
    return _interactions([factor.names() for factor in recipe])


def names_at_level(schema: Schema, recipe: list[Factor], level: str) -> list[str]:
    """The names of a recipe's terms at one level, or combination of levels."""
    categorical_count = sum(map(schema.is_categorical, recipe))
    parts = _split(level, categorical_count)
    # A level that is spelt "missing" must not be taken for the missing ones.
    spellings = iter(['"missing"' if part == "missing" else part for part in parts if part])
    names_by_factor = []
    for factor in recipe:
        if schema.is_categorical(factor):
            spelling = next(spellings, "missing")
            names_by_factor.append([f"{factor.label}[{spelling}]"])
        else:
            names_by_factor.append(factor.names())
    return _interactions(names_by_factor)


def names_of_levels(recipe: list[Factor], levels: pa.Array) -> pa.Array:
    """`names_at_level` in bulk, for a recipe of categorical factors alone."""
    pieces: list[pa.Array | str] = []
    for factor, parts in zip(recipe, _parts(levels, len(recipe)), strict=True):
        is_special = spelling.flags(pc.is_in(parts, large_strings(["", "missing"])))
        spellings = rewritten(parts, is_special, lambda part: '"missing"' if part else "missing")
        pieces += [f"{':' if pieces else ''}{factor.label}[", spellings, "]"]
    return concatenated(*pieces)


def level_order(
    schema: Schema, recipe: list[Factor], levels: pa.Array, margins: set[frozenset[str]], has_constant: bool
) -> LevelOrder:
    """The levels in sort order, "missing" last.

    As in R, a factor loses its first level if the model also has the term without that factor. `margins` holds
    the factors' labels for each of the model's recipes. `has_constant` is whether earlier terms span a constant.
    """
    factors = [factor for factor in recipe if schema.is_categorical(factor)]
    labels = frozenset(factor.label for factor in recipe)
    others = [labels - {factor.label} for factor in factors]
    contrasted = [i for i, rest in enumerate(others) if (rest in margins if rest else has_constant)]
    is_present = cells.view(pc.binary_length(levels), np.int64, 0) > 0
    present, missing = np.flatnonzero(is_present), np.flatnonzero(~is_present)
    parts = _parts(taken(levels, present), len(factors))
    if len(factors) == 1:
        order = _factor_order(schema, factors[0], parts[0])
        ranks = [_inverse(order)]
    else:
        ranks = [_ranks(schema, factor, part) for factor, part in zip(factors, parts, strict=True)]
        order = np.lexsort(ranks[::-1])

    deciding = [ranks[i][order] for i in contrasted]
    sums_to_constant = not contrasted and len(factors) == len(recipe)
    if sums_to_constant and has_constant:
        deciding = [np.arange(len(order))]
    baseline = np.zeros(len(levels), bool)
    for factor_ranks in deciding:
        baseline[: len(order)] |= factor_ranks == 0
    return LevelOrder(np.concatenate([present[order], missing]), baseline, deciding)


def _ranks(schema: Schema, factor: Factor, parts: pa.Array) -> np.ndarray:
    """The rank of each of these parts of levels among the factor's own levels."""
    encoded = parts.dictionary_encode()
    return _inverse(_factor_order(schema, factor, encoded.dictionary))[cells.view(encoded.indices, np.int32, 0)]


def _inverse(order: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks


def _factor_order(schema: Schema, factor: Factor, names: pa.Array) -> np.ndarray:
    """The places of its base, of the levels with a declared order, and then of the others.

    Those are sorted as numbers if all are numbers, and otherwise as text. Until a base is met, the first stands in.
    """
    order = _sort_order(names)
    if declared := schema.declared_order(factor):
        declared_ranks = cells.view(pc.index_in(names, large_strings(declared)), np.int32, len(declared))
        order = order[np.argsort(declared_ranks[order], kind="stable")]
    if "base" in factor.options and (base := _place_of_base(factor.options["base"], names)) is not None:
        order = np.append(base, order[order != base])
    return order


def _sort_order(names: pa.Array) -> np.ndarray:
    try:
        names[:8].cast(pa.float64())  # a cast goes on to the end after it has failed
        numbers = cells.view(names.cast(pa.float64()), np.float64, np.nan)
    except pa.ArrowInvalid:
        return cells.view(pc.array_sort_indices(names), np.int64, 0)
    order = np.argsort(numbers)
    if (numbers[order[1:]] > numbers[order[:-1]]).all():
        return order
    as_texts = cells.view(pc.array_sort_indices(names), np.int64, 0)  # 07 and 7 tie
    return as_texts[np.argsort(numbers[as_texts], kind="stable")]


def _parts(levels: pa.Array, factor_count: int) -> list[pa.Array]:
    """Each factor's part of the levels. All parts of "missing" are empty."""
    if factor_count == 1:
        return [levels]
    pieces = pc.split_pattern(concatenated(levels, JOINER * (factor_count - 1)), JOINER)
    starts = cells.view(pieces.offsets, np.int32, 0)[:-1]
    return [taken(pieces.values, starts + i) for i in range(factor_count)]


def _place_of_base(base: str, names: pa.Array) -> int | None:
    """That of the level of that name, or else of the only one that is another spelling of it."""
    if (place := names.index(large_strings([base])[0]).as_py()) >= 0:
        return int(place)
    meaning = _meaning(base)
    alike = [place for place, name in enumerate(names.to_pylist()) if _meaning(name) == meaning]
    return alike[0] if len(alike) == 1 else None


def _meaning(name: str) -> str | float:
    word = name.strip().casefold()
    try:
        return float({"true": "1", "false": "0"}.get(word, word))
    except ValueError:
        return word


def check_bases(schema: Schema, slots: dict[str, ColumnLevels], slopes: dict[str, list[str]]) -> None:
    """Refuse a `base=` that no row had, given an encoder's levels."""
    for recipe in filter(schema.is_ready, schema.recipes):
        factors = [factor for factor in recipe if schema.is_categorical(factor)]
        for i, factor in enumerate(factors):
            if "base" not in factor.options:
                continue
            base = factor.options["base"]
            name = recipe_name(recipe)
            levels = slots[name].slots.names()[1:] if name in slots else large_strings(list(filter(None, slopes[name])))
            names = _parts(levels, len(factors))[i].unique()
            if _place_of_base(base, names) is None:
                some = ", ".join(map(excerpt, names.sort()[:8].to_pylist()))
                raise StreamregError(
                    f"{excerpt(factor.label)} has no level {excerpt(base)} to be its base; its levels include {some}"
                )


def _split(level: str, factor_count: int) -> list[str]:
    return level.split(JOINER) if factor_count > 1 else [level]


def _interactions(names_by_factor: list[list[str]]) -> list[str]:
    return [":".join(names) for names in itertools.product(*names_by_factor)]
