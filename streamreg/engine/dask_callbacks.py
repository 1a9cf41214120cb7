"""Tasks as Dask's callbacks and profilers see them.

Dask's `get` wants its whole graph at the start, and keeps every result to the end. A stream has neither a known length
nor room for that, and a `get` for each task would draw a progress bar for each. So the callbacks are called from here.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from dask.callbacks import Callback

Key = tuple[str, int]


class Call:
    """A task with its arguments, hidden from Dask, which would take them apart in search of keys and futures."""

    def __init__(self, key: Key, task: Callable[..., Any], arguments: tuple) -> None:
        self.key = key
        self.task = task
        self.arguments = arguments

    def __call__(self) -> Any:
        return self.task(*self.arguments)


class _Hooks(NamedTuple):
    """The members of `Callback.active`."""

    start: Callable[..., None] | None
    start_state: Callable[..., None] | None
    pretask: Callable[..., None] | None
    posttask: Callable[..., None] | None
    finish: Callable[..., None] | None


class Computation:
    """Tells the active callbacks of a graph that grows. It starts with its first task, and ends with its context."""

    def __init__(self) -> None:
        # A copy: Dask's own way, `local_callbacks`, hides them from every other thread until the computation ends.
        self._callbacks = [_Hooks(*hooks) for hooks in tuple(Callback.active)]
        self._started: list[_Hooks] = []
        self._lock = threading.RLock()  # callbacks are not written to run side by side
        self._graph: dict[Key, tuple] = {}
        self._state: dict[str, Any] = {
            "dependencies": {},
            "dependents": {},
            "waiting": {},
            "waiting_data": {},
            "cache": {},
            "ready": [],
            "running": set(),
            "finished": set(),
            "released": set(),
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        failed = kind not in (None, GeneratorExit)
        with self._lock:
            started = self._started
            self._callbacks = []  # a user's pool may still be running a task that was given up
            self._started = []
            for hooks in started:
                if hooks.finish:
                    hooks.finish(self._graph, self._state, failed)

    def add(self, call: Call) -> None:
        if not self._callbacks:
            return
        with self._lock:
            # Without its arguments: a profiler keeps each task, and would keep all the data with them.
            self._graph[call.key] = (getattr(call.task, "func", call.task),)
            self._state["dependencies"][call.key] = set()
            self._state["dependents"][call.key] = set()
            self._state["ready"].append(call.key)
            if not self._started:
                self._start()

    def _start(self) -> None:
        for hooks in self._callbacks:
            if hooks.start:
                hooks.start(self._graph)
            self._started.append(hooks)
        for hooks in self._started:
            if hooks.start_state:
                hooks.start_state(self._graph, self._state)

    def before(self, key: Key) -> None:
        if not self._callbacks:
            return
        with self._lock:
            self._state["ready"].remove(key)
            self._state["running"].add(key)
            for hooks in self._started:
                if hooks.pretask:
                    hooks.pretask(key, self._graph, self._state)

    def after(self, key: Key, result: Any, worker: int) -> None:
        if not self._callbacks:
            return
        with self._lock:
            self._state["running"].remove(key)
            self._state["finished"].add(key)
            for hooks in self._started:
                if hooks.posttask:
                    hooks.posttask(key, result, self._graph, self._state, worker)
