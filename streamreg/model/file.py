"""The model file: a zip of `model.json` and NumPy arrays. Reading it runs no code."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamreg.core import limits
from streamreg.core.atomic import PathLike, atomic
from streamreg.core.errors import StreamregError, first_line
from streamreg.core.version import VERSION
from streamreg.model import format1
from streamreg.model.document import Document

FORMAT = 2
# Each turns a document of its format into one of the next.
_MIGRATIONS = {1: format1.migrate}


def write(path: PathLike, model: Document, checkpoint: Document) -> None:
    arrays: list[np.ndarray] = []

    def to_json(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays.append(value)  # a strided one is copied only as it is written
        return {"array": len(arrays) - 1}

    document = {"streamreg_format": FORMAT, "written_by": VERSION, "model": model, "checkpoint": checkpoint}
    text = json.dumps(document, allow_nan=False, separators=(",", ":"), default=to_json)
    if _is_past_limit(len(text), len(text) + sum(map(_stored_size, arrays))):
        raise StreamregError(
            f"{path} would be past the limit on a model's size; use fewer wide columns, or a lower --hold"
        )
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model.json", text)
        for k, array in enumerate(arrays):
            with archive.open(f"arrays/{k}.npy", "w", force_zip64=array.nbytes > 1 << 30) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array), allow_pickle=False)


def _stored_size(array: np.ndarray) -> int:
    """With its header, which the limit counts too."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    return header.tell() + array.nbytes


def _is_past_limit(json_bytes: int, all_bytes: int) -> bool:
    return json_bytes > limits.MODEL_JSON_BYTES or all_bytes > limits.MODEL_BYTES


@contextmanager
def reading(path: PathLike) -> Iterator[Document]:
    """The file's document, in today's format. Whatever goes wrong with it inside the block counts as damage."""
    try:
        yield _read(path)
    except _Refused:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise StreamregError(f"cannot read {path}: {first_line(error)}; check the path") from None
    except Exception as error:  # damage can surface as any kind
        raise StreamregError(
            f"{path} is damaged, or is not a streamreg model ({first_line(error)}); restore it, or fit again"
        ) from None


class _Refused(StreamregError):
    """A file that may be sound, but is not to be read."""


def _read(path: PathLike) -> Document:
    with zipfile.ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        if _is_past_limit(sizes["model.json"], sum(sizes.values())):
            raise _Refused(f"{path} unpacks to more than the limit on a model's size; it is not a model")
        text = archive.read("model.json")
        unread = set(sizes)

        def from_json(value: Document) -> Any:
            if value.keys() != {"array"}:
                return value
            unread.remove(name := f"arrays/{value['array']}.npy")  # each once, so that the limit holds
            return _array(archive, name)

        document = json.loads(text, object_hook=from_json)
    if document["streamreg_format"] > FORMAT:
        raise _Refused(f"{path} has the format of a later version of streamreg; upgrade to open it")
    for version in range(document["streamreg_format"], FORMAT):
        document = _MIGRATIONS[version](document)
    return document


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # reading to the end also checks the checksum
            raise ValueError("an array is longer than its header says")
    return array
