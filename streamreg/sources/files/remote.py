"""Reading from a server, whose client may fail with an error of any class, and may quote a secret in it."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from fsspec import AbstractFileSystem

from streamreg.core.errors import StreamregError, first_line


def _protocols(system: AbstractFileSystem) -> set[str]:
    return {system.protocol} if isinstance(system.protocol, str) else set(system.protocol)


def is_http(system: AbstractFileSystem) -> bool:
    return bool(_protocols(system) & {"http", "https"})


def can_append(system: AbstractFileSystem) -> bool:
    """These stores replace an object whole."""
    return not _protocols(system) & {"s3", "gs"}


def unreachable(name: str, error: BaseException) -> StreamregError:
    if isinstance(error, FileNotFoundError) and error.__cause__:  # fsspec reports every HTTP failure so
        error = error.__cause__
    if status := getattr(error, "status", None):
        cause = f"the server answered {status} {getattr(error, 'message', '')}".strip()
    elif isinstance(error, FileNotFoundError):
        cause = "it was not found"
    else:
        cause = first_line(error)
    return StreamregError(f"cannot read {name}: {cause}; check the address, the credentials and the connection")


@contextmanager
def reporting_failure(name: str) -> Iterator[None]:
    try:
        yield
    except StreamregError:
        raise
    except Exception as error:
        raise unreachable(name, error) from None


def serves_ranges(system: AbstractFileSystem, path: str) -> bool:
    with system.open(path, cache_type="none") as stream:
        try:
            stream.seek(1)
            return bool(stream.read(1))
        except ValueError:  # fsspec's word for a server that sends the whole file, or does not tell its size
            return False


class RemoteStream(io.RawIOBase):
    """A remote file whose failures are not taken for damage to its contents."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream = stream
        self._name = name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()

    def read(self, size: int = -1) -> bytes:
        with reporting_failure(self._name):
            return self._stream.read(size)

    def close(self) -> None:
        self._stream.close()
        super().close()


class Download:
    """A copy on disk of a file that its server gives only whole. It has no name, so nothing is left after a kill."""

    def __init__(self, system: AbstractFileSystem, path: str) -> None:
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        system.get_file(path, self._copy)
        self._copy.flush()
        self.size = self._copy.tell()

    def __del__(self) -> None:
        self._copy.close()

    def read_at(self, offset: int, size: int) -> bytes:
        return os.pread(self._copy.fileno(), size, offset)

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_Cursor(self))


class _Cursor(io.RawIOBase):
    """One reader's place in a download that several threads read."""

    def __init__(self, download: Download) -> None:
        self._download = download
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._offset, os.SEEK_END: self._download.size}
        self._offset = origins[whence] + offset
        return self._offset

    def readinto(self, target: Any) -> int:
        data = self._download.read_at(self._offset, len(target))
        target[: len(data)] = data
        self._offset += len(data)
        return len(data)
