"""What only the leading rows settle in a schema: the spelling of names, the time column, spans and knots."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamreg.core.errors import StreamregError, excerpt, suggestion
from streamreg.features import cells, codes, kinds, sentinels, zones
from streamreg.features.factors import (
    Factor,
    clock_columns,
    columns_in,
    renamed,
    with_pi,
)
from streamreg.features.inference import observe
from streamreg.features.kinds import CATEGORY, NUMBER, TIME, UNKNOWN
from streamreg.features.past import without_pasts
from streamreg.features.samples import code_width, kind_of, numbers_in, sample_of
from streamreg.features.schema import Schema, is_plain_category
from streamreg.sources import packing
from streamreg.sources.base import Batch, folded, tidy

_ROWS_TO_SUSPECT_TYPO = 100


def settle(schema: Schema, batches: list[Batch], strict: bool) -> None:
    """Settle what the leading rows show. With `strict`, each column that was named must be among them."""
    names = _unify_spelling(batches)
    _respell(schema, names)
    _check_columns(schema, names, sum(batch.rows for batch in batches), strict)
    schema.recipes = [recipe for recipe in schema.recipes if not _uses_dropped(schema, recipe)]
    if schema.open and schema.cluster in schema.categorical:  # only this makes it a feature too
        schema.recipes.append([Factor("column", schema.cluster, [schema.cluster])])
    _declare_kinds(schema)
    if (schema.wants_time or schema.looks_back_in_time) and not schema.time:
        schema.time = _only_time_column(schema, batches, names)
    schema.check_pasts(knows_columns=bool(batches))
    if schema.pasts and schema.time and (times := sample_of(batches, schema.time)):
        schema.has_local_times = zones.are_local(times.values)
    computed = [factor for factor in schema.factors if factor.kind != "column" and not is_plain_category(factor)]
    observe(schema, batches, are_leading=True)
    _require_numbers(schema, computed)
    schema.like_codes = [name for name in _plain_numbers(schema) if _is_like_codes(schema, batches, name)]
    _observe_clusters(schema, batches)
    if strict:
        _settle_spans(schema, batches)
    for factor in computed:
        if factor.kind in ("bs", "rbf", "haar"):
            present = replace(factor, arguments=list(map(without_pasts, factor.arguments)))  # it shares the options
            present.settle(_leading_inputs(schema, batches, present))


def _plain_numbers(schema: Schema) -> list[str]:
    """The numeric columns that are terms by themselves."""
    alone = [recipe[0] for recipe in schema.recipes if len(recipe) == 1]
    return [factor.label for factor in alone if factor.kind == "column" and schema.kinds[factor.label] == NUMBER]


def _is_like_codes(schema: Schema, batches: list[Batch], name: str) -> bool:
    sample = sample_of(batches, name)
    if sample is None or pa.types.is_nested(sample.values.type):
        return False
    values, _ = cells.numbers(sample.values[: codes.JUDGED_ROWS], None, schema.vocabulary)
    return codes.look_like_codes(name, values)


def _respell(schema: Schema, names: list[str]) -> None:
    """Spell each column that the user named as the data does."""
    spellings = {folded(name): name for name in names}

    def respelt(name: str) -> str:
        if tidy(name) in names:
            return tidy(name)
        return spellings.get(folded(name), tidy(name))

    schema.response = renamed(with_pi(schema.response, names), respelt)
    schema.categorical = list(map(respelt, schema.categorical))
    schema.dropped = list(map(respelt, schema.dropped))
    schema.weight = schema.weight and respelt(schema.weight)
    schema.offset = schema.offset and respelt(schema.offset)
    schema.exposure = schema.exposure and respelt(schema.exposure)
    schema.id = schema.id and respelt(schema.id)
    schema.cluster = schema.cluster and respelt(schema.cluster)
    schema.by = schema.by and respelt(schema.by)
    schema.time = schema.time and respelt(schema.time)
    for factor in schema.factors:
        is_named_after_column = factor.arguments == [factor.label]
        factor.arguments = [renamed(with_pi(argument, names), respelt) for argument in factor.arguments]
        if is_named_after_column:
            factor.label = factor.arguments[0]
    # Two spellings of one column have now become the same recipe.
    distinct = {":".join(factor.kind + factor.label for factor in recipe): recipe for recipe in schema.recipes}
    schema.recipes = list(distinct.values())


def _check_columns(schema: Schema, names: list[str], rows: int, strict: bool) -> None:
    roles = schema.roles
    if schema.id:  # labels may come late
        roles = [name for name in roles if name != schema.target]
    required = [*roles, *schema.features, *schema.categorical]
    for name in required:
        if name in names:
            continue
        # A feed's keys may come late, so there only a long absence beside a like name is taken for a typo.
        unused = [other for other in names if other not in required]
        is_overdue = name in schema.roles and rows >= _ROWS_TO_SUSPECT_TYPO
        is_typo = is_overdue and "did you" in suggestion(name, unused)
        if strict or is_typo:
            raise StreamregError(f"the data has no column {excerpt(name)}; {suggestion(name, names)}")
    if schema.target in schema.offset_columns:
        raise StreamregError(f"{excerpt(schema.target)} is the target, so it cannot be the offset or exposure too")
    if schema.by in (*columns_in(schema.response), *schema.offset_columns, *filter(None, (schema.weight, schema.time))):
        raise StreamregError(f"{excerpt(schema.by)} has another role, so it cannot be the column of --by too")
    if schema.by in schema.features:
        raise StreamregError(
            f"{excerpt(schema.by)} is the same throughout each group of --by, so it cannot be a feature too; "
            "take it off the list"
        )
    if schema.target in schema.features:
        raise StreamregError(
            f"{excerpt(schema.target)} is the target, so it cannot be a feature too; take it off the list"
        )


def _uses_dropped(schema: Schema, recipe: list[Factor]) -> bool:
    return any(column in schema.dropped for factor in recipe for column in factor.columns)


def _declare_kinds(schema: Schema) -> None:
    """The kinds that the settings give, whatever the rows hold."""
    schema.kinds = dict.fromkeys([*columns_in(schema.response), *schema.features], UNKNOWN)
    for name in schema.categorical:
        if name in schema.kinds and name != schema.target:
            schema.kinds[name] = CATEGORY
    for name in filter(None, [schema.weight, *schema.offset_columns]):
        schema.kinds[name] = NUMBER
    if schema.by:
        schema.kinds[schema.by] = CATEGORY


def _observe_clusters(schema: Schema, batches: list[Batch]) -> None:
    """They are told apart as levels are: NA may be a country, and 007 may have lost its zeros in one file."""
    name = schema.cluster
    if name is None or name in schema.kinds or (sample := sample_of(batches, name)) is None:
        return
    if words := kinds.meaningful(sample.values):
        schema.meaningful[name] = words
    if width := code_width(batches, name):
        schema.code_widths[name] = width


def _only_time_column(schema: Schema, batches: list[Batch], names: list[str]) -> str | None:
    dated = []
    for name in names:
        sample = sample_of(batches, name)
        if sample is not None and kind_of(schema, name, sample) == TIME:
            dated.append(name)
    return dated[0] if len(dated) == 1 else None


def _require_numbers(schema: Schema, computed: list[Factor]) -> None:
    """Arithmetic needs numbers. A cell that is no number will be reported with its row."""
    operands = [name for factor in computed for name in factor.columns if name != schema.target]
    if isinstance(schema.response, list):  # an expression, not a plain column
        operands += columns_in(schema.response)
    times = set(schema.clocks.values())
    for name in operands:
        if schema.kinds[name] in (CATEGORY, UNKNOWN):
            schema.kinds[name] = TIME if name in times else NUMBER


def _settle_spans(schema: Schema, batches: list[Batch]) -> None:
    for name, kind in schema.kinds.items():
        if kind != NUMBER:
            continue
        values = numbers_in(schema, [batch for batch in batches if name in batch.columns], name)
        if span := sentinels.span_of(values):
            schema.spans[name] = span


def _leading_inputs(schema: Schema, batches: list[Batch], factor: Factor) -> dict[str, np.ndarray]:
    inputs = {name: numbers_in(schema, batches, name) for name in factor.columns}
    for key, name in clock_columns(factor.arguments).items():
        readings = [schema.clock(batch, name, schema.numbers(batch, name)[0]) for batch in batches]
        inputs[key] = np.concatenate([np.empty(0), *readings])
    return inputs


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
