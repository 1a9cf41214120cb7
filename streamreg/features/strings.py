"""Arrow's large strings to and from NumPy. `pa.array` would import pandas, which takes longer than a small fit."""

import numpy as np
import pyarrow as pa

from streamreg.core.named import Names


def large_strings(words: list[str]) -> pa.Array:
    return from_names(Names.of(words))


def from_names(names: Names) -> pa.Array:
    return from_buffers(names.starts, names.utf8)


def as_names(texts: pa.Array) -> Names:
    starts, utf8 = buffers(texts)
    return Names(starts - starts[0], utf8[starts[0] :])


def from_buffers(starts: np.ndarray, utf8: np.ndarray) -> pa.Array:
    """String k is `utf8[starts[k] : starts[k + 1]]`. Nothing is copied."""
    return pa.LargeStringArray.from_buffers(len(starts) - 1, pa.py_buffer(starts), pa.py_buffer(utf8))


def buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `from_buffers`. Both are read-only, so that kernels meet one type."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset) if len(texts) else np.zeros(1, np.int64)
    utf8 = np.frombuffer(data or b"", np.uint8, starts[-1])
    starts.flags.writeable = utf8.flags.writeable = False
    return starts, utf8


def taken(texts: pa.Array, places: np.ndarray) -> pa.Array:
    indices = pa.py_buffer(np.ascontiguousarray(places, np.int64))
    return texts.take(pa.Array.from_buffers(pa.int64(), len(places), [None, indices]))
