"""The members of a table's structs and dicts, as columns named as those of JSON objects are."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from streamreg.sources.base import Request, folded
from streamreg.sources.nesting import flat_columns, parents


def has_structs(types: Iterable[pa.DataType]) -> bool:
    return any(map(pa.types.is_struct, types))


def flattened(table: pa.Table | pa.RecordBatch, request: Request) -> tuple[list[str], list[pa.Array]]:
    """The names and the columns, with the members that the request needs in place of their structs."""
    if not has_structs(table.schema.types):
        return table.schema.names, table.columns
    # A struct that is asked for by its own name stays whole, as a dropped or a kept one must.
    leaves = flat_columns(table, replace(request, numeric=frozenset(request.columns), new_keys=False))
    return [leaf.name for leaf in leaves], [leaf.values for leaf in leaves]


def flat_names(schema: pa.Schema, names: list[str], request: Request) -> list[str]:
    """`names`, with those of the schema's structs replaced as in `flattened`."""
    if not has_structs(schema.types):
        return names
    types = dict(zip(schema.names, schema.types, strict=True))
    empty = pa.table([pa.nulls(0, types.get(name, pa.null())) for name in names], names)
    return flattened(empty, request)[0]


def holders(names: Iterable[object], request: Request) -> dict[str, str]:
    """For each requested column that can only be a member, the folded name of the column that would hold it."""
    members = [column for column in request.columns if any(parents(column))]
    if not members:
        return {}
    stored = set(map(folded, names))
    absent = [column for column in members if folded(column) not in stored]
    return {column: parent for column in absent for parent in parents(folded(column)) if parent in stored}
