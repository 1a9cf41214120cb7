"""A column across several batches, as the inference of a schema looks at it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.features import cells, kinds
from streamreg.features.schema import Schema
from streamreg.sources.base import Batch


class Sample(NamedTuple):
    """A column's cells in some batches."""

    values: pa.Array
    untyped: bool  # whether the source left its type to be inferred


def sample_of(batches: list[Batch], name: str) -> Sample | None:
    """None if the column is absent or null throughout."""
    filled = [batch for batch in batches if name in batch.columns and batch.columns[name].null_count < batch.rows]
    if not filled:
        return None
    columns = [batch.columns[name] for batch in filled]
    untyped = any(name in batch.untyped for batch in filled)
    if len(columns) == 1:
        return Sample(columns[0], untyped)
    if len({column.type for column in columns}) > 1:
        untyped = untyped or any(cells.is_numeric(column.type) for column in columns)
        columns = [cells.as_text(cells.plain(column)) for column in columns]
    return Sample(pa.concat_arrays(columns), untyped)


def kind_of(schema: Schema, name: str, sample: Sample, may_be_codes: bool = True) -> str:
    return kinds.kind_of(name, sample.values, sample.untyped, schema.vocabulary, may_be_codes)


def numbers_in(schema: Schema, batches: list[Batch], name: str) -> np.ndarray:
    parts = [np.empty(0)]
    for batch in batches:
        values, _ = schema.numbers(batch, name)
        parts.append(values)
    return np.concatenate(parts)


def code_width(batches: list[Batch], name: str) -> int | None:
    """As the first file with leading zeros has it. Another may have lost them, but one with 07 and 7 means both."""
    for file in dict.fromkeys(batch.name for batch in batches):
        sample = sample_of([batch for batch in batches if batch.name == file], name)
        if sample is not None and kinds.has_leading_zeros(sample.values):
            return kinds.code_width(sample.values)
    return None
