"""Values by name, in arrays: a dict of millions of levels would take seconds and gigabytes."""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

_STEP = 1 << 16  # names that become Python strings at a time
_SCANS = 8  # look-ups by a scan of the names, before an index pays


class NamedValues(Mapping[str, float]):
    """A mapping that cannot be changed. `names` are Arrow large strings, in the order of `array`."""

    def __init__(self, names: "pa.Array", array: np.ndarray) -> None:
        self.names, self.array = names, array
        self._places: dict[str, int] | None = None
        self._scans = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedValues, (self.names, self.array)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _STEP):
            yield from self.names[start : start + _STEP].to_pylist()

    def __getitem__(self, name: str) -> float:
        if self._scans < _SCANS and isinstance(name, str):
            self._scans += 1
            place = self.names.index(large_strings([name])[0]).as_py()
            if place < 0:
                raise KeyError(name)
            return float(self.array[place])
        if self._places is None:
            self._places = dict(zip(self, range(len(self)), strict=True))
        return float(self.array[self._places[name]])

    def values(self) -> ValuesView[float]:
        return _Values(self)

    def items(self) -> ItemsView[str, float]:
        return _Items(self)

    def __repr__(self) -> str:
        first = dict(zip(self.names[:8].to_pylist(), self.array[:8].tolist(), strict=True))
        return f"<{len(self):,} values by name, starting with {first}>"


class _Values(ValuesView[float]):
    _mapping: NamedValues

    def __iter__(self) -> Iterator[float]:
        return map(float, self._mapping.array)


class _Items(ItemsView[str, float]):
    _mapping: NamedValues

    def __iter__(self) -> Iterator[tuple[str, float]]:
        return zip(self._mapping, self._mapping.values(), strict=True)


def selected(values: Mapping[str, float], names: "pa.Array") -> dict[str, float]:
    """The values of those of these names that have one, in their order."""
    if isinstance(values, NamedValues):
        import pyarrow.compute as pc

        places = pc.indices_nonzero(pc.is_in(values.names, names))
        values = dict(
            zip(values.names.take(places).to_pylist(), values.array[places.to_pylist()].tolist(), strict=True)
        )
    return {name: values[name] for name in names.to_pylist() if name in values}


def large_strings(words: list[str]) -> "pa.Array":
    """`pa.array` would import pandas, which takes longer than a small fit."""
    encoded = [word.encode(errors="replace") for word in words]
    starts = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return from_buffers(starts, np.frombuffer(b"".join(encoded), np.uint8))


def from_buffers(starts: np.ndarray, utf8: np.ndarray) -> "pa.Array":
    """String k is `utf8[starts[k] : starts[k + 1]]`. Nothing is copied."""
    import pyarrow as pa

    return pa.LargeStringArray.from_buffers(len(starts) - 1, pa.py_buffer(starts), pa.py_buffer(utf8))


def buffers(names: "pa.Array") -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `from_buffers`. Both are read-only, so that kernels meet one type."""
    _, offsets, data = names.buffers()
    starts = np.frombuffer(offsets, np.int64, len(names) + 1, 8 * names.offset) if len(names) else np.zeros(1, np.int64)
    utf8 = np.frombuffer(data or b"", np.uint8, starts[-1])
    starts.flags.writeable = utf8.flags.writeable = False
    return starts, utf8


def taken(names: "pa.Array", places: np.ndarray) -> "pa.Array":
    import pyarrow as pa

    indices = pa.py_buffer(np.ascontiguousarray(places, np.int64))
    return names.take(pa.Array.from_buffers(pa.int64(), len(places), [None, indices]))
