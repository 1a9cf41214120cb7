"""Splitting a Dask frame's graph into the work that partitions share and the work of each."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from dask.core import get_dependencies, istask

Graph = dict[Hashable, Any]


class Branch(NamedTuple):
    """The part of a graph that one partition alone needs."""

    output: Hashable
    tasks: Graph
    inputs: set[Hashable]  # keys of the shared results that it starts from


def branches(graph: Graph, outputs: list[Hashable]) -> list[Branch]:
    dependencies = {key: graph.keys() & get_dependencies(graph, key) for key in graph}
    # A constant costs nothing to compute, so each branch may have it.
    shared = {key for key in _needed_twice(dependencies, outputs) if istask(graph[key])}
    return [_branch(graph, dependencies, shared, output) for output in outputs]


def _needed_twice(dependencies: dict[Hashable, set[Hashable]], outputs: Iterable[Hashable]) -> set[Hashable]:
    """The keys that more than one output depends on. No key is expanded more than twice."""
    first_user: dict[Hashable, Hashable] = {}
    shared: set[Hashable] = set()
    for output in outputs:
        stack = [output]
        while stack:
            key = stack.pop()
            if key not in first_user:
                first_user[key] = output
            elif first_user[key] != output and key not in shared:
                shared.add(key)
            else:
                continue
            stack.extend(dependencies[key])
    return shared


def _branch(
    graph: Graph, dependencies: dict[Hashable, set[Hashable]], shared: set[Hashable], output: Hashable
) -> Branch:
    branch = Branch(output, {}, set())
    stack = [output]
    while stack:
        key = stack.pop()
        if key in shared:
            branch.inputs.add(key)
        elif key not in branch.tasks:
            branch.tasks[key] = graph[key]
            stack.extend(dependencies[key])
    return branch
