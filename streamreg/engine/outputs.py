"""Prediction files and logs. Neither is left half written, and a resumed run leaves no gap or repeat."""

import mmap
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NotRequired, TypedDict

import pyarrow as pa

from streamreg.core import atomic
from streamreg.core.errors import StreamregError
from streamreg.sources.base import Source

PathLike = str | os.PathLike[str]


class Mark(TypedDict):
    """How much of an output a checkpoint covers."""

    path: str
    bytes: int
    rows: NotRequired[int]  # of a Parquet table
    header: NotRequired[int]  # the bytes of a CSV table's first line, if it may be rewritten with other columns,
    lines: NotRequired[int]  # and how many it has in all
    served: NotRequired[bool]  # whether its rows will not come again, so that what follows must stay


def is_stream(path: PathLike) -> bool:
    """Whether this is standard output, a pipe or a device."""
    if str(path) == "-":
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def check(
    paths: Mapping[str, PathLike | None], source: Source | None, replace: bool, inputs: Sequence[PathLike | None] = ()
) -> None:
    """Refuse, before any work, outputs that would destroy something. `paths` are named by their flags."""
    taken = {os.path.realpath(path): "an input" for path in inputs if path}
    for flag, path in paths.items():
        if path is None or is_stream(path):
            continue
        real = os.path.realpath(path)
        if real in taken:
            raise StreamregError(f"{flag} {path} is also {taken[real]}; choose another path")
        if source is not None and source.holds(real):
            raise StreamregError(f"{flag} {path} is also an input, or would be read as one; choose another path")
        if "://" in str(path) or os.path.isdir(real) or not os.path.isdir(os.path.dirname(real)):
            raise StreamregError(f"{flag} {path} must be a local file in a folder that exists")
        if os.path.exists(real) and os.path.getsize(real) and not replace:
            raise StreamregError(f"{flag} {path} exists; pass --overwrite to replace it")
        taken[real] = flag


class Output:
    """An append-only file. Unless `direct`, it grows under a hidden name and gets its own when it is whole.

    `mark` is what `sync` gave at the checkpoint that a run resumes from.
    """

    def __init__(self, path: PathLike, direct: bool, mark: Mark | None = None) -> None:
        self.path = path
        self.stream = is_stream(path)
        self.working_path = Path(path) if direct or self.stream else atomic.beside(path, "partial")
        self.mark: Mark | None = None
        if mark and not self.stream and mark["path"] == os.path.realpath(path):
            self.mark = mark
        self.file: BinaryIO
        with atomic.writing(path):
            self.file = sys.stdout.buffer if str(path) == "-" else self._open()
        self.fresh = self.stream or self._size() == 0

    @property
    def is_hidden(self) -> bool:
        return self.working_path != Path(self.path)

    def _open(self) -> BinaryIO:
        if self.mark is not None:
            for earlier in atomic.beside(self.path, "partial"), Path(self.path):
                if earlier.exists():  # if both were taken away, a new one starts
                    return self._reopen(earlier, self.mark)
        file = open(self.working_path, "ab")  # noqa: SIM115 - appending, it survives being truncated by a log rotator
        if not self.stream:
            file.truncate(0)
        return file

    def _reopen(self, earlier: Path, mark: Mark) -> BinaryIO:
        """Cut the earlier run's file back to the checkpoint."""
        size = earlier.stat().st_size
        if 0 < size < mark["bytes"] and self.is_hidden:
            raise self._too_short()
        is_served = mark.get("served") and earlier == self.working_path and not self.is_hidden
        os.truncate(earlier, _end_of_whole_lines(earlier) if is_served else min(mark["bytes"], size))
        os.replace(earlier, self.working_path)
        return open(self.working_path, "ab")

    def _size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def _too_short(self) -> StreamregError:
        return StreamregError(f"{self.path} has less than the checkpoint says was written; move it away to start anew")

    def write(self, data: bytes | pa.Buffer) -> None:
        with atomic.writing(self.path):
            self.file.write(data)
            self.file.flush()

    def sync(self) -> Mark | None:
        if self.stream:
            return None
        with atomic.writing(self.path):
            os.fsync(self.file.fileno())
        return Mark(path=os.path.realpath(self.path), bytes=self._size())

    def finish(self) -> None:
        self.close()
        if self.is_hidden:
            with atomic.writing(self.path):
                atomic.publish(self.working_path, self.path)

    def close(self) -> None:
        if str(self.path) != "-":
            with suppress(OSError):
                self.file.close()

    def abandon(self, resumable: bool) -> None:
        self.close()
        if not self.is_hidden:
            return
        if not resumable:
            self.working_path.unlink(missing_ok=True)
        elif self.mark is not None and not os.path.exists(self.path):
            self.finish()  # it had its name before this run took it up again


def _end_of_whole_lines(path: Path) -> int:
    if not path.stat().st_size:
        return 0
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(b"\n") + 1
