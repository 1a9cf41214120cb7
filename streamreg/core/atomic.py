"""Writing files so that a kill, a full disk or a second run leaves none half written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from streamreg.core.errors import StreamregError, first_line

PathLike = str | os.PathLike[str]


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreamregError(f"cannot write {path}: {first_line(error)}; check the folder and the free space") from None


def beside(path: PathLike, suffix: str) -> Path:
    """A hidden companion of a file, which no listing of a source takes for data."""
    real = Path(os.path.realpath(path))
    return real.with_name(f".{real.name}.{suffix}")


def publish(partial: Path, path: PathLike) -> None:
    """Give a finished file its name, in one step that survives a power cut."""
    with open(partial, "rb+") as file:
        os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        os.chmod(partial, os.stat(path).st_mode)
    os.replace(partial, os.path.realpath(path))
    with suppress(OSError):  # Windows cannot open a folder
        folder = os.open(partial.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)


@contextmanager
def atomic(path: PathLike, suffix: str = "partial") -> Iterator[BinaryIO]:
    partial = beside(path, suffix)
    try:
        with writing(path):
            with open(partial, "wb") as file:
                yield file
            publish(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def lock(path: PathLike) -> Iterator[None]:
    """The system drops the lock when a process dies, so none is ever stale."""
    import filelock

    held = filelock.FileLock(beside(path, "lock"), blocking=False)
    with writing(path):
        os.stat(os.path.dirname(held.lock_file))  # filelock would make a misspelt folder
        try:
            held.acquire()
        except filelock.Timeout:
            raise StreamregError(f"another run is writing {path}; wait for it, or choose another --out") from None
    try:
        yield
    finally:
        with suppress(OSError):  # whoever waits on this file finds it unlinked, and makes a new one
            os.unlink(held.lock_file)
        held.release()
