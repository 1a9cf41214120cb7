"""Reading ahead of a consumer, within a bound."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")
QUIET = 0.01  # seconds that a feed waits before it says that nothing has come
LINGER = 0.002  # seconds that a feed's record waits for others to share its piece


class Inbox(Generic[T]):
    """Runs an iterable on a thread of its own, which waits while `capacity` items are untaken."""

    def __init__(self, items: Iterable[T], capacity: int) -> None:
        self._items: deque[T] = deque()
        self._capacity = capacity
        self._error: BaseException | None = None
        self._arrived = threading.Event()
        self._room = threading.Event()
        self._ended = False
        self._closed = False
        threading.Thread(target=self._fill, args=(items,), daemon=True, name="streamreg-reader").start()

    def _fill(self, items: Iterable[T]) -> None:
        try:
            for item in items:
                self._items.append(item)
                if not self._arrived.is_set():  # setting takes a lock, which is too slow for each record
                    self._arrived.set()
                while len(self._items) >= self._capacity and not self._closed:
                    self._room.wait(0.1)
                    self._room.clear()
                if self._closed:
                    break
        except BaseException as error:
            self._error = error
        self._ended = True
        self._arrived.set()

    def batches(self, most: int, linger: float = 0.0) -> Iterator[list[T]]:
        """Up to `most` items at a time, waiting `linger` seconds for more. An empty list while it is quiet."""
        try:
            while True:
                self._arrived.clear()
                if not (self._items or self._ended):
                    self._arrived.wait(QUIET)
                if linger and 0 < len(self._items) < most and not self._ended:
                    time.sleep(linger)
                ended = self._ended  # asked first, or the last items could come between the two looks
                batch = [self._items.popleft() for _ in range(min(most, len(self._items)))]
                self._room.set()
                if ended and not batch:
                    break
                yield batch
        finally:
            self.close()
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        self._closed = True
        self._room.set()
