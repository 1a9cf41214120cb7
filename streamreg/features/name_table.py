"""A hash table from names to numbers that is read and filled in bulk, straight from Arrow's buffers."""

import copy
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import xxhash

from streamreg.core import named
from streamreg.core.jit import inline, kernel

ABSENT = -1
_SHORT = 16  # bytes, up to which XXH3 is compiled here
# XXH3's constants: its secret's words, paired as each length of input uses them, and its multipliers.
_FLIP_1, _FLIP_4 = np.uint64(0x87275A9B), np.uint64(0xC73AB174C5ECD5A2)
_FLIP_LOW, _FLIP_HIGH = np.uint64(0x6782737BEA4239B9), np.uint64(0xAF56BC3B0996523A)
_PRIME_2, _PRIME_3 = np.uint64(0xC2B2AE3D27D4EB4F), np.uint64(0x165667B19E3779F9)
_MIX_1, _MIX_2 = np.uint64(0x165667919E3779F9), np.uint64(0x9FB21C651E98DF25)
_LOW_HALF = np.uint64(0xFFFFFFFF)
_u = np.uint64


class NameTable:
    """Entries are only ever appended, so what `names` and `values` gave stays true."""

    def __init__(self) -> None:
        self._count = 0
        self._starts, self._utf8 = np.zeros(1, np.int64), np.zeros(0, np.uint8)
        self._values = np.zeros(0, np.int32)
        self._cells = np.zeros(16, np.uint64)  # half of a name's hash above its entry + 1, or 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return iter(self.names().to_pylist())

    def __getstate__(self) -> dict[str, object]:
        """Without the spare room."""
        starts = self._starts[: self._count + 1]
        return vars(self) | {"_starts": starts, "_utf8": self._utf8[: starts[-1]], "_values": self.values()}

    def copy(self) -> "NameTable":
        return copy.deepcopy(self)

    def names(self) -> pa.Array:
        """In order of arrival."""
        return named.from_buffers(self._starts[: self._count + 1], self._utf8)

    def values(self) -> np.ndarray:
        return self._values[: self._count]

    def find(self, names: pa.Array) -> np.ndarray:
        """The value of each name, or ABSENT."""
        return _find(self._cells, self._starts, self._utf8, self._values, *named.buffers(names))

    def add(self, names: pa.Array, values: np.ndarray) -> None:
        """The names must be distinct, and new."""
        starts, utf8 = named.buffers(names)
        first, end = self._count, self._count + len(names)
        used = self._starts[first]
        self._utf8 = _extended(self._utf8, used, utf8[starts[0] :])
        self._starts = _extended(self._starts, first + 1, starts[1:] - starts[0] + used)
        self._values = _extended(self._values, first, values)
        if 2 * end > len(self._cells):
            self._cells = _spread(self._cells, 1 << (2 * end).bit_length())
        _enter(self._cells, first, starts, utf8)
        self._count = end


