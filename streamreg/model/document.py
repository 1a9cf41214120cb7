"""The values of a model file: strict JSON, in which a NumPy array may stand for a list."""

import math
from typing import Any

import numpy as np

from streamreg.core.checks import require, shaped
from streamreg.core.named import Names
from streamreg.features.strings import from_names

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


def write_texts(texts: Names) -> Document:
    """A list of texts that is too long for JSON."""
    return {"starts": texts.starts, "utf8": texts.utf8}


def read_texts(document: Document | list[str]) -> Names:
    """Either form of a list of texts."""
    if isinstance(document, list):
        return Names.of(document)
    texts = Names(array(document["starts"], np.int64), array(document["utf8"], np.uint8))
    require(texts.starts[0] == 0 and texts.starts[-1] == len(texts.utf8))
    from_names(texts).validate(full=True)
    return texts
