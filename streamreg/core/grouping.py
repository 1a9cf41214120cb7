"""A block's rows taken group by group, so that a group's state is fetched from memory once for all of them."""

import numpy as np

from streamreg.core.jit import inline, kernel
from streamreg.core.simd import WIDTH, Pointer, floats_at, prefetch

_MOST_FETCHED = 512  # numbers; the processor finds a longer stretch by itself


@kernel
def by_group(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in buckets, and where each bucket ends. A group's rows are in one bucket, in their own order.

    Groups share buckets only if the block is short, whose cost then does not grow with the number of groups.
    """
    highest, buckets = 0, 1
    for group in groups:
        highest = max(highest, group)
    while buckets < min(highest + 2, 2 * len(groups)):
        buckets *= 2
    places, order = np.zeros(buckets + 1, np.int64), np.empty(len(groups), np.int64)
    for group in groups:
        places[(group & (buckets - 1)) + 1] += 1
    for bucket in range(buckets):
        places[bucket + 1] += places[bucket]
    for i, group in enumerate(groups):
        bucket = group & (buckets - 1)
        order[places[bucket]] = i
        places[bucket] += 1
    return order, places[:buckets]


@inline
def run_end(groups: np.ndarray, order: np.ndarray, start: int, most: int) -> int:
    """Where the rows of one group, from `start` on, end in this `order`. It counts at `most` so many."""
    end, last = start + 1, min(start + most, len(order))
    while end < last and groups[order[end]] == groups[order[start]]:
        end += 1
    return end


@inline
def fetch_row(addresses: Pointer, width: int, at: int) -> None:
    """A group's rows lie scattered over the columns."""
    for j in range(width):
        prefetch(floats_at(addresses[j]), at)


@inline
def fetch(numbers: Pointer, count: int, start: float, end: float) -> None:
    """Ask for so many numbers, from the share `start` of them to the share `end`."""
    lines = min(count, _MOST_FETCHED) // WIDTH + 1
    for line in range(int(start * lines), int(end * lines)):
        prefetch(numbers, line * WIDTH)
