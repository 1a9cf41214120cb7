"""Names, and values by name, in arrays: a dict of millions of levels would take seconds and gigabytes."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from streamreg.core.jit import kernel

_STEP = 1 << 16  # names that become Python strings at a time
_SCANS = 8  # look-ups by a scan of the names, before an index pays


@dataclass(frozen=True, eq=False)
class Names:
    """Name k is `utf8[starts[k] : starts[k + 1]]`, and `utf8` holds nothing else."""

    starts: np.ndarray
    utf8: np.ndarray

    @classmethod
    def of(cls, words: Iterable[str]) -> "Names":
        encoded = [word.encode(errors="replace") for word in words]
        return cls(np.cumsum([0, *map(len, encoded)], dtype=np.int64), np.frombuffer(b"".join(encoded), np.uint8))

    @classmethod
    def joined(cls, parts: Sequence["Names"]) -> "Names":
        lengths = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        return cls(np.cumsum(lengths, dtype=np.int64), np.concatenate([part.utf8 for part in parts]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, place: int) -> str:
        return self.utf8[self.starts[place] : self.starts[place + 1]].tobytes().decode()

    def __iter__(self) -> Iterator[str]:
        for first in range(0, len(self), _STEP):
            starts = self.starts[first : first + _STEP + 1]
            text = self.utf8[starts[0] : starts[-1]].tobytes()
            yield from [text[start:end].decode() for start, end in pairwise((starts - starts[0]).tolist())]

    def take(self, places: np.ndarray) -> "Names":
        sources = self.starts[:-1][places]
        starts = np.append(0, np.cumsum(self.starts[1:][places] - sources))
        return Names(starts, _gathered(_read_only(self.utf8), sources, starts))

    def fingerprints(self) -> np.ndarray:
        """Equal for equal names, and seldom for others."""
        return _fingerprints(_read_only(self.starts), _read_only(self.utf8))


def _read_only(array: np.ndarray) -> np.ndarray:
    """So that kernels meet one type."""
    view = array.view()
    view.flags.writeable = False
    return view


@kernel
def _gathered(utf8: np.ndarray, sources: np.ndarray, starts: np.ndarray) -> np.ndarray:
    out = np.empty(starts[-1], np.uint8)
    for i in range(len(sources)):
        for k in range(starts[i + 1] - starts[i]):
            out[starts[i] + k] = utf8[sources[i] + k]
    return out


@kernel
def _fingerprints(starts: np.ndarray, utf8: np.ndarray) -> np.ndarray:
    out = np.zeros(len(starts) - 1, np.int64)
    for i in range(len(out)):
        for k in range(starts[i], starts[i + 1]):
            out[i] = (out[i] ^ utf8[k]) * 0x100000001B3  # the step of FNV-1a
    return out


class NamedValues(Mapping[str, float]):
    """A mapping that cannot be changed. `names` are in the order of `array`."""

    def __init__(self, names: Names, array: np.ndarray) -> None:
        self.names, self.array = names, array
        self._places: dict[str, int] | None = None
        self._scans = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedValues, (self.names, self.array)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> float:
        if self._scans < _SCANS and isinstance(name, str):
            self._scans += 1
            return self.around(Names.of([name]))[name]
        if self._places is None:
            self._places = dict(zip(self, range(len(self)), strict=True))
        return float(self.array[self._places[name]])

    def around(self, names: Names) -> dict[str, float]:
        """A dict that has those of these names that are here, and seldom any other."""
        own, wanted = self.names.fingerprints(), np.sort(names.fingerprints())
        nearest = np.append(wanted, 0)[np.searchsorted(wanted, own)]
        places = np.flatnonzero(nearest == own)
        return dict(zip(self.names.take(places), self.array[places].tolist(), strict=True))

    def values(self) -> ValuesView[float]:
        return _Values(self)

    def items(self) -> ItemsView[str, float]:
        return _Items(self)

    def __repr__(self) -> str:
        first = {self.names[place]: value for place, value in enumerate(self.array[:8].tolist())}
        return f"<{len(self):,} values by name, starting with {first}>"


class _Values(ValuesView[float]):
    _mapping: NamedValues

    def __iter__(self) -> Iterator[float]:
        return map(float, self._mapping.array)


class _Items(ItemsView[str, float]):
    _mapping: NamedValues

    def __iter__(self) -> Iterator[tuple[str, float]]:
        return zip(self._mapping, self._mapping.values(), strict=True)


def selected(values: Mapping[str, float], names: Names) -> dict[str, float]:
    """The values of those of these names that have one, in their order."""
    if isinstance(values, NamedValues):
        values = values.around(names)
    return {name: values[name] for name in names if name in values}
