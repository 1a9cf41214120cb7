"""A Dask frame as partitions that can be computed one at a time, without repeating the work that they share."""

import functools
import operator
import os
import tempfile
import uuid
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cloudpickle
import dask.config
import dask.local
import dask.threaded
from dask.base import get_scheduler
from dask.optimization import cull
from dask.sizeof import sizeof

from streamreg.core.errors import StreamregError, first_line
from streamreg.sources.cluster import is_client
from streamreg.sources.tables.convert import Table
from streamreg.sources.tables.dask_graph import Branch, Graph, branches

_SHARED_BYTES = 32 << 20  # of shared results in memory; the rest wait on disk


@dataclass
class Partition:
    """A graph that gives one table. As it is, one that runs in the thread that asks."""

    graph: Graph
    key: Hashable

    def compute(self, columns: list[Hashable] | None = None) -> Table:
        """The table, with at least these columns."""
        # To Dask's callbacks this is part of the task that reads it. Left to find them, Dask would swap a global.
        return dask.local.get_sync(self.graph, self.key, callbacks=())


@dataclass
class ClusterPartition(Partition):
    client: Any

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"client": None}

    def compute(self, columns: list[Hashable] | None = None) -> Table:
        graph, key = self.graph, self.key
        if columns is not None:  # only these travel between workers
            key = f"streamreg-select-{uuid.uuid4().hex}"
            graph = graph | {key: (operator.itemgetter(columns), self.key)}
        if self.client is not None:
            return self.client.get(graph, key)
        from distributed import worker_client

        with worker_client() as client:
            return client.get(graph, key)


@dataclass
class Partitions:
    members: list[Partition]
    get: Callable[..., Any]  # the scheduler in force

    @functools.cached_property
    def lengths(self) -> list[int]:
        name = f"streamreg-count-{uuid.uuid4().hex}"
        graph: Graph = {}
        for number, partition in enumerate(self.members):
            graph |= partition.graph
            graph[name, number] = (len, partition.key)
        return list(self.get(graph, [(name, number) for number in range(len(self.members))]))


@contextmanager
def open_partitions(frame: Any, scheduler: Any) -> Iterator[Partitions]:
    """Compute what the partitions share, and keep it for as long as the context lasts."""
    if is_client(scheduler):
        yield Partitions(_on_cluster(frame, scheduler), scheduler.get)
        return
    get = get_scheduler(scheduler=scheduler)
    with tempfile.TemporaryDirectory(prefix="streamreg-", dir=dask.config.get("temporary_directory", None)) as folder:
        yield Partitions(_on_this_machine(frame, get, folder), get)


def _graph_of(frame: Any) -> tuple[Graph, list[Hashable]]:
    # The optimiser would fuse partitions, and their numbers are the position that a run resumes from.
    partitions = frame.to_delayed(optimize_graph=False)
    return dict(partitions[0].dask), [partition.key for partition in partitions]


def _on_cluster(frame: Any, client: Any) -> list[Partition]:
    with client.as_current():  # Dask chooses how to shuffle by the client
        graph, outputs = _graph_of(frame)
    parts = branches(graph, outputs)
    if not any(part.inputs for part in parts):
        return [ClusterPartition(part.tasks, part.output, client) for part in parts]
    # A peer-to-peer shuffle gives each partition only once, so it is the partitions that the cluster keeps.
    futures = client.get(graph, outputs, sync=False)
    return [ClusterPartition({future.key: future}, future.key, client) for future in futures]


def _on_this_machine(frame: Any, get: Callable[..., Any], folder: str) -> list[Partition]:
    graph, outputs = _graph_of(frame)
    parts = branches(graph, outputs)
    if any(part.inputs for part in parts) and not _stays_in_this_process(get):
        # A shuffle's files go with the process that made them, so it is the partitions that are kept.
        parts = [Branch(output, tasks={}, inputs={output}) for output in outputs]
    shared_keys = list({key for part in parts for key in part.inputs})
    loaders = _compute_shared(graph, shared_keys, get, folder)
    return [Partition(part.tasks | {key: (loaders[key],) for key in part.inputs}, part.output) for part in parts]


def _stays_in_this_process(get: Callable[..., Any]) -> bool:
    has_users_pool = dask.config.get("pool", None) is not None
    return get is dask.local.get_sync or (get is dask.threaded.get and not has_users_pool)


def _compute_shared(
    graph: Graph, keys: list[Hashable], get: Callable[..., Any], folder: str
) -> dict[Hashable, Callable[[], Any]]:
    """For each key, a function that gives its result."""
    if not keys:
        return {}
    name = f"streamreg-keep-{uuid.uuid4().hex}"
    most_bytes = _SHARED_BYTES // len(keys)
    keepers: Graph = {}
    for number, key in enumerate(keys):
        keep = functools.partial(_keep, path=os.path.join(folder, str(number)), most_bytes=most_bytes)
        keepers[name, number] = (keep, key)
    needed, _ = cull(graph | keepers, list(keepers))
    return dict(zip(keys, get(needed, list(keepers)), strict=True))


def _keep(result: Any, path: str, most_bytes: int) -> Callable[[], Any]:
    if sizeof(result) <= most_bytes:
        return _InMemory(result)
    try:
        with open(path, "wb") as file:
            cloudpickle.dump(result, file)
    except OSError as error:
        raise StreamregError(
            f"cannot keep the Dask frame's partitions in {os.path.dirname(path)} ({first_line(error)}); "
            "set Dask's temporary_directory to a folder with room"
        ) from None
    return _OnDisk(path)


@dataclass(eq=False)
class _InMemory:
    result: Any

    def __call__(self) -> Any:
        return self.result


@dataclass(eq=False)
class _OnDisk:
    path: str

    def __call__(self) -> Any:
        with open(self.path, "rb") as file:
            return cloudpickle.load(file)
