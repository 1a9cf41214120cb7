"""Files as a source, from where an earlier run left them."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from streamreg.core.errors import StreamregError
from streamreg.sources.base import Piece, Reading, Request, Source
from streamreg.sources.files.file import File
from streamreg.sources.files.listing import Listing
from streamreg.sources.files.marks import FileMark
from streamreg.sources.files.planning import is_finished, plan_file
from streamreg.sources.files.renames import continues, follow_renames
from streamreg.sources.inbox import Inbox
from streamreg.sources.position import Position


class Files(Source):
    def __init__(self, urls: list[str], reading: Reading) -> None:
        self.reading = reading
        self.listings = [Listing(url) for url in urls]
        self.name = self.listings[0].name
        files = []
        for listing in self.listings:
            found = listing.files()
            if not found and not reading.follow:
                raise _nothing_in(listing)
            files += found
        self.files = _number_repeats(_with_common_root(files))
        all_empty = all(file.local and not file.size for file in files)  # a remote store may not tell sizes
        if all_empty and not reading.follow:
            raise StreamregError(f"{files[0].name} is empty; it needs a header and rows")

    def holds(self, path: str) -> bool:
        if os.path.exists(path) and any(file.local and os.path.samefile(file.path, path) for file in self.files):
            return True
        return any(listing.would_hold(path) for listing in self.listings)

    def may_hold_records(self) -> bool:
        return (self.reading.format or self.files[0].format()) in ("jsonl", None)

    def check_marks(self, request: Request, position: Position) -> tuple[set[str], dict[str, str]]:
        marks = dict(position.marks)
        moves = follow_renames(self.files, marks, request, self.reading)
        intact = {key for key, mark in moves.items() if mark is None}  # they go on under other names
        rewritten = {}
        for file in self.files:
            if (mark := marks.get(file.key)) is None:
                continue
            if is_finished(file, mark) or continues(file, mark, request, self.reading):
                intact.add(file.key)
            else:
                rewritten[file.key] = file.name
        return intact, rewritten

    def can_mend(self, request: Request, position: Position) -> bool:
        marks = position.marks
        if set(marks) != {file.key for file in self.files}:
            return False
        has_grown = any(_last_line_has_grown(file, marks[file.key]) for file in self.files)
        return has_grown and not self.check_marks(request, position)[1]

    def sample(self, request: Request, rows: int) -> Iterator[Piece | None]:
        for file in self.files:
            yield from plan_file(file, request, replace(self.reading, chunk_rows=rows), None)

    def pieces(self, request: Request, position: Position) -> Iterator[Piece | None]:
        # Planning reads, decompresses and splits, so it gets a thread of its own.
        planned = Inbox(self._plan(request, dict(position.marks)), capacity=1)
        for pieces in planned.batches(1):
            yield pieces.pop() if pieces else None

    def _plan(self, request: Request, marks: dict[str, FileMark]) -> Iterator[Piece]:
        return self._plan_files(self.files, request, marks)

    def _plan_files(self, files: list[File], request: Request, marks: dict[str, FileMark]) -> Iterator[Piece]:
        if moves := follow_renames(files, marks, request, self.reading):
            yield Piece(marks=moves)
        if passed_over := [name for listing in self.listings for name in listing.passed_over]:
            yield Piece(notes=[f"{len(passed_over):,} other file(s) were passed over, such as {passed_over[0]}"])
        total_bytes = sum(file.size for file in files) or 1
        bytes_before = 0
        for file in files:
            mark = marks.get(file.key)
            if not is_finished(file, mark):
                for piece in filter(None, plan_file(file, request, self.reading, mark)):
                    share_of_file = 1.0 if piece.progress is None else piece.progress
                    piece.progress = (bytes_before + share_of_file * file.size) / total_bytes
                    yield piece
            bytes_before += file.size


def _last_line_has_grown(file: File, mark: FileMark) -> bool:
    if not mark.get("unended") or file.codec or file.size <= mark["size"]:
        return False
    with file.open() as stream:
        stream.seek(mark["size"])
        return stream.read(1) not in b"\r\n"


def _nothing_in(listing: Listing) -> StreamregError:
    if listing.is_glob or listing.system.isdir(listing.path):
        return StreamregError(f"there are no Parquet, CSV or JSON Lines files in {listing.name}")
    return StreamregError(f"{listing.name} does not exist; check the path")


def _with_common_root(files: list[File]) -> list[File]:
    """Files that were named one by one, as by the shell's glob, have the hive columns of their common folder."""
    if len(files) <= 1 or any(file.root != file.path for file in files):
        return files
    root = os.path.dirname(os.path.commonprefix([file.path for file in files]))
    return [replace(file, root=root) for file in files]


def _number_repeats(files: list[File]) -> list[File]:
    """A file that is given twice is read twice, so each time needs a mark of its own."""
    seen: Counter[str] = Counter()
    numbered = []
    for file in files:
        seen[file.key] += 1
        occurrence = seen[file.key]
        numbered.append(file if occurrence == 1 else replace(file, occurrence=occurrence))
    return numbered
