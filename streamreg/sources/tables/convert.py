"""Telling the kinds of table apart, and turning their columns into Arrow."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.core.errors import StreamregError, excerpt, first_line
from streamreg.sources.base import Batch, Place, Request, folded, whole
from streamreg.sources.matching import match
from streamreg.sources.records import column_of, from_records
from streamreg.sources.structs import flattened, holders

Table = Any  # of pandas, Polars or Arrow; the first two are optional, so their types cannot be named
TABLE_NAME = "the table"


def _is_instance(value: object, module: str, name: str) -> bool:
    """An instance check that imports nothing: no one holds a frame of a library that is not loaded."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_pandas(value: object) -> bool:
    return _is_instance(value, "pandas", "DataFrame")


def is_polars(value: object) -> bool:
    return _is_instance(value, "polars", "DataFrame")


def is_dask(value: object) -> bool:
    return _is_instance(value, "dask.dataframe", "DataFrame")


def is_table(value: object) -> bool:
    return is_pandas(value) or is_polars(value) or isinstance(value, pa.Table | pa.RecordBatch)


def as_tables(value: Any) -> Any:
    """A dict of columns as a table, a lone record as a list, a lazy table as an iterable. Anything else as it is."""
    if isinstance(value, Mapping):
        return _from_mapping(value)
    if _is_instance(value, "pandas", "Series"):  # one row of a frame
        return [value.to_dict()]
    if _is_instance(value, "polars", "LazyFrame"):
        return value.collect_batches()
    if _is_instance(value, "pyarrow.dataset", "Dataset"):
        return value.to_batches()
    if hasattr(value, "__arrow_c_stream__") and not is_table(value):
        return pa.RecordBatchReader.from_stream(value)
    return value


def _from_mapping(values: Mapping[Any, Any]) -> Any:
    if values and all(map(_is_by_index, values.values())):  # as `DataFrame.to_dict` gives
        index = dict.fromkeys(key for column in values.values() for key in column)
        values = {name: [column.get(key) for key in index] for name, column in values.items()}
    holds_columns = all(hasattr(value, "__len__") and not isinstance(value, str | Mapping) for value in values.values())
    if not holds_columns:
        return [values]
    lengths = {len(column) for column in values.values()}
    if len(lengths) > 1:
        raise StreamregError("the dict's columns differ in length; give each a value for every row")
    return pa.table({str(name): column_of(column).array for name, column in values.items()})


def _is_by_index(value: object) -> bool:
    """The members of a record's object have names, so other keys are a frame's index."""
    return isinstance(value, Mapping) and bool(value) and not any(isinstance(key, str) for key in value)


def to_batch(table: Table, request: Request, name: str, rows_before: int) -> Batch:
    """The requested columns of a table."""
    batch = Batch(name, {}, len(table), Place(name, "row", rows_before + 1))
    try:
        if is_pandas(table):
            _add_pandas_columns(batch, table, request)
        else:
            batch.columns = _arrow_columns(table, request)
    except pa.ArrowException as error:
        raise StreamregError(f"a column has a type that Arrow lacks ({first_line(error)}); convert it") from None
    batch.columns = {column: whole(values) for column, values in batch.columns.items()}
    return batch


def stored_columns(names: list[Any], request: Request) -> list[Any]:
    """Those of a table's columns that are requested, or that hold a requested member."""
    held_in = holders(names, request)
    outer = replace(request, columns=tuple(held_in.get(column, column) for column in request.columns))
    return list(dict.fromkeys(names[index] for index in match(names, outer, TABLE_NAME).values()))


def _arrow_columns(table: Table, request: Request) -> dict[str, pa.Array]:
    if is_polars(table):  # only the columns that are needed are converted
        table = table[stored_columns(table.columns, request)].to_arrow()
    names, columns = flattened(table, request)
    return {name: columns[index] for name, index in match(names, request, TABLE_NAME).items()}


def _add_pandas_columns(batch: Batch, table: Table, request: Request) -> None:
    columns = list(table.items())
    held_in = holders(table.columns, request)
    dicts = _opened_dicts(columns, set(held_in.values()), request)
    opened = set(map(folded, dicts))
    members = tuple(column for column, holder in held_in.items() if holder in opened)
    if dicts:  # under their own names stand the plain values among the dicts
        members += tuple(column for column in request.columns if folded(column) in opened - request.ignored)
    plain = request
    if dicts:
        named = tuple(column for column in request.columns if column not in members)
        plain = replace(request, columns=named, ignored=request.ignored | opened)
    for name, index in match(table.columns.tolist(), plain, TABLE_NAME).items():
        _, series = columns[index]
        if series.dtype == np.float64:  # NaN can stay as it is, so nothing is copied
            batch.columns[name] = pa.array(series.to_numpy())
            continue
        batch.columns[name], is_mixed = column_of(series)
        if is_mixed:
            batch.untyped |= {name}
    if dicts:
        _add_members(batch, dicts, replace(request, columns=members))


def _opened_dicts(columns: list[tuple[Any, Any]], needed: set[str], request: Request) -> dict[str, Any]:
    """The series of dicts whose members may be wanted. The `needed` ones may hold only nulls in these rows."""
    takes_new = request.others or request.new_keys
    if not takes_new and not needed:
        return {}
    closed = request.ignored | set(map(folded, request.columns))
    dicts = {}
    for name, series in columns:
        is_needed = bool(needed) and folded(name) in needed
        may_be_wanted = is_needed or (takes_new and series.dtype.kind in "OV" and folded(name) not in closed)
        if may_be_wanted and (_starts_with_dict(series, if_empty=is_needed) or (is_needed and _has_dict(series))):
            dicts[str(name)] = series
    return dicts


def _starts_with_dict(series: Any, if_empty: bool) -> bool:
    present = series.iloc[:1].dropna()
    if present.empty:
        present = series.dropna()
    return if_empty if present.empty else isinstance(present.iloc[0], Mapping)


def _has_dict(series: Any) -> bool:
    return any(isinstance(value, Mapping) for value in series)


def _add_members(batch: Batch, dicts: dict[str, Any], request: Request) -> None:
    """Dicts are read as records are, since their keys may come and go."""
    rows: list[dict[str, Any]] = [{} for _ in range(batch.rows)]
    for name, series in dicts.items():
        for row, value, is_present in zip(rows, series.tolist(), series.notna().tolist(), strict=True):
            if is_present:
                row[name] = value
    members = from_records(rows, request, batch.name, batch.where)
    if repeated := members.columns.keys() & batch.columns.keys():
        name = min(repeated)
        raise StreamregError(f"{TABLE_NAME} has two columns named {excerpt(name)}, one of them in dicts; rename one")
    batch.untyped |= set(members.columns)
    batch.columns |= members.columns
    batch.faults = members.faults
    batch.records = True
