"""Finding the requested columns among a source's, whatever their padding and letter case."""

import functools
from collections.abc import Iterable, Sequence

from streamreg.core import limits
from streamreg.core.errors import StreamregError, excerpt, suggestion
from streamreg.sources.base import Request, folded, tidy

_Indices = dict[str, list[int]]  # where each name stands; a name may be repeated


def match(names: Sequence[object], request: Request, source: str, records: bool = False) -> dict[str, int]:
    """The index in `names` of each requested column. If the rows are `records`, a column may be absent."""
    try:
        return _match(tuple(map(str, names)), request, records)
    except StreamregError as error:
        raise StreamregError(f"{source} {error}") from None


@functools.lru_cache(8)  # each piece of each file asks
def _match(names: tuple[str, ...], request: Request, records: bool) -> dict[str, int]:
    if len(names) > limits.COLUMNS:
        raise StreamregError(f"has {len(names):,} columns, and the limit is {limits.COLUMNS:,}")
    by_name = _indices(map(tidy, names))
    found = _find_named(names, by_name, request, records)
    if request.others or (records and request.new_keys):
        found = _with_others(found, by_name, request.ignored)
    for column, indices in found.items():
        if len(indices) > 1 and folded(column) not in request.ignored:
            raise StreamregError(
                f"has two columns named {excerpt(column)} (numbers {indices[0] + 1} and {indices[1] + 1}); rename one"
            )
    if request.own_names:
        return {tidy(names[indices[0]]): indices[0] for indices in found.values()}
    return {column: indices[0] for column, indices in found.items()}


def _find_named(names: tuple[str, ...], by_name: _Indices, request: Request, records: bool) -> _Indices:
    by_folded_name: _Indices = {}  # made only if it is needed
    found: _Indices = {}
    for column in request.columns:
        if column in by_name:
            found[column] = by_name[column]
            continue
        by_folded_name = by_folded_name or _indices(map(folded, names))
        indices = by_name.get(tidy(column)) or by_folded_name.get(folded(column))
        if not indices:
            if records:
                continue
            raise StreamregError(f"has no column {excerpt(column)}; {suggestion(column, filter(None, by_name))}")
        # Keys that differ only in case are two columns, if both were asked for.
        is_another_key = records and tidy(names[indices[0]]) in request.columns
        if not is_another_key:
            found[column] = indices
    return found


def _with_others(found: _Indices, by_name: _Indices, ignored: frozenset[str]) -> _Indices:
    """The columns that were found and all others that have a name, in the source's order."""
    taken = {indices[0] for indices in found.values()}
    others = {}
    for name, indices in by_name.items():
        if name and indices[0] not in taken and folded(name) not in ignored:
            others[name] = indices
    return dict(sorted((found | others).items(), key=lambda item: item[1]))


def _indices(names: Iterable[str]) -> _Indices:
    indices: _Indices = {}
    for index, name in enumerate(names):
        indices.setdefault(name, []).append(index)
    return indices
