"""A piece of text, which CSV and JSON Lines have in common."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem

from streamreg.sources.base import Piece
from streamreg.sources.encoding import guess_encoding
from streamreg.sources.hive import HiveColumns


class ByteRange(NamedTuple):
    system: AbstractFileSystem
    path: str
    start: int
    end: int

    def read(self) -> bytes:
        return self.system.cat_file(self.path, self.start, self.end)


@dataclass(kw_only=True)
class LinesPiece(Piece):
    """Whole lines of text."""

    name: str
    data: bytes | memoryview | None
    first_line: int
    hive: HiveColumns = field(default_factory=HiveColumns)
    encoding: str = "utf_8"
    byte_range: ByteRange | None = None  # if the data can be read again

    def __getstate__(self) -> dict[str, Any]:
        """On a cluster, the worker reads the bytes itself where it can."""
        return vars(self) | {"data": None if self.byte_range else bytes(self.utf8())}

    def utf8(self) -> bytes | memoryview:
        if self.data is None:
            assert self.byte_range is not None
            self.data = self.byte_range.read()
        if self.encoding == "ascii":  # that was all that the start of the file showed
            self.encoding = guess_encoding(bytes(self.data))
        if self.encoding != "utf_8":
            self.data = str(self.data, self.encoding, "replace").encode()
            self.encoding = "utf_8"
            self.byte_range = None
        return self.data
