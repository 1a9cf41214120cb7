"""Noticing that a file was replaced or cut while a run read it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, Self

import xxhash

from streamreg.sources.files.file import Damaged, File, Version
from streamreg.sources.files.remote import reporting_failure
from streamreg.sources.lines import ByteRange

_END_BYTES = 1 << 16  # at each end of a text, which stay as they are if it only grows
_APPEND_SECONDS = 0.1  # an append changes a file's time a moment before its size


class Changed(Damaged):
    """Raised with the name of a file whose rows would be of two versions."""

    def __str__(self) -> str:
        return f"{self.args[0]} was replaced or changed while it was read; run again when nothing writes it"


class Guard:
    """Checks that an open file is still the one that was listed, and that the run's earlier passes read."""

    def __init__(self, file: File, stream: BinaryIO, may_grow: bool) -> None:
        self.file = file
        self.stream = stream
        self.may_grow = may_grow

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Checks after a read, and also after one that failed, since the change is then the cause."""
        try:
            yield
        except Exception:
            self.check()
            raise
        self.check()

    def check(self) -> None:
        file = self.file
        if file.download:
            return
        current = self._current_version()
        known, known_ends = file.seen or (file.listed_version, "")
        if not (file.seen or file.local):  # a store may word the time otherwise in a listing
            known = known._replace(changed=current.changed)
        if known.inode is not None and current.inode != known.inode:
            raise Changed(file.name)
        is_same = current.size == known.size and current.changed == known.changed
        if not is_same:
            if self.may_grow and current.size == known.size:
                time.sleep(_APPEND_SECONDS)
                current = self._current_version()
            is_longer = self.may_grow and current.size > known.size
            if not is_longer:
                raise Changed(file.name)
            if known_ends and self._digest_of_ends(known.size) != known_ends:
                raise Changed(file.name)
        if not (file.seen and is_same):
            file.seen = (current, self._digest_of_ends(current.size) if self.may_grow else "")

    def _current_version(self) -> Version:
        """Of what is open, where that can be asked: a local file is read whole though another takes its name."""
        file = self.file
        if file.local:
            status = os.fstat(self.stream.fileno())
            return Version(status.st_size, str(status.st_mtime), status.st_ino)
        with reporting_failure(file.name):
            file.system.invalidate_cache()
            return Version.of(file.system.info(file.path))

    def _digest_of_ends(self, size: int) -> str:
        length = min(size, _END_BYTES)
        digest = xxhash.xxh3_64()
        for start in sorted({0, size - length}) if length else []:
            digest.update(self._read_at(start, length))
        return digest.hexdigest()

    def _read_at(self, start: int, length: int) -> bytes:
        file = self.file
        if file.local:
            return os.pread(self.stream.fileno(), length, start)
        with reporting_failure(file.name):
            return file.system.cat_file(file.path, start, start + length)


class CheckedRange(ByteRange):
    """Bytes that a worker reads for itself, which must be those that the planner saw."""

    name: str
    digest: int

    @classmethod
    def of(cls, byte_range: ByteRange, data: bytes | memoryview, name: str) -> Self:
        checked = cls(*byte_range)
        checked.name = name
        checked.digest = xxhash.xxh3_64_intdigest(data)
        return checked

    def read(self) -> bytes:
        with reporting_failure(self.name):
            data = super().read()
        if xxhash.xxh3_64_intdigest(data) != self.digest:
            raise Changed(self.name)
        return data
