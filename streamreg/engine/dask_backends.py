"""How one task is handed to each kind of Dask scheduler."""

import contextvars
import functools
import multiprocessing.pool
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol

import cloudpickle
import dask.config
import dask.local
import dask.multiprocessing
import dask.threaded
from dask.callbacks import local_callbacks
from dask.system import CPU_COUNT

from streamreg.engine.dask_callbacks import Call, Computation, Key
from streamreg.sources.cluster import is_client

_MOST_WORKERS = 8  # by default: more would only queue behind the one learner, and hold memory


class Pending(Protocol):
    """What the scheduler needs of a future."""

    def done(self) -> bool: ...
    def result(self) -> Any: ...
    def cancel(self) -> object: ...


class Backend:
    remote = True  # whether tasks are pickled
    look_ahead: int  # tasks in flight beyond the one whose result is due

    def __init__(self) -> None:
        self.threads = _local_workers()

    def submit(self, call: Call) -> Pending:
        raise NotImplementedError


@contextmanager
def open_backend(scheduler: Any, computation: Computation) -> Iterator[Backend]:
    """The backend for a client, an executor or a get function. It shuts down only the pools that it starts."""
    users_pool = dask.config.get("pool", None)
    takes_pool = scheduler in (dask.threaded.get, dask.multiprocessing.get)
    if is_client(scheduler):
        yield _Cluster(scheduler)
    elif scheduler is dask.local.get_sync:
        yield _on_executor(dask.local.SynchronousExecutor(), computation)
    elif isinstance(scheduler, Executor):
        yield _on_executor(scheduler, computation)
    elif not takes_pool:
        yield _GetFunction(scheduler, computation)
    elif users_pool is not None:
        yield _on_executor(users_pool, computation)
    else:
        pool = _start_threads() if scheduler is dask.threaded.get else _start_processes()
        try:
            yield _on_executor(pool, computation)
        finally:
            pool.shutdown(cancel_futures=True)


def _local_workers() -> int:
    return dask.config.get("num_workers", None) or min(CPU_COUNT, _MOST_WORKERS)


def _start_threads() -> Executor:
    return ThreadPoolExecutor(_local_workers(), thread_name_prefix="streamreg")


def _start_processes() -> Executor:
    users_initializer = dask.config.get("multiprocessing.initializer", None)
    context = dask.multiprocessing.get_context()
    return ProcessPoolExecutor(_local_workers(), context, functools.partial(_prepare_process, users_initializer))


def _prepare_process(users_initializer: Callable[[], None] | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which saves its model and stops
    dask.multiprocessing.initialize_worker_process(users_initializer)


def _on_executor(pool: Any, computation: Computation) -> Backend:
    in_process = isinstance(pool, ThreadPoolExecutor | multiprocessing.pool.ThreadPool | dask.local.SynchronousExecutor)
    executor = _PoolExecutor(pool) if isinstance(pool, multiprocessing.pool.Pool) else pool
    workers = getattr(executor, "_max_workers", None) or _local_workers()  # where Dask looks
    kind = _Threads if in_process else _Processes
    return kind(executor, workers, computation)


class _PoolExecutor(Executor):
    """A `multiprocessing` pool as an executor. With Dask's own adapter, a cancelled task would break the pool."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._max_workers = len(pool._pool)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future:
        future: Future = Future()
        future.set_running_or_notify_cancel()
        self._pool.apply_async(function, arguments, keywords, future.set_result, future.set_exception)
        return future


class _Threads(Backend):
    """Threads of this process, or the calling thread alone."""

    remote = False

    def __init__(self, executor: Executor, workers: int, computation: Computation) -> None:
        self.executor = executor
        self.computation = computation
        self.threads = workers
        self.look_ahead = workers

    def submit(self, call: Call) -> Pending:
        self.computation.add(call)
        return self.executor.submit(contextvars.copy_context().run, self._run, call)

    def _run(self, call: Call) -> Any:
        # Told from the task's own thread, a profiler times the work, and not the wait for its turn.
        self.computation.before(call.key)
        result = call()
        self.computation.after(call.key, result, threading.get_ident())
        return result


class _Processes(Backend):
    """An executor whose tasks may leave this process."""

    def __init__(self, executor: Executor, workers: int, computation: Computation) -> None:
        super().__init__()
        self.executor = executor
        self.computation = computation
        self.look_ahead = workers

    def submit(self, call: Call) -> Pending:
        self.computation.add(call)
        self.computation.before(call.key)
        future = self.executor.submit(_run_pickled, cloudpickle.dumps(call))
        return _PickledResult(call.key, future, self.computation)


def _run_pickled(pickled_call: bytes) -> tuple[bytes, int]:
    call = cloudpickle.loads(pickled_call)
    return cloudpickle.dumps(call()), os.getpid()


class _PickledResult:
    def __init__(self, key: Key, future: Future, computation: Computation) -> None:
        self.key = key
        self.future = future
        self.computation = computation

    def done(self) -> bool:
        return self.future.done()

    def cancel(self) -> bool:
        return self.future.cancel()

    def result(self) -> Any:
        pickled, worker = self.future.result()
        result = cloudpickle.loads(pickled)
        self.computation.after(self.key, result, worker)
        return result


class _Cluster(Backend):
    """A `distributed` client. As with any Dask computation, the dashboard stands in for local callbacks."""

    def __init__(self, client: Any) -> None:
        super().__init__()
        self.client = client
        cluster_threads = max(sum(client.nthreads().values()), 1)
        self.look_ahead = 2 * cluster_threads  # one task travels while another runs

    def submit(self, call: Call) -> Pending:
        return self.client.submit(call, key=call.key, pure=False)


class _GetFunction(Backend):
    """Any other scheduler. It blocks, so the tasks in flight go to it as one graph when the first of them is due."""

    def __init__(self, get: Callable[..., Any], computation: Computation) -> None:
        super().__init__()
        self.get = get
        self.computation = computation
        self.look_ahead = self.threads
        self.queued: dict[Key, _Deferred] = {}

    def submit(self, call: Call) -> Pending:
        self.computation.add(call)
        deferred = _Deferred(call, self)
        self.queued[call.key] = deferred
        return deferred

    def run_queued(self) -> None:
        queued, self.queued = self.queued, {}
        graph = {key: (functools.partial(_outcome, deferred.call),) for key, deferred in queued.items()}
        for key in queued:
            self.computation.before(key)
        with local_callbacks():  # hidden, or they would take each graph for a computation of its own
            outcomes = self.get(graph, list(queued))
        for (key, deferred), (result, error) in zip(queued.items(), outcomes, strict=True):
            if error is None:
                deferred.future.set_result(result)
                self.computation.after(key, result, threading.get_ident())
            else:
                deferred.future.set_exception(error)


def _outcome(call: Call) -> tuple[Any, Exception | None]:
    """The result or the error, so that a task that fails does not take the results before it along."""
    try:
        return call(), None
    except Exception as error:
        return None, error


class _Deferred:
    def __init__(self, call: Call, backend: _GetFunction) -> None:
        self.call = call
        self.backend = backend
        self.future: Future = Future()

    def done(self) -> bool:
        return self.future.done()

    def cancel(self) -> None:
        self.backend.queued.pop(self.call.key, None)

    def result(self) -> Any:
        if not self.done():
            self.backend.run_queued()
        return self.future.result()
