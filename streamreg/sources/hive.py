"""Hive partitions: folders such as year=2024, which stand for columns."""

from dataclasses import dataclass, field, replace
from typing import Self
from urllib.parse import unquote

import pyarrow as pa

from streamreg.sources import spelling
from streamreg.sources.base import Batch, Request, folded

_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class HiveColumns:
    values: dict[str, str] = field(default_factory=dict)
    offered: tuple[str, ...] = ()  # those below the folder that was given, which count as columns unasked

    @classmethod
    def of(cls, path: str, relative_path: str) -> Self:
        return cls(_parse(path), tuple(_parse(relative_path)))

    def remove_from(self, request: Request) -> Request:
        """The request for the columns that the file itself must hold."""
        if not self.values:
            return request
        keys = set(map(folded, self.values))
        return replace(request, columns=tuple(name for name in request.columns if folded(name) not in keys))

    def add_to(self, batch: Batch, request: Request) -> Batch:
        for key, value in self.values.items():
            names = [name for name in request.columns if folded(name) == folded(key)]
            if not names and request.others and key in self.offered:
                names = [key]
            for name in names:
                batch.columns[name] = pa.repeat(spelling.texts([value])[0], batch.rows)
                batch.untyped |= {name}
        return batch


def _parse(path: str) -> dict[str, str]:
    values = {}
    for folder in path.split("/")[:-1]:
        if "=" in folder[1:]:
            key, value = folder.split("=", 1)
            values[unquote(key)] = "" if value == _NULL else unquote(value)
    return values
