"""Running tasks in order with a bounded look-ahead, on Dask's threads or on a `distributed` cluster."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, Self, TypeVar

import dask.config
from dask.system import CPU_COUNT
from dask.threaded import ContextAwareThreadPoolExecutor

from streamreg.core.errors import StreamregError, first_line, need

T = TypeVar("T")
_LOCAL_THREADS = 8  # more would only queue behind the one learner, and hold memory


class Scheduler:
    def __init__(self, address: Any) -> None:
        self._client, self._owned = address, isinstance(address, str)
        if self._owned:
            try:
                self._client = need("distributed", "cluster").Client(address, set_as_default=False, timeout=10)
            except StreamregError:
                raise
            except (OSError, ValueError) as error:
                raise StreamregError(f"no Dask scheduler answers at {address}: {first_line(error)}") from None
        elif address is None and "distributed" in sys.modules:
            try:
                self._client = sys.modules["distributed"].default_client()
            except ValueError:
                self._client = None
        self.remote = self._client is not None
        self.workers = self.threads = dask.config.get("num_workers", None) or min(CPU_COUNT, _LOCAL_THREADS)
        if self.remote:
            self.workers = max(sum(self._client.nthreads().values()), 1)
        else:
            self._pool = ContextAwareThreadPoolExecutor(self.workers, thread_name_prefix="streamreg")

    def ordered(
        self, task: Callable[..., Any], calls: Iterable[tuple[T, tuple] | None]
    ) -> Generator[tuple[T, Any] | None, None, None]:
        """For each (tag, arguments), the tag and the task's result. None passes through when nothing waits."""
        waiting: deque[tuple[T, Any]] = deque()
        calls, ahead, failure = iter(calls), self.workers * (2 if self.remote else 1), None
        try:
            while True:
                try:
                    call = next(calls)
                except StopIteration:
                    break
                except Exception as error:  # what came before it is still good
                    failure = error
                    break
                if call is not None:
                    waiting.append((call[0], self._submit(task, call[1])))
                    del call
                    if len(waiting) <= ahead and not waiting[0][1].done():
                        continue
                yield _result(waiting) if waiting else None
            while waiting:
                yield _result(waiting)
        finally:
            for _, future in waiting:
                future.cancel()
        if failure is not None:
            raise failure

    def _submit(self, task: Callable[..., Any], arguments: tuple) -> Any:
        if self.remote:
            return self._client.submit(_Call(task, arguments), pure=False)
        return self._pool.submit(task, *arguments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.remote:
            self._pool.shutdown(cancel_futures=True)
        elif self._owned:
            self._client.close()


def _result(waiting: deque[tuple[T, Any]]) -> tuple[T, Any]:
    tag, future = waiting.popleft()
    return tag, future.result()


class _Call:
    """Hides the arguments from Dask, which would take them apart in search of futures."""

    __name__ = "streamreg"

    def __init__(self, task: Callable[..., Any], arguments: tuple) -> None:
        self.task, self.arguments = task, arguments

    def __call__(self) -> Any:
        return self.task(*self.arguments)