def _extended(array: np.ndarray, used: int, more: np.ndarray) -> np.ndarray:
    end = used + len(more)
    if end > len(array):
        array = np.concatenate([array[:used], np.zeros(end + used // 2 - used, array.dtype)])
    array[used:end] = more
    return array


def digests(names: pa.Array) -> np.ndarray:
    """The XXH3-64 of each name. A call of the library would cost more than all else that a short name takes."""
    starts, utf8 = named.buffers(names)
    hashes = _hashes(starts, utf8)
    lengths = np.diff(starts)
    if len(others := np.flatnonzero((lengths > _SHORT) | (lengths == 0))):
        texts = named.taken(names, others).cast(pa.large_binary()).to_pylist()
        hashes[others] = np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(others))
    return hashes


@inline
def _word(utf8: np.ndarray, start: int, length: int) -> np.uint64:
    """Little-endian."""
    word = _u(0)
    for k in range(length):
        word |= _u(utf8[_u(start + k)]) << _u(8 * k)
    return word


@inline
def _folded_product(a: np.uint64, b: np.uint64) -> np.uint64:
    """The two halves of the 128-bit product, XORed."""
    a_low, a_high, b_low, b_high = a & _LOW_HALF, a >> _u(32), b & _LOW_HALF, b >> _u(32)
    cross = (a_low * b_low >> _u(32)) + (a_high * b_low & _LOW_HALF) + a_low * b_high
    return (a * b) ^ (a_high * b_high + (a_high * b_low >> _u(32)) + (cross >> _u(32)))


@inline
def _hash(utf8: np.ndarray, start: int, end: int) -> np.uint64:
    """XXH3-64 for 1 to 16 bytes. Longer names chain its last step, which serves the table but is no XXH3."""
    length = end - start
    if length == 0:
        return _u(0)
    if length < 4:
        mixed = _u(utf8[start]) << _u(16) | _u(utf8[start + length // 2]) << _u(24) | _u(utf8[end - 1])
        mixed = (mixed | _u(length << 8)) ^ _FLIP_1
        mixed = (mixed ^ mixed >> _u(33)) * _PRIME_2
        mixed = (mixed ^ mixed >> _u(29)) * _PRIME_3
        return mixed ^ mixed >> _u(32)
    if length <= 8:
        mixed = (_word(utf8, end - 4, 4) | _word(utf8, start, 4) << _u(32)) ^ _FLIP_4
        mixed ^= (mixed << _u(49) | mixed >> _u(15)) ^ (mixed << _u(24) | mixed >> _u(40))
        mixed *= _MIX_2
        mixed = (mixed ^ ((mixed >> _u(35)) + _u(length))) * _MIX_2
        return mixed ^ mixed >> _u(28)
    mixed = _u(0)
    for at in range(start, end - 8, 8):
        low, high = _word(utf8, at, 8) ^ _FLIP_LOW ^ mixed, _word(utf8, end - 8, 8) ^ _FLIP_HIGH
        swapped = _u(0)
        for k in range(8):
            swapped |= (low >> _u(8 * k) & _u(255)) << _u(56 - 8 * k)
        mixed = _u(length) + swapped + high + _folded_product(low, high)
        mixed = (mixed ^ mixed >> _u(37)) * _MIX_1
        mixed ^= mixed >> _u(32)
    return mixed


@kernel
def _hashes(starts: np.ndarray, utf8: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(starts) - 1, np.uint64)
    for i in range(len(hashes)):
        hashes[i] = _hash(utf8, starts[i], starts[i + 1])
    return hashes


@kernel
def _find(
    cells: np.ndarray,
    own_starts: np.ndarray,
    own_utf8: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    utf8: np.ndarray,
) -> np.ndarray:
    tags = _hashes(starts, utf8) >> _u(32)
    mask = _u(len(cells) - 1)
    found = np.full(len(tags), ABSENT, np.int32)
    for i in range(len(tags)):
        start, length = starts[i], starts[i + 1] - starts[i]
        at = tags[i] & mask
        while cells[at]:
            if cells[at] >> _u(32) == tags[i]:
                entry = np.int64(cells[at] & _LOW_HALF) - 1
                own_start = own_starts[entry]
                is_same = own_starts[entry + 1] - own_start == length
                for k in range(length if is_same else 0):
                    is_same &= own_utf8[_u(own_start + k)] == utf8[_u(start + k)]
                if is_same:
                    found[i] = values[entry]
                    break
            at = (at + _u(1)) & mask
    return found


@inline
def _place(cells: np.ndarray, cell: np.uint64) -> None:
    mask = _u(len(cells) - 1)
    at = cell >> _u(32) & mask
    while cells[at]:
        at = (at + _u(1)) & mask
    cells[at] = cell


@kernel
def _enter(cells: np.ndarray, first: int, starts: np.ndarray, utf8: np.ndarray) -> None:
    hashes = _hashes(starts, utf8)
    for i in range(len(hashes)):
        _place(cells, hashes[i] & ~_LOW_HALF | _u(first + i + 1))


@kernel
def _spread(cells: np.ndarray, size: int) -> np.ndarray:
    larger = np.zeros(size, np.uint64)
    for cell in cells:
        if cell:
            _place(larger, cell)
    return larger
