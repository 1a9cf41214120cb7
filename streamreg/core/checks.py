"""Checks on state that comes from a file. Kernels index arrays unchecked, so their sizes must be proved first."""

from typing import Any

import numpy as np


def require(condition: object) -> None:
    if not condition:
        raise ValueError("its parts do not fit together")


def shaped(array: Any, shape: tuple[int, ...], dtype: Any = np.float64) -> bool:
    return isinstance(array, np.ndarray) and array.shape == shape and array.dtype == dtype and array.flags.c_contiguous
