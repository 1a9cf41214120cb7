"""The rare keys of records, packed into one column so that they cost only the cells that they have.

Packing says nothing of how a key is modelled: any key that was not asked for by name may come in either way.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.core import limits
from streamreg.sources import spelling

PACKED = ""  # the column's name, which no key can have
NOT_PLAIN = "<list or object>"  # the text of a list or an object
_RARE_SHARE = 0.1  # of the records


class Entries(NamedTuple):
    """Cells in order of their rows. Each is a number, or else a text."""

    rows: np.ndarray
    keys: pa.DictionaryArray
    numbers: np.ndarray  # NaN for a text
    texts: pa.Array  # empty for a number

    @classmethod
    def of(cls, packed: pa.Array) -> "Entries":
        keys, numbers, texts = packed.flatten().flatten()
        rows = np.repeat(np.arange(len(packed)), np.diff(packed.offsets.to_numpy()))
        return cls(rows, keys.dictionary_encode(), numbers.to_numpy(), texts)

    @property
    def names(self) -> list[str]:
        """The distinct keys, in order of arrival."""
        return self.keys.dictionary.to_pylist()

    @property
    def codes(self) -> np.ndarray:
        """Each cell's place among the `names`."""
        return self.keys.indices.to_numpy()


def rare_keys(counts: Mapping[Hashable, int], rows: int) -> set[Hashable]:
    """The keys that few of the rows have, if there are too many of them to be columns."""
    rare = {key for key, count in counts.items() if count < _RARE_SHARE * rows}
    return rare if len(rare) > limits.RARE_COLUMNS else set()


def may_have_rare_keys(keys: int, cells: int, rows: int) -> bool:
    """Whether columns for so many distinct keys would be nearly empty, or more than a table can have."""
    is_nearly_empty = cells < _RARE_SHARE * keys * rows
    return keys > limits.RARE_COLUMNS and (is_nearly_empty or 2 * keys > limits.COLUMNS)


def pack(records: Sequence[Mapping], names: Mapping[Hashable, str]) -> pa.Array:
    """A list of cells for each record, of the keys that have `names`."""
    offsets, keys, numbers, texts = [0], [], [], []
    for record in records:
        for key, value in record.items():
            if value is not None and key in names:
                number, text = (value, "") if type(value) is float else _cell(value)
                keys.append(names[key])
                numbers.append(number)
                texts.append(text)
        offsets.append(len(keys))
    fields = [spelling.texts(keys), as_arrow(numbers, np.float64), spelling.texts(texts)]
    cells = pa.StructArray.from_arrays(fields, ["key", "number", "text"])
    return pa.ListArray.from_arrays(as_arrow(offsets, np.int32), cells)


def as_arrow(values: list | np.ndarray, dtype: type) -> pa.Array:
    """`pa.array` would import pandas."""
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(dtype), len(values), [None, pa.py_buffer(np.asarray(values, dtype))]
    )


def _cell(value: object) -> tuple[float, str]:
    if isinstance(value, str):
        return math.nan, value
    if isinstance(value, Real | Decimal | np.bool_):
        try:
            return float(value), ""
        except OverflowError:
            return math.nan, str(value)
    if isinstance(value, list | tuple | set | Mapping | np.ndarray):
        return math.nan, NOT_PLAIN
    return math.nan, "" if str(value) in ("<NA>", "NaT") else str(value)
