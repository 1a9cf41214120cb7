"""Frames and series of any library that River's mini-batch methods take."""

from collections.abc import Hashable
from typing import Any

import narwhals as nw
import numpy as np

# pandas, Polars and Arrow are all optional, so their types cannot be named.
Frame = Any
Series = Any


class ColumnNames:
    """Lists a pandas frame's names. That costs more than learning a small batch, and slices of a frame share them."""

    def __init__(self) -> None:
        self._index: object = None
        self._names: list[Hashable] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ColumnNames, ()  # so that a pickle does not need pandas

    def of(self, frame: Frame) -> list[Hashable]:
        index = frame.columns
        if not index.is_(self._index):
            self._index, self._names = index, index.tolist()
        return self._names


def is_pandas_frame(X: Frame) -> bool:
    return hasattr(X, "iloc")


def series_like(X: Frame, values: np.ndarray) -> Series:
    """A series of the same library as X."""
    if is_pandas_frame(X):
        return X._constructor_sliced(values, index=X.index)  # how pandas lets a subclass name its series
    return nw.new_series("prediction", values, backend=nw.get_native_namespace(X)).to_native()


def frame_like(X: Frame, columns: dict[Any, np.ndarray]) -> Frame:
    """A frame of the same library as X. Only pandas allows names that are not text."""
    if is_pandas_frame(X):
        return type(X)(columns, index=X.index)
    named = {str(label): column for label, column in columns.items()}
    return nw.from_dict(named, backend=nw.get_native_namespace(X)).to_native()
