"""Telling the kinds of table apart, and turning their columns into Arrow."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.core.errors import StreamregError, first_line
from streamreg.sources.base import Batch, Place, Request, whole
from streamreg.sources.matching import match
from streamreg.sources.records import column_of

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
    holds_columns = all(hasattr(value, "__len__") and not isinstance(value, str) for value in values.values())
    if not holds_columns:
        return [values]
    lengths = {len(column) for column in values.values()}
    if len(lengths) > 1:
        raise StreamregError("the dict's columns differ in length; give each a value for every row")
    return pa.table({str(name): column_of(column).array for name, column in values.items()})


def to_batch(table: Table, request: Request, name: str, rows_before: int) -> Batch:
    """The requested columns of a table."""
    mixed: set[str] = set()
    try:
        if is_pandas(table):
            columns, mixed = _pandas_columns(table, request)
        else:
            columns = _arrow_columns(table, request)
    except pa.ArrowException as error:
        raise StreamregError(f"a column has a type that Arrow lacks ({first_line(error)}); convert it") from None
    columns = {column: whole(values) for column, values in columns.items()}
    return Batch(name, columns, len(table), Place(name, "row", rows_before + 1), untyped=frozenset(mixed))


def _arrow_columns(table: Table, request: Request) -> dict[str, pa.Array]:
    names = table.columns if is_polars(table) else table.column_names
    columns = {name: table[names[index]] for name, index in match(names, request, TABLE_NAME).items()}
    if is_polars(table):
        return {name: series.to_arrow() for name, series in columns.items()}
    return columns


def _pandas_columns(table: Table, request: Request) -> tuple[dict[str, pa.Array], set[str]]:
    """The columns, and which of them became text because they mix types."""
    all_series = [series for _, series in table.items()]
    columns = {}
    mixed = set()
    for name, index in match(table.columns.tolist(), request, TABLE_NAME).items():
        series = all_series[index]
        if series.dtype == np.float64:  # NaN can stay as it is, so nothing is copied
            columns[name] = pa.array(series.to_numpy())
            continue
        converted = column_of(series)
        columns[name] = converted.array
        if converted.mixed:
            mixed.add(name)
    return columns, mixed
