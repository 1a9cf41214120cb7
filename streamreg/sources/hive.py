"""Hive partitions: folders such as year=2024, which stand for columns."""

import json
from collections.abc import Iterable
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

    def without(self, stored_names: Iterable[str]) -> Self:
        """A folder never replaces a column that the file holds."""
        if not self.values:
            return self
        stored = set(map(folded, stored_names))
        return replace(self, values={key: value for key, value in self.values.items() if folded(key) not in stored})

    def without_keys_of(self, lines: bytes, request: Request) -> Self:
        """The same for JSON Lines, of which only those that may hold a folder's key are parsed."""
        requested = set(map(folded, request.columns))
        hive = self
        for key in self.values:
            is_used = folded(key) in requested or (request.others and key in self.offered)
            if is_used and _has_key(lines, key):
                hive = hive.without([key])
        return hive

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


def _has_key(lines: bytes, key: str) -> bool:
    spellings = {json.dumps(key, ensure_ascii=escaped).encode().lower() for escaped in (True, False)}
    lowered = lines.lower()
    if not any(spelt in lowered for spelt in spellings):
        return False
    for line in lines.split(b"\n"):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(record, dict) and folded(key) in map(folded, record):
            return True
    return False


def _parse(path: str) -> dict[str, str]:
    values = {}
    for folder in path.split("/")[:-1]:
        if "=" in folder[1:]:
            key, value = folder.split("=", 1)
            values[unquote(key)] = "" if value == _NULL else unquote(value)
    return values
