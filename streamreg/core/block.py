"""Rows as numbers: what the learners and the accumulator take."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from streamreg.core.jit import inline, kernel
from streamreg.core.simd import WIDTH, Pointer, floats_at, if_less, load, magnitude, splat, total
from streamreg.core.sparse import SparseRows

_integer_at = ctypes.c_ssize_t.from_address


@dataclass
class Layout:
    """What a block's columns stand for. It only ever grows: columns and levels may first appear late."""

    slot_count: int = 0
    blanks: list[int] = field(default_factory=list)  # for each categorical column, the slot of "missing"
    zeroed: list[int] = field(default_factory=list)  # dense columns that were 0, not missing, before they came


def address(array: np.ndarray | None) -> int:
    """`array.ctypes.data` in a tenth of the time: in NumPy's C ABI, the pointer follows the object's header."""
    return 0 if array is None else _integer_at(id(array) + object.__basicsize__).value


def aligned(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    memory = np.zeros(size + WIDTH)
    start = -address(memory) % 64 // 8
    return memory[start : start + size].reshape(shape)


@dataclass(eq=False)
class Block:
    """Dense float64 columns (NaN and ±inf are missing), one slot per categorical column, target, weights.

    `dense` is a list of contiguous columns, or a (columns, rows) array in C or Fortran order. Kernels get
    the columns' addresses and their common stride, so neither Arrow's buffers nor a user's matrix is copied.
    """

    dense: Any
    slots: np.ndarray  # int32 (categorical columns, rows); -1 is no term
    target: np.ndarray  # NaN where the row is only to be predicted
    weights: np.ndarray | None = None
    layout: Layout = field(default_factory=Layout)
    sparse: SparseRows | None = None  # further slots, each with a value, in any number for each row
    offsets: np.ndarray | None = None  # a known part of each row's margin
    groups: np.ndarray | None = None  # int32, with --by; -1 is no group, or an unseen one

    # Worked out on first use. Before Python 3.12, a cached_property would make threads take turns.
    _addresses = _gaps = _stride = cast(Any, None)

    def __getstate__(self) -> dict[str, Any]:
        """A copy lies elsewhere in memory, so the addresses are left behind."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __len__(self) -> int:
        return len(self.target)

    @property
    def width(self) -> int:
        return len(self.dense)

    @property
    def addresses(self) -> np.ndarray:
        if self._addresses is None:
            if isinstance(self.dense, list):
                made = np.array([address(column) for column in self.dense], np.int64)
            else:
                made = np.arange(self.width, dtype=np.int64) * self.dense.strides[0] + address(self.dense)
            # The first thread's array stays. If another replaced it, it would be freed while a kernel reads it.
            vars(self).setdefault("_addresses", made)
        return self._addresses

    @property
    def stride(self) -> int:
        return self._stride or (1 if isinstance(self.dense, list) else self.dense.strides[1] // 8)

    @property
    def gaps(self) -> np.ndarray:
        """How many values each dense column lacks."""
        if self._gaps is None:
            self._gaps = _count_gaps(self.addresses, self.stride, len(self))
        return self._gaps

    def row_weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights

    def sparse_rows(self) -> SparseRows:
        return SparseRows.empty(len(self)) if self.sparse is None else self.sparse

    def take(self, rows: slice | np.ndarray) -> "Block":
        """Some rows, as a block. A slice shares the dense columns."""
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        if not isinstance(rows, slice) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        taken = Block(
            [column[rows] for column in self.dense],
            np.ascontiguousarray(self.slots[:, rows]),
            self.target[rows],
            None if self.weights is None else self.weights[rows],
            self.layout,
            None if self.sparse is None else self.sparse.take(rows),
            None if self.offsets is None else self.offsets[rows],
            None if self.groups is None else self.groups[rows],
        )
        if isinstance(rows, slice):
            taken._addresses, taken._stride = self.addresses + 8 * self.stride * rows.indices(len(self))[0], self.stride
        if self._gaps is not None and not self._gaps.any():
            taken._gaps = self.gaps
        return taken

    def retarget(self, target: np.ndarray, weights: np.ndarray | None) -> "Block":
        """The same features with another target and other weights."""
        block = replace(self, target=target, weights=weights)
        block._addresses, block._stride, block._gaps = self.addresses, self.stride, self.gaps
        return block

    def widened(self, width: int, layout: Layout) -> "Block":
        """These rows as they would be had the columns of a later block existed already."""
        if (width, len(layout.blanks)) == (self.width, len(self.slots)):
            return replace(self, layout=layout)
        late = [np.full(len(self), 0.0 if j in layout.zeroed else np.nan) for j in range(self.width, width)]
        blanks = np.array(layout.blanks[len(self.slots) :], np.int32)[:, None].repeat(len(self), 1)
        return replace(self, dense=[*self.dense, *late], slots=np.vstack([self.slots, blanks]), layout=layout)


def joined(blocks: Sequence[Block]) -> Block:
    """Blocks of one stream, in order, as one block that shares no memory with them."""
    last = blocks[-1]
    blocks = [block.widened(last.width, last.layout) for block in blocks]
    weights = None
    if any(block.weights is not None for block in blocks):
        weights = np.concatenate([block.row_weights() for block in blocks])
    sparse = None
    if any(block.sparse is not None for block in blocks):
        sparse = SparseRows.stacked([block.sparse_rows() for block in blocks])
    return Block(
        [np.concatenate([block.dense[j] for block in blocks]) for j in range(last.width)],
        np.hstack([block.slots for block in blocks]),
        np.concatenate([block.target for block in blocks]),
        weights,
        last.layout,
        sparse,
        None if last.offsets is None else np.hstack([block.offsets for block in blocks if block.offsets is not None]),
        None if last.groups is None else np.hstack([block.groups for block in blocks if block.groups is not None]),
    )


@inline
def gaps_in(column: Pointer, stride: int, rows: int) -> int:
    whole = rows - rows % WIDTH if stride == 1 else 0
    lanes = splat(0.0)
    for i in range(0, whole, WIDTH):
        lanes += if_less(magnitude(load(column, i)), np.inf, 0.0, 1.0)
    gaps = int(total(lanes))
    for i in range(whole, rows):
        gaps += not abs(column[i * stride]) < np.inf
    return gaps


@kernel
def _count_gaps(addresses: np.ndarray, stride: int, rows: int) -> np.ndarray:
    gaps = np.zeros(len(addresses), np.int64)
    span = rows if stride == 1 else 128  # a matrix in row order is read while its rows are in cache
    for start in range(0, rows, max(span, 1)):
        for j in range(len(addresses)):
            gaps[j] += gaps_in(floats_at(addresses[j] + 8 * start * stride), stride, min(span, rows - start))
    return gaps
