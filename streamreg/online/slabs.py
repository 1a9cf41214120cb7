"""A great many learners with the same settings and terms, in a few large arrays and with no Python object for each."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamreg.core import limits
from streamreg.core.block import address, aligned
from streamreg.core.errors import StreamregError
from streamreg.online import fields as f
from streamreg.online.weights import Weights

SLAB = 4096  # members. Growing and saving copy one slab at a time, never all.


class Slab(NamedTuple):
    """The arrays of `Weights`, in the order of a call, each with a first axis for the members."""

    head: np.ndarray
    columns: np.ndarray
    dense: np.ndarray
    gaps: np.ndarray
    levels: np.ndarray
    typical: np.ndarray


def _corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(size) for size in shape)


class Slabs:
    """`calls` has a row for each member, as that of a `Bank` does. `blank` is a learner that has learned nothing."""

    def __init__(self, blank: Weights) -> None:
        self.blank = blank
        self.level_count = 0
        self.calls = np.zeros((0, f.ROW_COUNT), np.int64)  # with spare rows
        self._slabs: list[Slab] = []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[slice, Slab]]:
        """The numbers of each slab's members, and views of their arrays without the spare room."""
        for start, slab in zip(range(0, len(self), SLAB), self._slabs, strict=True):
            count = min(len(self) - start, SLAB)
            yield slice(start, start + count), self._view(slab, slice(count))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"calls": np.zeros_like(self.calls)}  # a copy must find its addresses anew

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        for index in range(len(self._slabs)):
            self._enter(index)

    def _view(self, slab: Slab, members: slice | int) -> Slab:
        arrays = Slab(*(array[members] for array in slab))
        return arrays._replace(levels=arrays.levels[..., : self.level_count, :])

    def _shapes(self, blank: Weights, levels: int) -> list[tuple[int, ...]]:
        """Of one member's arrays."""
        planes = f.planes_needed(blank.head)
        dense, records = (planes, *blank.dense.shape[1:]), (levels, blank.record_size)
        return [blank.head.shape, blank.columns.shape, dense, blank.gaps.shape, records, blank.typical.shape]

    def reserve(self, count: int, like: Weights, zeroed: Iterable[int] = ()) -> None:
        """Have at least so many members, each with room for the terms of `like`."""
        count, before = max(count, len(self)), self.blank
        sizes = like.width, len(like.levels), len(like.typical)
        has_new_terms = sizes != (before.width, self.level_count, len(before.typical))
        if count == len(self) and not has_new_terms:
            return
        self._check_size(count, like)
        if has_new_terms:
            self._follow(like, list(zeroed))
        while len(self) < count:
            self._add(min(count, self.next_full_count()) - len(self))

    def next_full_count(self) -> int:
        """The least number of members beyond today's that leaves no slab part empty."""
        return (len(self) // SLAB + 1) * SLAB

    def _check_size(self, count: int, like: Weights) -> None:
        each = 8 * sum(int(np.prod(shape)) for shape in self._shapes(like, len(like.levels)))
        if count * each > limits.GROUP_LEARNER_BYTES:
            raise StreamregError(
                f"--by has met {count:,} groups, but only {limits.GROUP_LEARNER_BYTES // each:,} learners of "
                f"{like.width + len(like.levels):,} terms fit in the limit of {limits.GROUP_LEARNER_BYTES >> 30} GB; "
                "use fewer groups, features or levels"
            )

    def _follow(self, like: Weights, zeroed: list[int]) -> None:
        before, self.blank = self.blank, copy.copy(self.blank)
        self.blank.reserve(like.width, 0, 0)
        self.blank.reserve_typical(len(like.typical))
        level_count = len(like.levels)
        for index, old in enumerate(self._slabs):
            room = old.levels.shape[1]
            if level_count > room or like.width > before.width or len(like.typical) > len(before.typical):
                room = room if level_count <= room else level_count + level_count // 4
                self._move(index, len(old.head), room)
            if like.width == before.width:
                continue
            for place in range(min(len(self) - index * SLAB, SLAB)):
                member = self._copied(self._view(old, place), before)
                member.reserve(like.width, 0, 0, zeroed)
                self._put(index * SLAB + place, member)
        self.level_count = self.calls[:, f.LEVEL_COUNT] = level_count

    def _add(self, count: int) -> None:
        """So many members, which all belong in one slab."""
        index, used = divmod(len(self), SLAB)
        if not used:
            self._slabs.append(self._allocate(SLAB if index else count, self.level_count))
            self._enter(index)
        elif used + count > len(self._slabs[index].head):
            self._move(index, min(2 * (used + count), SLAB), self._slabs[index].levels.shape[1])
        slab, new = self._slabs[index], slice(used, used + count)
        slab.head[new], slab.columns[new] = self.blank.head, self.blank.columns
        self._count += count

    def _allocate(self, members: int, levels: int) -> Slab:
        """Memory that is never written to costs nothing, as with the indicators of values that are never missing."""
        return Slab(*(aligned(members, *shape) for shape in self._shapes(self.blank, levels)))

    def _move(self, index: int, members: int, levels: int) -> None:
        old, new = self._slabs[index], self._allocate(members, levels)
        used = min(len(self) - index * SLAB, SLAB)
        for source, target in zip(old, new, strict=True):
            if source[:used].any():
                target[_corner(source[:used].shape)] = source[:used]
        self._slabs[index] = new
        self._enter(index)

    def _enter(self, index: int) -> None:
        slab, start = self._slabs[index], index * SLAB
        size = len(slab.head)
        if start + size > len(self.calls):
            self.calls = np.pad(self.calls, [(0, 2 * (start + size) - len(self.calls)), (0, 0)])
        calls = self.calls[start : start + size]
        calls[:] = self.blank.call[: f.ROW_COUNT]
        calls[:, f.LEVEL_COUNT] = self.level_count
        for at, array in enumerate(slab):
            calls[:, at] = address(array) + np.arange(size) * array.strides[0]

    def _arrays_of(self, number: int) -> Slab:
        return self._view(self._slabs[number // SLAB], number % SLAB)

    @staticmethod
    def _copied(arrays: Slab, blank: Weights) -> Weights:
        dense = np.zeros_like(blank.dense)
        dense[: len(arrays.dense)] = arrays.dense
        return Weights.restored(blank.__getstate__() | arrays._asdict() | {"dense": dense})

    def member(self, number: int) -> Weights:
        """A copy of one, for work that is too rare to need a way of its own."""
        return self._copied(self._arrays_of(number), self.blank)

    def _put(self, number: int, member: Weights) -> None:
        for name, array in self._arrays_of(number)._asdict().items():
            values = getattr(member, name)[: len(array)]
            array[: len(values)] = values

    def apply(self, change: Callable[[Weights], None], numbers: Iterable[int]) -> None:
        for number in numbers:
            member = self.member(number)
            change(member)
            self._put(number, member)

    def heads(self, field: int) -> np.ndarray:
        """One number of each member."""
        return np.concatenate([np.empty(0), *(slab.head[:, field] for _, slab in self)])
