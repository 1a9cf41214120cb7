"""Files as a source, from where an earlier run left them."""

import lzma
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamreg.core.errors import StreamregError, first_line
from streamreg.sources.base import Piece, Reading, Request, Source
from streamreg.sources.inbox import Inbox
from streamreg.sources.listing import Damaged, File, Listing
from streamreg.sources.position import Position, Rewritten
from streamreg.sources.text import CHUNK_BYTES, Text


class Files(Source):
    def __init__(self, urls: list[str], reading: Reading) -> None:
        self.reading, self.listings = reading, [Listing(url) for url in urls]
        self.name = self.listings[0].name
        self.files: list[File] = []
        for listing in self.listings:
            found = listing.files()
            if not found and not reading.follow:
                if listing.is_glob or listing.system.isdir(listing.path):
                    raise StreamregError(f"there are no Parquet, CSV or JSON Lines files in {listing.name}")
                raise StreamregError(f"{listing.name} does not exist; check the path")
            self.files += found
        if len(self.files) > 1 and all(file.root == file.path for file in self.files):  # the shell's glob
            root = os.path.dirname(os.path.commonprefix([file.path for file in self.files]))
            self.files = [replace(file, root=root) for file in self.files]
        given = Counter[str]()
        for k, file in enumerate(self.files):
            self.files[k] = replace(file, again=f"#{given[file.key] + 1}") if given[file.key] else file
            given[file.key] += 1
        if self.files and not reading.follow and not any(file.size or not file.local for file in self.files):
            raise StreamregError(f"{self.files[0].name} is empty; it needs a header and rows")

    def holds(self, path: str) -> bool:
        same = os.path.exists(path) and any(f.local and os.path.samefile(f.path, path) for f in self.files)
        return same or any(listing.would_hold(path) for listing in self.listings)

    def may_hold_records(self) -> bool:
        return (self.reading.format or self.files[0].format()) in ("jsonl", None)

    def sample(self, request: Request, rows: int) -> Iterator[Piece | None]:
        for file in self.files:
            yield from self.read(file, request, replace(self.reading, chunk_rows=rows), None, False)

    def pieces(self, request: Request, position: Position) -> Iterator[Piece | None]:
        # Planning reads, unpacks and splits, so it gets a thread of its own.
        for batch in Inbox(self._plan(request, dict(position.marks)), 1).batches(1):
            yield batch.pop() if batch else None

    def _plan(self, request: Request, marks: dict[str, Any]) -> Iterator[Piece | None]:
        if moves := self.moved(self.files, marks, request):
            yield Piece(marks=moves)
        if passed := [name for listing in self.listings for name in listing.passed]:
            yield Piece(notes=[f"{len(passed):,} other file(s) were passed over, such as {passed[0]}"])
        total, done = sum(file.size for file in self.files) or 1, 0
        for file in self.files:
            if not finished(file, mark := marks.get(file.key)):
                for piece in self.read(file, request, self.reading, mark, False):
                    if piece is not None:
                        share = 1.0 if piece.progress is None else piece.progress
                        piece.progress = (done + share * file.size) / total
                        yield piece
            done += file.size

    def moved(self, files: list[File], marks: dict[str, Any], request: Request) -> dict[str, Any]:
        """Carry marks over to files that were renamed or moved, so that their rows are not learned twice."""
        moves: dict[str, Any] = {}
        strangers = [file for file in files if marks.get(file.key, {}).get("inode", -1) != file.inode]
        if not (strangers and marks):
            return moves
        now, lost = {file.key: file.inode for file in files}, dict[Any, str]()
        for key, mark in marks.items():
            if "inode" in mark and (now[key] != mark["inode"] if key in now else not os.path.exists(key)):
                lost[mark["inode"]] = lost[os.path.basename(key)] = key
        for file in strangers:
            name = os.path.basename(file.key)
            for clue in file.inode or -1, name, os.path.splitext(name)[0] if file.codec else name:  # or packed
                key = lost.get(clue, file.key)
                if key != file.key and moves.get(file.key) is None and self.continues(file, marks[key], request):
                    moves = {key: None} | moves | {file.key: marks[key] | {"inode": file.inode}}
        position = Position(marks)
        position.advance(moves)
        return moves

    def continues(self, file: File, mark: dict[str, Any], request: Request) -> bool:
        try:
            next(self.read(file, request, self.reading, mark, False))
        except (Rewritten, Damaged):
            return False
        return True

    def read(
        self, file: File, request: Request, reading: Reading, mark: dict[str, Any] | None, growing: bool
    ) -> Iterator[Piece | None]:
        """One file's pieces after `mark`, each marked."""
        shared, key = {"name": file.name, **file.partition()}, file.key
        identity = {"inode": file.inode, "size": file.size}
        try:
            kind = reading.format or file.format()
            if kind == "parquet":
                from streamreg.sources import parquet

                planned: Iterator[Any] = parquet.plan(file, request, reading, mark, **shared)
            else:
                planned = self._text(file, request, replace(reading, format=kind), mark, growing, shared)
            for item in planned:
                if item is None:
                    yield None
                    continue
                piece, after = item
                piece.marks = {key: after | identity | {"finished": after.get("finished") and file.changed}}
                yield piece
        except (PermissionError, FileNotFoundError) as error:
            raise StreamregError(f"cannot read {file.name}: {first_line(error)}") from None
        except (
            OSError,
            EOFError,
            pa.ArrowException,
            zlib.error,
            lzma.LZMAError,
            zipfile.BadZipFile,
        ) as error:
            raise Damaged(f"{file.name} is cut off or damaged ({first_line(error)}); copy or write it again") from None

    def _text(
        self, file: File, request: Request, reading: Reading, mark: Any, growing: bool, shared: dict[str, Any]
    ) -> Iterator[Any]:
        growing = growing and not file.codec
        with file.open() as raw:
            stream = file.unpacked(raw)
            chunks = self.growth(file, raw) if growing else iter(lambda: stream.read(CHUNK_BYTES), b"")
            origin = None if file.codec or growing else (file.system, file.path)
            for item in Text(chunks, reading, growing, origin, **shared).pieces(request, mark):
                if item is not None and not raw.closed:
                    item[0].progress = min(raw.tell() / max(file.size, 1), 1.0)
                    item[0].lag = max(os.fstat(raw.fileno()).st_size - item[1]["offset"], 0) if growing else None
                yield item

    def growth(self, file: File, raw: Any) -> Iterator[bytes | None]:
        raise NotImplementedError


def finished(file: File, mark: dict[str, Any] | None) -> bool:
    return mark is not None and bool(file.changed) and (mark.get("finished"), mark["size"]) == (file.changed, file.size)
