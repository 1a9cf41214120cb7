"""From paths, folders, globs and URLs to files."""

import fnmatch
import functools
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from streamreg.core.errors import StreamregError, first_line

_FORMATS = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
}
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz", ".zip": "zip"}


class Damaged(StreamregError):
    """A file that cannot be read to its end. In a followed folder, it may still be being written."""


def public(url: str) -> str:
    """A URL without its password or signature, fit for messages and the model file."""
    return re.sub(r"(?<=://)[^/@]*@|(?<=.)\?.*=.*$", "", url) if "://" in url else url


def local_key(path: str) -> str:
    """A link to a file is a file of its own, as it is to `cat`."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _suffixes(path: str) -> tuple[str, str | None]:
    stem, suffix = os.path.splitext(public(path).lower())
    return (os.path.splitext(stem)[1], _CODECS[suffix]) if suffix in _CODECS else (suffix, None)


@dataclass
class File:
    system: Any
    path: str
    name: str  # as the user would call it
    root: str  # the folder that was given, below which hive folders are columns
    size: int
    changed: str  # when, in whatever way the file system says it
    inode: int | None
    again: str = ""  # tells apart the times that one file was given

    @property
    def local(self) -> bool:
        return isinstance(self.system, LocalFileSystem)

    @functools.cached_property
    def key(self) -> str:
        return (local_key(self.path) if self.local else public(self.system.unstrip_protocol(self.path))) + self.again

    @property
    def codec(self) -> str | None:
        return _suffixes(self.path)[1]

    def open(self) -> Any:
        return pa.OSFile(self.path) if self.local else self.system.open(self.path)

    def format(self) -> str | None:
        """None for text that the first line must identify."""
        suffix = _suffixes(self.path)[0]
        if suffix in (".xlsx", ".xls", ".ods"):
            raise StreamregError(f"{self.name} is a spreadsheet; save it as CSV")
        if suffix in (".feather", ".arrow", ".orc", ".avro", ".pkl", ".npy"):
            raise StreamregError(
                f"{self.name} is not Parquet, CSV or JSON Lines; convert it, or give its table from Python"
            )
        if suffix in _FORMATS:
            return _FORMATS[suffix]
        with self.open() as stream:
            return "parquet" if stream.read(4) == b"PAR1" else "jsonl" if suffix == ".json" else None

    def unpacked(self, stream: Any) -> Any:
        if self.codec == "zip":
            import zipfile

            archive = zipfile.ZipFile(stream)
            members = [name for name in archive.namelist() if not name.endswith("/") and not _hidden(name)]
            if len(members) != 1:
                raise StreamregError(f"{self.name} holds {len(members)} files; unpack it, and give the folder")
            return archive.open(members[0])
        if self.codec == "xz":
            return fsspec.compression.compr["xz"](stream, mode="rb")
        return pa.input_stream(stream, compression=self.codec, buffer_size=0) if self.codec else stream

    def partition(self) -> dict[str, Any]:
        def pairs(path: str) -> dict[str, str]:
            found = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder[1:])
            return {unquote(k): "" if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in found}

        return {"partition": pairs(public(self.path)), "offered": tuple(pairs(self.path[len(self.root) :]))}


def _hidden(relative: str) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in relative.split("/"))


def _natural(file: File) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", file.path))]


class Listing:
    """The files that one path, folder, glob or URL stands for, in natural order."""

    def __init__(self, url: str) -> None:
        self.name, self.passed = public(url), list[str]()  # files in a folder that are not taken for data
        try:
            self.system, self.path = fsspec.url_to_fs(url)
        except (ImportError, ValueError, OSError) as error:
            raise StreamregError(f"cannot open {self.name}: {first_line(error)}") from None
        self.local = isinstance(self.system, LocalFileSystem)
        self.is_glob = glob.has_magic(public(self.path)) and not (self.local and os.path.exists(self.path))
        self.root = re.split(r"[*?\[]", self.path)[0] if self.is_glob else self.path
        self.root = self.root[: self.root.rfind("/") + 1] if self.is_glob else self.root

    def files(self) -> list[File]:
        try:
            return sorted(self._find(), key=_natural)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise StreamregError(f"cannot read {self.name}: {first_line(error)}") from None

    def _find(self) -> Iterator[File]:
        self.system.invalidate_cache()
        tops = self.system.glob(self.path, detail=True) if self.is_glob else {self.path: self.system.info(self.path)}
        found: dict[str, dict[str, Any]] = {}
        for path, info in tops.items():
            if self.is_glob and (_hidden(path[len(self.root) :]) or path.endswith(".partial")):
                continue
            if info["type"] != "directory" and not (info.get("islink") and self.system.isdir(path)):
                found[path] = info
                continue
            inside = self.system.find(path, detail=True)
            inside = {p: i for p, i in inside.items() if not _hidden(p[len(path) :].lstrip("/"))}
            for kinds in _FORMATS, (".json", ".txt", ".dat", ".log", ""):  # a README beside data is not data
                if data := {p: i for p, i in inside.items() if _suffixes(p)[0] in kinds}:
                    found |= data
                    others = (os.path.basename(p) for p in inside if p not in data)
                    self.passed = sorted(name for name in others if not name.upper().startswith("README"))
                    break
        for path, info in found.items():
            yield self.file(path, info)

    def file(self, path: str, info: dict[str, Any]) -> File:
        name = self.name if path == self.path else os.path.relpath(path) if self.local else public(path)
        if self.local and (info.get("islink") or "ino" not in info):
            status = os.stat(path)
            info = {"size": status.st_size, "mtime": status.st_mtime, "ino": status.st_ino}
        changed = next((str(info[k]) for k in ("mtime", "ETag", "LastModified", "updated", "created") if k in info), "")
        name = path if name.startswith("../") and path != self.path else name
        return File(self.system, path, name, self.root, info.get("size") or 0, changed, info.get("ino"))

    def would_hold(self, path: str) -> bool:
        if not self.local:
            return False
        path, own = os.path.realpath(path), os.path.realpath(self.path)
        if self.is_glob:
            return fnmatch.fnmatch(path, own) and ("**" in own or path.count("/") == own.count("/"))
        inside = path.startswith(own + "/") and not _hidden(path[len(own) + 1 :])
        return path == own or (inside and _suffixes(path)[0] in _FORMATS)
