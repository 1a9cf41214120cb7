"""Keeping each mark with its rows while logs are renamed, copied, truncated and compressed.

Names and inodes only say where to look. A file takes over a mark if it starts with the bytes that the mark has seen.
"""

import lzma
import os
import zipfile
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pyarrow as pa
import xxhash

from streamreg.core.errors import StreamregError
from streamreg.sources.base import Piece, Reading, Request
from streamreg.sources.feeds import rotated_names
from streamreg.sources.files.file import FORMAT_OF_SUFFIX, File, format_suffix, local_key
from streamreg.sources.files.listing import Listing
from streamreg.sources.files.planning import is_finished, plan_file
from streamreg.sources.position import Position

Mark = Any  # a FileMark, with its file's `opening`, and whether that lies `beside` the listed files
HEAD_BYTES = 1 << 14
_DISPLACED = "#displaced"  # ends the key of a mark whose rows have not been found again
_PASSED = "rotated:"  # starts the key of the rotated files that were there before a path was followed
_UNREADABLE = (OSError, EOFError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile, StreamregError)


def opening_of(head: bytes) -> str | None:
    """A hash of the first two lines, which stays as a file grows."""
    lines = head.split(b"\n", 2)
    return xxhash.xxh3_64_hexdigest(b"\n".join(lines[:2])) if len(lines) > 2 else None


def is_parquet(file: File) -> bool:
    return FORMAT_OF_SUFFIX.get(format_suffix(file.path)) == "parquet"


def _log_of(key: str) -> str:
    return rotated_names.parse(key.removesuffix(_DISPLACED)).log


