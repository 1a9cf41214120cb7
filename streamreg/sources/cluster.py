"""Which Dask scheduler is in force, and the connection to it if it is a cluster."""

import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

import dask.config
from dask.base import named_schedulers

from streamreg.core.errors import StreamregError, first_line, need

_CLUSTER_NAMES = ("distributed", "dask.distributed")
_CONNECT_SECONDS = 10


def is_client(value: object) -> bool:
    """Whether this is a `distributed.Client`. No one has one unless that slow import has been made."""
    return "distributed" in sys.modules and isinstance(value, sys.modules["distributed"].Client)


@contextmanager
def scheduler_in_force(given: Any) -> Iterator[Any]:
    """A client, an executor or a get function, chosen in Dask's order: the argument, the setting, an active client.

    The argument may also be a cluster's address, and the connection then lasts as long as the context.
    `dask.base.get_scheduler` would import `distributed` to find that it is not in use.
    """
    if isinstance(given, str) and given.lower() not in (*named_schedulers, *_CLUSTER_NAMES):
        client = _connect(given)
        try:
            yield client
        finally:
            client.close()
    else:
        yield _resolve(given or dask.config.get("scheduler", None))


def _resolve(choice: Any) -> Any:
    if not choice:
        return _active_client() or named_schedulers["threads"]
    if isinstance(choice, str):
        return _named(choice.lower())
    owner = getattr(choice, "__self__", None)
    if is_client(owner):  # client.get
        return owner
    if is_client(choice) or isinstance(choice, Executor) or callable(choice):
        return choice
    raise StreamregError(
        f"a scheduler is an address, a name, a client, an executor or a get function, not {type(choice).__name__}"
    )


def _named(name: str) -> Any:
    if name in named_schedulers:
        return named_schedulers[name]
    if name not in _CLUSTER_NAMES:
        raise StreamregError(f"Dask has no scheduler named {name!r}; set it to threads, processes, sync or distributed")
    client = _active_client()
    if client is None:
        raise StreamregError(f"Dask's scheduler is set to {name!r}, but no client is active; start one")
    return client


def _active_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].Client.current()
    except ValueError:
        return None


def _connect(address: str) -> Any:
    distributed = need("distributed", "cluster")
    try:
        return distributed.Client(address, set_as_default=False, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise StreamregError(f"no Dask scheduler answers at {address}: {first_line(error)}") from None
