"""Standard input and named pipes."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from streamreg.core.errors import StreamregError
from streamreg.sources.base import OneShot, Piece, Reading, Request
from streamreg.sources.files.text import Text
from streamreg.sources.inbox import LINGER, Inbox
from streamreg.sources.position import Position

_READ_BYTES = 1 << 20
_READS_AHEAD = 8
_READS_IN_CHUNK = 4


class Pipe(OneShot):
    live = True

    def __init__(self, path: str, reading: Reading) -> None:
        super().__init__()
        if reading.format == "parquet":
            raise StreamregError("Parquet cannot be read from a pipe; give the file's path")
        self.path = path
        self.reading = reading
        self.name = "standard input" if path == "-" else path

    def _reads(self) -> Iterator[bytes]:
        # Unbuffered: it returns what has come, and holds no lock that the interpreter needs at exit.
        descriptor = sys.stdin.fileno() if self.path == "-" else os.open(self.path, os.O_RDONLY)
        with suppress(ImportError, AttributeError, OSError):
            import fcntl

            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _READ_BYTES)  # fewer, larger reads
        yield from iter(lambda: os.read(descriptor, _READ_BYTES), b"")

    def stream(self, request: Request, position: Position) -> Iterator[Piece | None]:
        inbox = Inbox(self._reads(), capacity=_READS_AHEAD)
        chunks = (b"".join(reads) or None for reads in inbox.batches(_READS_IN_CHUNK, linger=LINGER))
        text = Text(chunks, self.reading, live=True, name=self.name)
        for planned in text.pieces(request, None):
            yield None if planned is None else planned.piece
