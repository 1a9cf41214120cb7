"""The check that users' arrays and data frames pass on their way to a Block."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streamreg.core.block import Block, Layout
from streamreg.core.errors import StreamregError, excerpt, first_line, suggestion
from streamreg.core.sparse import SparseRows

_DENSE_CELLS = 1 << 20  # of a sparse matrix that are filled in at a time


class NotNumbersError(StreamregError, TypeError):
    """A TypeError too, as NumPy and scikit-learn raise for an object that is no number."""


def column_names(X: Any) -> list[str] | None:
    names = X.column_names if hasattr(X, "column_names") else getattr(X, "columns", None)
    return None if names is None else [str(name) for name in getattr(names, "tolist", lambda: names)()]


def is_sparse(values: Any) -> bool:
    return type(values).__module__.startswith("scipy.sparse")


def floats(values: Any, what: str) -> np.ndarray:
    if is_sparse(values):
        raise StreamregError(f"{what} is a sparse matrix, which only the estimators take as X; give {what}.toarray()")
    try:
        array = np.asarray(values.to_numpy() if hasattr(values, "iloc") else values)
        if array.dtype == object and hasattr(values, "iloc"):  # pandas' nullable types
            array = values.astype("Float64").to_numpy(np.float64, na_value=np.nan)
        if array.dtype.kind == "c":
            raise TypeError("Complex data not supported")
        if array.dtype.kind in "Mm":
            raise TypeError(f"its type is {array.dtype}")
        return np.require(array, np.float64, "A") if array.dtype != np.float64 or not array.flags.aligned else array
    except (TypeError, ValueError) as error:
        raise NotNumbersError(
            f"{what} must hold numbers ({first_line(error)}); streamreg.fit also takes text columns"
        ) from None


def vector(values: Any, rows: int, what: str) -> np.ndarray:
    array = floats(values, what)
    if array.shape not in ((rows,), (rows, 1)):
        raise StreamregError(f"{what} has shape {array.shape}; give one value for each of the {rows} rows of X")
    return np.ascontiguousarray(array.reshape(rows))


def sample_weights(values: Any, rows: int, what: str) -> np.ndarray:
    weights = vector(values, rows, what)
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise StreamregError("a sample weight is negative or missing; weights must be finite and at least 0")
    return weights


def to_block(
    X: Any,
    y: Any = None,
    weights: Any = None,
    *,
    names: list[str] | None = None,
    width: int | None = None,
    model: str = "the model",
    takes_sparse: bool = False,
) -> Block:
    """A block over X, which must have `width` columns. A frame's columns are matched to `names`.

    The columns of a sparse matrix become slots.
    """
    matrix: Any = X if takes_sparse and is_sparse(X) else floats(X, "X")
    if matrix.ndim != 2:
        raise StreamregError(
            f"X has shape {matrix.shape}. Reshape your data to a matrix of rows, as by X.reshape(-1, 1)"
        )
    if names is not None and (given := column_names(X)) not in (None, names):
        assert given is not None
        if absent := [name for name in names if name not in given]:
            raise StreamregError(f"X has no column {excerpt(absent[0])}; {suggestion(absent[0], given)}")
        if len(given) == len(names):
            matrix = matrix[:, [given.index(name) for name in names]]
    if width is not None and matrix.shape[1] != width:
        raise StreamregError(f"X has {matrix.shape[1]} features, but {model} is expecting {width} features as input")
    rows = matrix.shape[0]
    weights = None if weights is None else sample_weights(weights, rows, "sample_weight")
    target = np.full(rows, np.nan) if y is None else vector(y, rows, "y")
    no_levels = np.empty((0, rows), np.int32)
    if is_sparse(matrix):
        return Block([], no_levels, target, weights, Layout(matrix.shape[1]), _sparse_rows(matrix))
    if not (matrix.flags.c_contiguous or matrix.flags.f_contiguous or matrix.strides[0] == 8):
        matrix = np.ascontiguousarray(matrix)
    return Block(matrix.T, no_levels, target, weights)


def _sparse_rows(matrix: Any) -> SparseRows:
    """Missing values are still among them, since they may yet go into dense columns."""
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.nnz and not 0 <= matrix.indices.min() <= matrix.indices.max() < matrix.shape[1]:
        raise StreamregError("X is a sparse matrix with a column index beyond its shape; build it anew")
    return SparseRows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), floats(matrix.data, "X"))


def column_count(block: Block) -> int:
    """Of the matrix that `to_block` was given."""
    return block.width + block.layout.slot_count


def as_dense(block: Block) -> Iterator[Block]:
    """A matrix's block with dense columns: a few rows at a time, if it is sparse."""
    if block.sparse is None:
        yield block
        return
    width = column_count(block)
    step = max(_DENSE_CELLS // max(width, 1), 1)
    for start in range(0, max(len(block), 1), step):
        part = block.take(slice(start, start + step))
        yield replace(part, dense=part.sparse_rows().to_dense(width).T, layout=Layout(), sparse=None)


def as_sparse(block: Block) -> Block:
    """A matrix's block with a slot for each column. A missing value counts as zero."""
    if block.sparse is None:
        rows, slots = np.nonzero(block.dense.T)
        values = block.dense[slots, rows]
    else:
        rows, slots, values = block.sparse.rows, block.sparse.slots, block.sparse.values
    sparse = SparseRows.of(len(block), rows, slots, values)
    return replace(block, dense=[], layout=Layout(column_count(block)), sparse=sparse)
