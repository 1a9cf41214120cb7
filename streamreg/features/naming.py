"""The names of the terms that a recipe makes, the order of its levels, and which of them are baselines."""

import itertools
from typing import NamedTuple

from streamreg.core.errors import StreamregError, excerpt
from streamreg.features.factors import Factor
from streamreg.features.levels import JOINER, Levels, in_order
from streamreg.features.schema import Schema


class OrderedLevel(NamedTuple):
    name: str  # empty for "missing"
    is_baseline: bool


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


def ordered_levels(
    schema: Schema, recipe: list[Factor], levels: list[str], margins: set[frozenset[str]], has_constant: bool
) -> list[OrderedLevel]:
    """The levels in sort order, "missing" last.

    As in R, a factor loses its first level if the model also has the term without that factor. `margins` holds
    the factors' labels for each of the model's recipes. `has_constant` is whether earlier terms span a constant.
    """
    if has_constant:
        margins = margins | {frozenset()}
    factors = [factor for factor in recipe if schema.is_categorical(factor)]
    labels = frozenset(factor.label for factor in recipe)
    contrasted = [i for i, factor in enumerate(factors) if labels - {factor.label} in margins]
    ranks = _ranks(levels, list(map(schema.declared_order, factors)))
    _put_bases_first(ranks, factors)

    ordered = []
    for level in sorted(ranks, key=ranks.__getitem__):
        is_baseline = any(ranks[level][i] == 0 for i in contrasted)
        ordered.append(OrderedLevel(level, is_baseline))
    sums_to_constant = not contrasted and len(factors) == len(recipe)
    if ordered and sums_to_constant and frozenset() in margins:
        ordered[0] = OrderedLevel(ordered[0].name, is_baseline=True)
    if "" in levels:
        ordered.append(OrderedLevel("", is_baseline=False))
    return ordered


def _ranks(levels: list[str], declared_orders: list[list[str]]) -> dict[str, list[int]]:
    """For each level but "missing", the rank of each of its parts among that factor's levels."""
    parts_of = {level: _split(level, len(declared_orders)) for level in levels if level}
    ranks: dict[str, list[int]] = {level: [] for level in parts_of}
    for i, declared in enumerate(declared_orders):
        distinct = {parts[i] for parts in parts_of.values()}
        rank_of = {part: rank for rank, part in enumerate(in_order(list(distinct), declared))}
        for level, parts in parts_of.items():
            ranks[level].append(rank_of[parts[i]])
    return ranks


def _put_bases_first(ranks: dict[str, list[int]], factors: list[Factor]) -> None:
    """Until a factor's base has been met, its first level stands in."""
    for i, factor in enumerate(factors):
        if "base" not in factor.options:
            continue
        parts = {level: _split(level, len(factors))[i] for level in ranks}
        base = _find_base(factor.options["base"], set(parts.values()))
        if base is None:
            continue
        for level, part in parts.items():
            ranks[level][i] = 0 if part == base else ranks[level][i] + 1


def _find_base(base: str, names: set[str]) -> str | None:
    """The level of that name, or else the only one that is another spelling of it."""
    if base in names:
        return base
    alike = [name for name in names if _meaning(name) == _meaning(base)]
    return alike[0] if len(alike) == 1 else None


def _meaning(name: str) -> str | float:
    word = name.strip().casefold()
    try:
        return float({"true": "1", "false": "0"}.get(word, word))
    except ValueError:
        return word


def check_bases(schema: Schema, slots: dict[str, Levels], slopes: dict[str, list[str]]) -> None:
    """Refuse a `base=` that no row had, given an encoder's levels."""
    levels = {name: column.slots for name, column in slots.items()} | slopes
    for recipe in filter(schema.is_ready, schema.recipes):
        factors = [factor for factor in recipe if schema.is_categorical(factor)]
        for i, factor in enumerate(factors):
            if "base" not in factor.options:
                continue
            base = factor.options["base"]
            names = {_split(level, len(factors))[i] for level in levels[recipe_name(recipe)] if level}
            if _find_base(base, names) is None:
                some = ", ".join(map(excerpt, sorted(names)[:8]))
                raise StreamregError(
                    f"{excerpt(factor.label)} has no level {excerpt(base)} to be its base; its levels include {some}"
                )


def _split(level: str, factor_count: int) -> list[str]:
    return level.split(JOINER) if factor_count > 1 else [level]


def _interactions(names_by_factor: list[list[str]]) -> list[str]:
    return [":".join(names) for names in itertools.product(*names_by_factor)]
