"""The values of a model file: strict JSON, in which a NumPy array may stand for a list."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.core import named
from streamreg.core.checks import require, shaped

Document = dict[str, Any]


def number(value: float) -> float | str:
    """JSON has no NaN or infinity, so those are spelt out. `float` reads either form."""
    return float(value) if math.isfinite(value) else str(float(value))


def numbers(values: Any) -> list[float | str]:
    return [number(value) for value in values]


def array(values: Any, dtype: type = np.float64, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A list or an array from a file, as kernels take it. Without a `shape`, it must be a vector."""
    made: np.ndarray = np.array(values, dtype, order="C")
    require(shaped(made, shape or (len(made),), dtype))
    return made


def write_texts(texts: pa.Array) -> Document:
    """A list of texts that is too long for JSON."""
    starts, utf8 = named.buffers(texts)
    return {"starts": starts - starts[0], "utf8": utf8[starts[0] :]}


def read_texts(document: Document | list[str]) -> pa.Array:
    """Either form of a list of texts, as large strings."""
    if isinstance(document, list):
        return named.large_strings(document)
    texts = named.from_buffers(array(document["starts"], np.int64), array(document["utf8"], np.uint8))
    texts.validate(full=True)
    return texts
