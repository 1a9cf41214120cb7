"""The model file: a zip of `model.json` and NumPy arrays. Reading it runs no code."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from streamreg import __version__
from streamreg.core import limits
from streamreg.core.errors import StreamregError, first_line
from streamreg.core.state import pack, unpack

FORMAT = 1


@contextmanager
def writing(path: Any) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreamregError(f"cannot write {path}: {first_line(error)}; check the folder and the free space") from None


def beside(path: Any, suffix: str) -> Path:
    """A hidden companion of a file, which no listing of a source takes for data."""
    real = Path(os.path.realpath(path))
    return real.with_name(f".{real.name}.{suffix}")


def publish(partial: Path, path: Any) -> None:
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
def atomic(path: Any, suffix: str = "partial") -> Iterator[Any]:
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
def lock(path: Any) -> Iterator[None]:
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


def write(value: Any, path: Any) -> None:
    arrays: list[np.ndarray] = []
    document = {"streamreg_format": FORMAT, "written_by": __version__, "run": pack(value, arrays)}
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    if len(text) > limits.MODEL_JSON_BYTES or sum(array.nbytes for array in arrays) > limits.MODEL_BYTES - len(text):
        raise StreamregError(
            f"{path} would be past the limit on a model's size; use fewer wide columns, or a lower --hold"
        )
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model.json", text)
        for k, array in enumerate(arrays):
            with archive.open(f"arrays/{k}.npy", "w", force_zip64=array.nbytes > 1 << 30) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(path: Any) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
            if sum(sizes.values()) > limits.MODEL_BYTES or sizes["model.json"] > limits.MODEL_JSON_BYTES:
                raise StreamregError(f"{path} unpacks to more than the limit on a model's size; it is not a model")
            document = json.loads(archive.read("model.json"))
            if document["streamreg_format"] > FORMAT:
                raise StreamregError(f"{path} has the format of a later version of streamreg; upgrade to open it")
            return unpack(document["run"], [_array(archive, f"arrays/{k}.npy") for k in range(len(sizes) - 1)])
    except StreamregError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise StreamregError(f"cannot read {path}: {first_line(error)}; check the path") from None
    except Exception as error:  # damage can surface as any kind
        raise StreamregError(
            f"{path} is damaged, or is not a streamreg model ({first_line(error)}); restore it, or fit again"
        ) from None


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # reading to the end also checks the checksum
            raise ValueError("an array is longer than its header says")
    return array
