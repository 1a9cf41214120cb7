"""Running Dask tasks in order, with a bounded look-ahead, on whichever scheduler is in force."""

import itertools
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from typing import Any, Self, TypeVar

from streamreg.engine.dask_backends import Pending, open_backend
from streamreg.engine.dask_callbacks import Call, Computation
from streamreg.sources.cluster import scheduler_in_force

T = TypeVar("T")


class Scheduler:
    """One Dask computation, whose tasks are planned while it runs. Use it as a context manager.

    `address` is a cluster's address, or anything that Dask takes as a scheduler. With None, Dask's settings decide.

    Attributes:
        remote: Whether tasks and their results are pickled.
        threads: How many threads this process may keep busy.
    """

    def __init__(self, address: Any = None) -> None:
        with ExitStack() as stack:
            computation = stack.enter_context(Computation())
            scheduler = stack.enter_context(scheduler_in_force(address))
            self._backend = stack.enter_context(open_backend(scheduler, computation))
            self._resources = stack.pop_all()
        self.remote = self._backend.remote
        self.threads = self._backend.threads

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._resources.__exit__(*exception)

    def ordered(
        self, task: Callable[..., Any], calls: Iterable[tuple[T, tuple] | None]
    ) -> Generator[tuple[T, Any] | None, None, None]:
        """For each (tag, arguments), the tag and the task's result. None passes through when nothing waits."""
        name = f"streamreg-{_label(task)}-{uuid.uuid4().hex}"
        numbers = itertools.count()
        waiting: deque[tuple[T, Pending]] = deque()
        calls = iter(calls)
        planning_error = None
        try:
            while True:
                try:
                    call = next(calls)
                except StopIteration:
                    break
                except Exception as error:  # what came before it is still good
                    planning_error = error
                    break
                if call is not None:
                    tag, arguments = call
                    waiting.append((tag, self._backend.submit(Call((name, next(numbers)), task, arguments))))
                    del call, tag, arguments  # a piece's buffers must not outlive its turn
                    has_room = len(waiting) <= self._backend.look_ahead
                    if has_room and not _oldest_is_done(waiting):
                        continue
                yield _take_oldest(waiting) if waiting else None
            while waiting:
                yield _take_oldest(waiting)
        finally:
            for _, pending in waiting:
                pending.cancel()
        if planning_error is not None:
            raise planning_error


def _oldest_is_done(waiting: deque[tuple[T, Pending]]) -> bool:
    _, pending = waiting[0]
    return pending.done()


def _take_oldest(waiting: deque[tuple[T, Pending]]) -> tuple[T, Any]:
    tag, pending = waiting.popleft()
    return tag, pending.result()


def _label(task: Callable[..., Any]) -> str:
    """The task's name in Dask's keys: a function's own, or that of a callable's class."""
    task = getattr(task, "func", task)  # a partial
    qualified = getattr(task, "__qualname__", type(task).__name__)
    name = qualified.removesuffix(".__call__").rpartition(".")[2]
    return name.strip("_<>").replace("_", "-").lower()
