"""Standard input and named pipes."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from streamreg.core.errors import StreamregError
from streamreg.sources.base import OneShot, Piece, Reading, Request
from streamreg.sources.inbox import Inbox
from streamreg.sources.position import Position
from streamreg.sources.text import Text

_READ = 1 << 20


class Pipe(OneShot):
    live = True

    def __init__(self, path: str, reading: Reading) -> None:
        super().__init__()
        if reading.format == "parquet":
            raise StreamregError("Parquet cannot be read from a pipe; give the file's path")
        self.path, self.reading = path, reading
        self.name = "standard input" if path == "-" else path

    def _chunks(self) -> Iterator[bytes]:
        # Unbuffered: it returns what has come, and holds no lock that the interpreter needs at exit.
        descriptor = sys.stdin.fileno() if self.path == "-" else os.open(self.path, os.O_RDONLY)
        with suppress(ImportError, AttributeError, OSError):
            import fcntl

            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _READ)  # fewer, larger reads
        yield from iter(lambda: os.read(descriptor, _READ), b"")

    def stream(self, request: Request, position: Position) -> Iterator[Piece | None]:
        chunks = (b"".join(batch) or None for batch in Inbox(self._chunks(), 8).batches(4, linger=0.002))
        for item in Text(chunks, self.reading, True, name=self.name).pieces(request, None):
            yield item and item[0]
