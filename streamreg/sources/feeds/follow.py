"""`--follow`: files that grow, rotate or are truncated, and folders that gain files."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from streamreg.core.errors import StreamregError
from streamreg.sources.base import OneShot, Piece, Reading, Request
from streamreg.sources.files.file import Damaged, File, local_key
from streamreg.sources.files.listing import Listing
from streamreg.sources.files.marks import FileMark
from streamreg.sources.files.planning import is_finished, plan_file
from streamreg.sources.files.renames import follow_copies, follow_renames
from streamreg.sources.files.source import Files
from streamreg.sources.files.text import CHUNK_BYTES
from streamreg.sources.inbox import QUIET
from streamreg.sources.position import Position, Rewritten

_OPEN_FILES = 64
_OVERLAP_BYTES = 256  # before the read position, which must stay as they were
_LISTING_PERIODS = 5  # a folder is listed once in this many times what a listing takes


class _Replaced(Exception):
    """The path is another file now, or the file was truncated."""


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
        self.marks: dict[str, FileMark] = dict(position.marks)
        self.resumed_marks = dict(self.marks)
        self.readers: dict[str, Iterator[Piece | None]] = {}  # of the open files
        self.closed: dict[str, _Version] = {}  # files not to open again until they change
        self.rotated: dict[str, str] = {}  # for a followed path, the path that its last contents have now
        self.next_listing = 0.0

    def poll(self) -> Iterator[Piece]:
        """What has come since the last time."""
        files = []
        now = time.monotonic()
        if now >= self.next_listing:
            files = self._list()
            self.next_listing = now + _LISTING_PERIODS * (time.monotonic() - now)
            yield from self._follow_moves(files)
        versions = {file.key: _Version(file.size, file.changed) for file in files}
        changed = {file.key: file for file in files if file.size and self.closed.get(file.key) != versions[file.key]}
        for key in dict.fromkeys([*self.readers, *changed]):
            if key not in self.readers:
                if is_finished(changed[key], self.marks.get(key)):
                    continue
                self.readers[key] = self._read(changed[key], self.marks.get(key))
            try:
                while (piece := next(self.readers[key])) is not None:
                    piece.progress = None
                    self.marks.update(piece.marks)
                    yield piece
            except _Replaced:  # where its contents went must be known before anything else is read
                del self.readers[key]
                self.next_listing = 0.0
                return
            except (StopIteration, Damaged):  # half a Parquet file is held back
                self._close(key, versions)
            if len(self.readers) > _OPEN_FILES:
                oldest = next(iter(self.readers))
                self._close(oldest, versions)

    def _close(self, key: str, versions: dict[str, _Version]) -> None:
        del self.readers[key]
        self.closed[key] = versions.get(key, _Version())

    def _list(self) -> list[File]:
        found = []
        for listing in self.listings:
            files = listing.files()
            self._note_rotation(listing, files)
            if listing.path in self.rotated:  # its last rows come before the new file's
                with suppress(FileNotFoundError):
                    found.append(listing.file(self.rotated[listing.path], {}))
            found += files
        return found

    def _note_rotation(self, listing: Listing, files: list[File]) -> None:
        inode = self.marks.get(local_key(listing.path), {}).get("inode")
        if inode and [file.inode for file in files] != [inode]:
            for entry in os.scandir(os.path.dirname(listing.path)):
                if entry.inode() == inode:
                    self.rotated[listing.path] = entry.path

    def _follow_moves(self, files: list[File]) -> Iterator[Piece]:
        moves = follow_renames(files, self.marks, self.request, self.reading)
        moves |= follow_copies(files, self.marks, self.request, self.reading)
        for key in moves:
            self.readers.pop(key, None)
        if moves:
            yield Piece(marks=moves)

    def _read(self, file: File, mark: FileMark | None) -> Iterator[Piece | None]:
        try:
            yield from plan_file(file, self.request, self.reading, mark, _tail)
        except Rewritten:  # rotated or truncated: all that it holds now is new
            if mark is self.resumed_marks.get(file.key):
                yield Piece(notes=[f"{file.name} was replaced while no run read it, so its last rows may be lost"])
            header = mark.get("header") if mark else None
            from_start = FileMark(offset=0, header=header) if header else None
            yield from plan_file(file, self.request, self.reading, from_start, _tail)


def _tail(file: File, stream: BinaryIO) -> Iterator[bytes | None]:
    """A file's chunks as it grows, with None while it does not."""
    descriptor = stream.fileno()
    offset = 0
    overlap = b""
    while True:
        # Asked before the read, so that what was written just before a rotation is not lost.
        renamed = not _is_at(file.path, descriptor)
        chunk = os.pread(descriptor, CHUNK_BYTES, offset)
        truncated = os.pread(descriptor, len(overlap), offset - len(overlap)) != overlap
        if truncated or (renamed and not chunk):
            raise _Replaced
        offset += len(chunk)
        overlap = (overlap + chunk[-_OVERLAP_BYTES:])[-_OVERLAP_BYTES:]
        yield chunk or None


def _is_at(path: str, descriptor: int) -> bool:
    try:
        return os.stat(path).st_ino == os.fstat(descriptor).st_ino
    except FileNotFoundError:
        return False
