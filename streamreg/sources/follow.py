"""`--follow`: files that grow, rotate or are truncated, and folders that gain files."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from streamreg.core.errors import StreamregError
from streamreg.sources.base import OneShot, Piece, Reading, Request
from streamreg.sources.files import Files, finished
from streamreg.sources.inbox import QUIET
from streamreg.sources.listing import Damaged, File, local_key
from streamreg.sources.position import Position, Rewritten
from streamreg.sources.text import CHUNK_BYTES

_OPEN_FILES = 64
_WITNESS = 256  # bytes before the read position that must stay as they were


class _Replaced(Exception):
    """The path is another file now, or the file was truncated."""


class _Growing(Files):
    def growth(self, file: File, raw: Any) -> Iterator[bytes | None]:
        descriptor, offset, witness = raw.fileno(), 0, b""
        while True:
            try:
                replaced = os.stat(file.path).st_ino != os.fstat(descriptor).st_ino
            except FileNotFoundError:
                replaced = True
            chunk = os.pread(descriptor, CHUNK_BYTES, offset)
            if os.pread(descriptor, len(witness), offset - len(witness)) != witness or (replaced and not chunk):
                raise _Replaced
            offset, witness = offset + len(chunk), (witness + chunk[-_WITNESS:])[-_WITNESS:]
            yield chunk or None


class Follow(OneShot):
    live = endless = True

    def __init__(self, urls: list[str], reading: Reading) -> None:
        super().__init__()
        self.files = _Growing(urls, reading)
        if remote := [listing.name for listing in self.files.listings if not listing.local]:
            raise StreamregError(f"--follow needs a local path, and {remote[0]} is not one")
        for listing in self.files.listings:
            if not os.path.isdir(os.path.dirname(listing.root)):
                raise StreamregError(f"{listing.name} does not exist, nor does its folder; check the path")
        self.rotated: dict[str, str] = {}  # for a followed file, the name that its last contents have now

    def holds(self, path: str) -> bool:
        return self.files.holds(path)

    def _list(self, marks: dict[str, Any]) -> list[File]:
        found = []
        for listing in self.files.listings:
            files = listing.files()
            inode = marks.get(local_key(listing.path), {}).get("inode")
            if inode and [file.inode for file in files] != [inode]:
                for entry in os.scandir(os.path.dirname(listing.path)):
                    if entry.inode() == inode:
                        self.rotated[listing.path] = entry.path
            with suppress(KeyError, FileNotFoundError):
                found.append(listing.file(self.rotated[listing.path], {}))
            found += files
        return found

    def _copied(self, files: list[File], marks: dict[str, Any], request: Request) -> dict[str, Any]:
        """Rotation may copy a.log to a.log.1, and truncate the original. The copy takes over its mark."""
        copies = {}
        for file in (file for file in files if file.key not in marks and file.size):
            original = marks.get(os.path.splitext(file.key)[0])
            if original and self.files.continues(file, original, request):
                copies[file.key] = marks[file.key] = original | {"inode": file.inode}
        return copies

    def stream(self, request: Request, position: Position) -> Iterator[Piece | None]:
        marks, readers = dict(position.marks), dict[str, Iterator[Piece | None]]()
        resting: dict[str, tuple[int, str]] = {}  # files not to open again until they change
        next_look, self.resumed = 0.0, dict(marks)
        while True:
            files = []
            if (started := time.monotonic()) >= next_look:
                files = self._list(marks)
                next_look = started + 5 * (time.monotonic() - started)  # a large folder is listed less often
                if moves := self.files.moved(files, marks, request) | self._copied(files, marks, request):
                    readers = {key: reader for key, reader in readers.items() if key not in moves}
                    yield Piece(marks=moves)
            states = {file.key: (file.size, file.changed) for file in files}
            due = {f.key: f for f in files if resting.get(f.key) != states[f.key] and f.size}
            for key in dict.fromkeys([*readers, *due]):
                if key not in readers:
                    if finished(due[key], marks.get(key)):
                        continue
                    readers[key] = self._read(due[key], request, marks.get(key))
                try:
                    while (piece := next(readers[key])) is not None:
                        piece.progress = None
                        marks.update(piece.marks)
                        yield piece
                except (StopIteration, _Replaced, Damaged) as end:  # half a Parquet file is held back
                    del readers[key]
                    if isinstance(end, _Replaced):
                        next_look = 0.0
                        break
                    resting[key] = states.get(key, (0, ""))
                if len(readers) > _OPEN_FILES:
                    oldest = next(iter(readers))
                    resting[oldest] = states.get(oldest, (0, ""))
                    del readers[oldest]
            yield None
            time.sleep(QUIET)

    def _read(self, file: File, request: Request, mark: dict[str, Any] | None) -> Iterator[Piece | None]:
        reading = self.files.reading
        try:
            yield from self.files.read(file, request, reading, mark, True)
        except Rewritten:  # rotated or truncated: all that it holds now is new
            if mark is self.resumed.get(file.key):
                yield Piece(notes=[f"{file.name} was replaced while no run read it, so its last rows may be lost"])
            fresh = {"offset": 0, "header": header} if (header := (mark or {}).get("header")) else None
            yield from self.files.read(file, request, reading, fresh, True)