class Rotation:
    """Says which files to read, and changes `marks` to match them."""

    def __init__(self, listings: list[Listing], marks: dict[str, Mark], request: Request, reading: Reading) -> None:
        self.listings = listings
        self.marks = marks
        self.request = request
        self.reading = reading
        self.refuted: set[str] = set()  # keys whose files a reader found not to match their marks
        self.drained: set[str] = set()  # keys whose files were read to their end after they had left
        self._listed: dict[str, File] = {}
        self._beside: dict[str, File] = {}  # files that no listing names, and that may hold a log's rows
        self._families: defaultdict[str, list[File]] = defaultdict(list)  # both kinds, by log
        self._copies: set[str] = set()
        self._listable: dict[str, bool] = {}
        self._heads: dict[str, tuple[tuple, bytes]] = {}  # by key, with the version that was read
        self._mismatches: dict[str, tuple[tuple, set[str]]] = {}  # by key, a version and the digests that it lacks

    def mark_for(self, file: File) -> Mark:
        """A truncated log goes on without its header, so its files share one."""
        mark = self.marks.get(file.key)
        header = self.marks.get(_log_of(file.key), {}).get("header")
        if header and not (mark and mark.get("header")):
            return (mark or {"offset": 0}) | {"header": header}
        return mark

    def header_left_by(self, key: str, mark: Mark) -> dict[str, Mark]:
        """A log that has not been begun goes on under the last header of the file before it. Gives its new mark."""
        log = _log_of(key)
        if log == key or log not in self.marks or self._is_begun(log) or not mark.get("header"):
            return {}
        return {log: {"offset": 0, "header": mark["header"]}}

    def _is_begun(self, key: str) -> bool:
        return "inode" in self.marks.get(key, {})

    # Looking

    def look(self, files: list[File], open_keys: Collection[str]) -> list[str]:
        """Take a new listing. Returns the keys whose marks no longer belong to the file of that name."""
        self._listed = {file.key: file for file in files}
        self._beside = self._files_beside()
        present = self._beside | self._listed
        self._families = defaultdict(list)
        for key, file in present.items():
            self._families[_log_of(key)].append(file)
        for cache in self._heads, self._mismatches:
            for key in cache.keys() - present.keys():
                del cache[key]
        new = [file for key, file in present.items() if file.size and not self._is_begun(key)]
        # Copies are found before marks are checked: a log that is truncated in between is then seen to be.
        self._copies = {file.key for file in new if self._is_copy(file, present)}
        unexplained = [file.key for file in new if file.key not in self._copies and file.key not in open_keys]
        rotating = {_log_of(key) for key in unexplained if key in self._listed}
        return [key for key in self.marks if self._is_begun(key) and self._is_stale(key, present.get(key), rotating)]

    def _files_beside(self) -> dict[str, File]:
        own = [listing for listing in self.listings if not listing.is_glob and not os.path.isdir(listing.path)]
        logs = {*self._listed, *(local_key(listing.path) for listing in own)}
        logs |= {key for key in self.marks if key not in logs and self._would_list(key)}
        moved = {
            self.marks[key]["inode"]
            for key in self.marks
            if self._is_begun(key) and (key in logs or self.marks[key].get("beside")) and self._has_left(key)
        }
        truncated = tuple(os.path.splitext(key)[0] for key in self.refuted)  # a copy may have any like name
        found = {}
        for folder in {os.path.dirname(key) for key in logs}:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.path in self._listed:
                        continue
                    is_known = self._is_begun(entry.path) and self.marks[entry.path].get("beside")
                    may_hold_rows = entry.inode() in moved or entry.path.startswith(truncated)
                    if (is_known or may_hold_rows or _log_of(entry.path) in logs) and entry.is_file():
                        with suppress(FileNotFoundError):
                            found[entry.path] = self._listing_of(entry.path).file(entry.path, {})
        return found

    def _would_list(self, key: str) -> bool:
        if key not in self._listable:  # the marks of deleted files pile up, and each look goes over them
            is_file = os.path.isabs(key) and not key.endswith(_DISPLACED)
            self._listable[key] = is_file and any(listing.would_hold(key) for listing in self.listings)
        return self._listable[key]

    def _listing_of(self, key: str) -> Listing:
        log = _log_of(key)
        return next((listing for listing in self.listings if listing.would_hold(log)), self.listings[0])

    def _has_left(self, key: str) -> bool:
        file = self._listed.get(key)
        return file is None or file.inode != self.marks[key]["inode"]

    def _is_copy(self, file: File, present: dict[str, File]) -> bool:
        """Whether it repeats the start of another file of its log, such as the one that it is compressed from."""
        log = _log_of(file.key)
        if log == file.key or is_parquet(file):
            return False
        sources = {log, os.path.splitext(file.key)[0]}
        if log in present or log in self.marks:
            family = [other for other in self._families[log] if other.key != file.key]
            sources |= {other.key for other in family if self._is_begun(other.key) or (file.codec and not other.codec)}
        return any(self._head(present[key]).startswith(self._head(file)) for key in sources & present.keys())

    def _head(self, file: File) -> bytes:
        version = file.inode, file.size, file.changed
        if file.key not in self._heads or self._heads[file.key][0] != version:
            head = b""
            with suppress(*_UNREADABLE), file.open() as stream:
                head = file.decompressed(stream).read(HEAD_BYTES)
            self._heads[file.key] = version, head
        return self._heads[file.key][1]

    def _is_stale(self, key: str, file: File | None, rotating: set[str]) -> bool:
        mark = self.marks[key]
        if file is None:
            return not os.path.exists(key)
        if key in self.refuted or file.inode != mark["inode"]:
            return True
        if is_finished(file, mark) or _log_of(key) not in rotating:
            return False
        return not self._continues(file, self.mark_for(file))

    def _continues(self, file: File, mark: Mark) -> bool:
        version = file.inode, file.size, file.changed
        if file.key not in self._mismatches or self._mismatches[file.key][0] != version:
            self._mismatches[file.key] = version, set()
        _, mismatches = self._mismatches[file.key]
        if mark["digest"] in mismatches:
            return False
        try:
            next(plan_file(file, self.request, self.reading, mark))
        except StreamregError:
            mismatches.add(mark["digest"])
            return False
        return True

    # Moving marks

    def move(self, stale: list[str]) -> Piece:
        """Give the stale marks to the files that hold their rows. The piece tells what has changed."""
        present = self._beside | self._listed
        free = {key: file for key, file in present.items() if file.size and (key in stale or not self._is_begun(key))}
        piece = Piece()
        taken: dict[str, Mark] = {}
        for key in stale:
            mark = self.mark_for(present[key]) if key in present else self.marks[key]
            heir = self._find_heir(key, mark, free.values())
            if heir is not None:
                heir_key, taken[heir_key] = heir
                taken[heir_key]["beside"] = heir_key in self._beside
                del free[heir_key]
            elif key in present:
                piece.marks[key + _DISPLACED] = mark
                if key in self._listed and _log_of(key) == key and key not in self.drained:
                    name = present[key].name
                    piece.notes.append(f"{name} was replaced and no copy was found, so its last rows may be lost")
            else:
                continue  # it may yet turn up
            keeps_header = mark.get("header") and _log_of(key) == key
            piece.marks[key] = {"offset": 0, "header": mark["header"]} if keeps_header else None
        piece.marks |= taken
        self.refuted.clear()
        self.drained.difference_update(piece.marks)
        Position(self.marks).advance(piece.marks)
        piece.marks |= self._pass_over_old_files()
        if stale:  # files whose marks were taken from them may be copies too
            new = [file for key, file in present.items() if file.size and not self._is_begun(key)]
            self._copies |= {file.key for file in new if self._is_copy(file, present)}
        return piece

    def _find_heir(self, key: str, mark: Mark, free: Collection[File]) -> tuple[str, Mark] | None:
        def is_candidate(file: File) -> bool:
            if mark.get("opening") and mark["opening"] != opening_of(self._head(file)):
                return False
            has_like_name = os.path.basename(_log_of(file.key)) == os.path.basename(_log_of(key))
            is_beside = file.key in self._beside
            return has_like_name or is_beside or file.inode == mark["inode"] or file.key.startswith(stem)

        stem = os.path.splitext(_log_of(key))[0] + "."
        candidates = sorted(
            filter(is_candidate, free), key=lambda file: (file.inode != mark["inode"], bool(file.codec))
        )
        for file in candidates:
            if self._continues(file, mark):
                return file.key, mark | {"inode": file.inode}
        for file in candidates:
            is_rotated = _log_of(file.key) == _log_of(key) != file.key
            if is_rotated and mark.get("opening") and (end := self._end_if_shorter(file, mark)):
                return file.key, end
        return None

    def _end_if_shorter(self, file: File, mark: Mark) -> Mark:
        """Rows that were written between a copy and the truncation have been read, though the copy lacks them."""
        end = None
        with suppress(StreamregError):
            for piece in plan_file(file, self.request, self.reading, {"offset": 0, "header": mark.get("header")}):
                end = piece.marks[file.key] if piece else end
        if end and end["finished"] and end["offset"] < mark["offset"]:
            return end | {"opening": mark["opening"], "header": mark.get("header")}
        return None

    def _pass_over_old_files(self) -> dict[str, Mark]:
        """Files that were rotated before a path was first followed are no part of its feed."""
        changes = {}
        for listing in self.listings:
            key = _PASSED + local_key(listing.path)
            if key in self.marks:
                continue
            beside = [file for file in self._beside.values() if self._listing_of(file.key) is listing]
            # A position that does not list them still shows which were rotated after the file that it had reached.
            reached = min((float(file.changed) for file in beside if self._is_begun(file.key)), default=float("inf"))
            old = [file for file in beside if not self._is_begun(file.key) and float(file.changed) <= reached]
            changes[key] = {"heads": sorted(xxhash.xxh3_64_hexdigest(self._head(file)) for file in old)}
        self.marks.update(changes)
        return changes

    # Choosing

    def files(self) -> list[File]:
        """The files to read, with a log's rotated files before it, oldest first."""
        chosen = [file for key, file in self._listed.items() if key not in self._copies]
        chosen += [file for key, file in self._beside.items() if self._is_begun(key) or self._was_missed(file)]
        families: defaultdict[str, list[File]] = defaultdict(list)
        for file in chosen:
            log = _log_of(file.key)
            has_log = log in self._listed or log in self.marks
            families[log if has_log else file.key].append(file)
        ordered = [file for family in families.values() for file in sorted(family, key=self._turn)]
        return sorted(ordered, key=lambda file: file.key not in self._beside)

    def _turn(self, file: File) -> tuple:
        is_log = _log_of(file.key) == file.key
        return is_log, not self._is_begun(file.key), rotated_names.parse(file.key).age

    def _was_missed(self, file: File) -> bool:
        """Whether it was written and rotated while nothing read its log."""
        log = _log_of(file.key)
        is_rotated = rotated_names.parse(file.key).is_stamped and (log in self._listed or log in self.marks)
        if not is_rotated or self._is_begun(log) or file.key in self._copies:
            return False
        passed = self.marks[_PASSED + local_key(self._listing_of(file.key).path)]["heads"]
        head = self._head(file)
        return bool(head) and xxhash.xxh3_64_hexdigest(head) not in passed
