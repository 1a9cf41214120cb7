"""`--follow`: files that grow, rotate or are truncated, and folders that gain files."""

import functools
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from streamreg.core.errors import StreamregError
from streamreg.sources.base import OneShot, Piece, Reading, Request
from streamreg.sources.feeds.rotation import HEAD_BYTES, Mark, Rotation, is_parquet, opening_of
from streamreg.sources.files.file import Damaged, File
from streamreg.sources.files.listing import Listing
from streamreg.sources.files.planning import is_finished, plan_file
from streamreg.sources.files.renames import follow_renames
from streamreg.sources.files.source import Files
from streamreg.sources.files.text import CHUNK_BYTES
from streamreg.sources.inbox import QUIET
from streamreg.sources.position import Position, Rewritten

_OPEN_FILES = 64
_OVERLAP_BYTES = 256  # before the read position, which must stay as they were
_LISTING_PERIODS = 5  # a folder is listed once in this many times what a listing takes


class _Replaced(Exception):
    """The path is another file now, or the file was truncated."""


class _Left(_Replaced):
    """The file has another name or none, and has been read to its end."""


class _Ended(Exception):
    """A file that cannot grow has been read to its end."""


class _Version(NamedTuple):
    size: int = 0
    changed: str = ""


class Follow(OneShot):
    live = endless = True

    def __init__(self, urls: list[str], reading: Reading) -> None:
        super().__init__()
        self.files = Files(urls, reading)
        for listing in self.files.listings:
            if not listing.local:
                raise StreamregError(f"--follow needs a local path, and {listing.name} is not one")
        for listing in self.files.listings:
            if not os.path.isdir(os.path.dirname(listing.root)):
                raise StreamregError(f"{listing.name} does not exist, nor does its folder; check the path")

    def holds(self, path: str) -> bool:
        return self.files.holds(path)

    def stream(self, request: Request, position: Position) -> Iterator[Piece | None]:
        follower = _Follower(self.files.listings, request, self.files.reading, position)
        while True:
            yield from follower.poll()
            yield None
            time.sleep(QUIET)


class _Follower:
    def __init__(self, listings: list[Listing], request: Request, reading: Reading, position: Position) -> None:
        self.listings = listings
        self.request = request
        self.reading = reading
        self.marks: dict[str, Mark] = dict(position.marks)
        self.rotation = Rotation(listings, self.marks, request, reading)
        self.readers: dict[str, Iterator[Piece | None]] = {}  # of the open files
        self.closed: dict[str, _Version] = {}  # files not to open again until they change
        self.next_listing = 0.0

    def poll(self) -> Iterator[Piece]:
        """What has come since the last time."""
        files = []
        now = time.monotonic()
        if now >= self.next_listing:
            listed = [file for listing in self.listings for file in listing.files()]
            stale = self.rotation.look(listed, self.readers)
            self.next_listing = now + _LISTING_PERIODS * (time.monotonic() - now)
            yield from self._follow_moves(listed, stale)
            files = self.rotation.files()
        versions = {file.key: _Version(file.size, file.changed) for file in files}
        changed = {file.key: file for file in files if file.size and self.closed.get(file.key) != versions[file.key]}
        for key in dict.fromkeys([*changed, *self.readers]):
            if key not in self.readers:
                if key not in changed or is_finished(changed[key], self.marks.get(key)):
                    continue
                self.readers[key] = self._read(changed[key])
            try:
                yield from self._drain(key)
            except _Replaced:  # where its contents went must be known before anything else is read
                del self.readers[key]
                self.rotation.refuted.add(key)
                self.next_listing = 0.0
                return
            except (_Ended, Damaged):  # half a Parquet file is held back
                self._close(key, versions)
            if len(self.readers) > _OPEN_FILES:
                oldest = next(iter(self.readers))
                self._close(oldest, versions)

    def _close(self, key: str, versions: dict[str, _Version]) -> None:
        del self.readers[key]
        self.closed[key] = versions.get(key, _Version())

    def _drain(self, key: str) -> Iterator[Piece]:
        for piece in self.readers[key]:
            if piece is None:
                return
            piece.progress = None
            self.marks.update(piece.marks)
            yield piece
        raise _Ended

    def _follow_moves(self, listed: list[File], stale: list[str]) -> Iterator[Piece]:
        for key in self.readers.keys() & stale:
            with suppress(_Replaced, _Ended, Damaged):  # an open file can be finished wherever it went
                yield from self._drain(key)
            del self.readers[key]
        moves = self.rotation.move(stale)
        unknown = [file for file in listed if file.size and file.key not in self.marks]
        if any(map(is_parquet, unknown)):
            moves.marks |= follow_renames(listed, self.marks, self.request, self.reading)
        for key in moves.marks:
            self.readers.pop(key, None)
            self.closed.pop(key, None)
        if moves.marks:
            yield moves

    def _read(self, file: File) -> Iterator[Piece | None]:
        mark = self.rotation.mark_for(file)
        kept = {name: mark[name] for name in ("header", "opening", "beside") if mark and mark.get(name)}
        head = bytearray()
        try:
            for piece in plan_file(file, self.request, self.reading, mark, functools.partial(_tail, head=head)):
                if piece is not None:
                    if not kept.get("opening"):
                        kept["opening"] = opening_of(bytes(head))
                    after = piece.marks[file.key]
                    after.update({name: value for name, value in kept.items() if value and not after.get(name)})
                    piece.marks |= self.rotation.header_left_by(file.key, after)
                yield piece
        except _Left:
            self.rotation.drained.add(file.key)
            raise
        except Rewritten:
            raise _Replaced from None
        except StreamregError:
            if os.path.exists(file.path):
                raise
            raise _Replaced from None  # it was renamed since the listing


def _tail(file: File, stream: BinaryIO, head: bytearray) -> Iterator[bytes | None]:
    """A file's chunks as it grows, with None while it does not. Its first bytes are added to `head`."""
    descriptor = stream.fileno()
    if os.fstat(descriptor).st_ino != file.inode:
        raise _Replaced
    offset = 0
    overlap = b""
    while True:
        # Asked before the read, so that what was written just before a rotation is not lost.
        renamed = not _is_at(file.path, descriptor)
        chunk = os.pread(descriptor, CHUNK_BYTES, offset)
        truncated = os.pread(descriptor, len(overlap), offset - len(overlap)) != overlap
        if truncated:
            raise _Replaced
        if renamed and not chunk:
            raise _Left
        offset += len(chunk)
        head += chunk[: HEAD_BYTES - len(head)]
        overlap = (overlap + chunk[-_OVERLAP_BYTES:])[-_OVERLAP_BYTES:]
        yield chunk or None


def _is_at(path: str, descriptor: int) -> bool:
    try:
        return os.stat(path).st_ino == os.fstat(descriptor).st_ino
    except FileNotFoundError:
        return False
