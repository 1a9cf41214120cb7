"""Pieces of files: the columns that their folders add, and the bytes of a text piece."""

from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from streamreg.sources import spelling
from streamreg.sources.base import Batch, Piece, Request, folded
from streamreg.sources.dialect import encoding_of


@dataclass(kw_only=True)
class FilePiece(Piece):
    name: str
    partition: dict[str, str] = field(default_factory=dict)  # from hive folders, such as year=2024
    offered: tuple[str, ...] = ()  # those below the folder that was given, which count as columns unasked

    def without_partition(self, request: Request) -> Request:
        if not self.partition:
            return request
        keys = set(map(folded, self.partition))
        return replace(request, columns=tuple(name for name in request.columns if folded(name) not in keys))

    def with_partition(self, batch: Batch, request: Request) -> Batch:
        for key, value in self.partition.items():
            asked = [name for name in request.columns if folded(name) == folded(key)]
            for name in asked or [key] * (request.others and key in self.offered):
                batch.columns[name] = pa.repeat(spelling.texts([value])[0], batch.rows)
                batch.untyped |= {name}
        return batch


@dataclass(kw_only=True)
class Stretch(FilePiece):
    """Whole lines of text."""

    data: bytes | memoryview | None
    line: int  # the number of the first
    encoding: str = "utf_8"
    extent: tuple[Any, str, int, int] | None = None  # file system, path, start and end, if it can be read again

    def __getstate__(self) -> dict[str, Any]:
        """On a cluster, the worker reads the bytes itself where it can."""
        return vars(self) | {"data": None if self.extent else bytes(self.utf8())}

    def utf8(self) -> bytes | memoryview:
        if self.data is None:
            assert self.extent is not None
            system, path, start, end = self.extent
            self.data = system.cat_file(path, start, end)
        assert self.data is not None
        if self.encoding == "ascii":  # that was all that the start of the file showed
            self.encoding = encoding_of(bytes(self.data))
        if self.encoding != "utf_8":
            self.data, self.encoding, self.extent = (
                str(self.data, self.encoding, "replace").encode(),
                "utf_8",
                None,
            )
        return self.data
