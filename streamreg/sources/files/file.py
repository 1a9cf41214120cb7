"""One file: its identity, its format and its compression."""

import functools
import os
import re
import zipfile
from dataclasses import dataclass, field
from typing import IO, Any, BinaryIO, NamedTuple, Self, cast

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from streamreg.core.errors import StreamregError
from streamreg.sources.files import remote
from streamreg.sources.files.delta import DeltaPart
from streamreg.sources.hive import HiveColumns

FORMAT_OF_SUFFIX = {
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
    ".psv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
_CODEC_OF_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz", ".zip": "zip"}
_SPREADSHEETS = (".xlsx", ".xls", ".ods")
_OTHER_TABLES = (".feather", ".arrow", ".orc", ".avro", ".pkl", ".npy")
_PARQUET_MAGIC = b"PAR1"
_CHANGE_FIELDS = ("mtime", "ETag", "LastModified", "Last-Modified", "updated", "created")


class Damaged(StreamregError):
    """A file that cannot be read to its end. In a followed folder, it may still be being written."""


class Version(NamedTuple):
    size: int
    changed: str
    inode: int | None

    @classmethod
    def of(cls, info: dict[str, Any]) -> Self:
        """From what fsspec says of a file."""
        changed = next((str(info[name]) for name in _CHANGE_FIELDS if name in info), "")
        return cls(info.get("size") or 0, changed, info.get("ino"))


def redacted(url: str) -> str:
    """A URL without its password or signature, fit for messages and the model file."""
    return re.sub(r"(?<=://)[^/@]*@|(?<=.)\?.*=.*$", "", url) if "://" in url else url


def local_key(path: str) -> str:
    """A link to a file is a file of its own, as it is to `cat`."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def folder_key(system: fsspec.AbstractFileSystem, folder: str) -> str:
    """What the keys of a folder's files start with."""
    if isinstance(system, LocalFileSystem):
        return os.path.realpath(folder)
    return redacted(system.unstrip_protocol(folder))


def format_suffix(path: str) -> str:
    """The suffix before that of any compression: .csv in a.csv.gz."""
    stem, suffix = os.path.splitext(redacted(path).lower())
    if suffix in _CODEC_OF_SUFFIX:
        _, suffix = os.path.splitext(stem)
    return suffix


def is_hidden(relative_path: str) -> bool:
    """Such as .git or _SUCCESS, but not a hive folder whose key starts so."""
    return any(part.startswith((".", "_")) and "=" not in part for part in relative_path.split("/"))


@dataclass
class File:
    system: fsspec.AbstractFileSystem
    path: str
    name: str  # as the user would call it
    root: str  # the folder that was given, below which hive folders are columns
    size: int
    changed: str  # when, in whatever way the file system says it
    inode: int | None
    occurrence: int = 1  # one file may be given several times
    delta: DeltaPart | None = None
    seen: tuple[Version, str] | None = field(default=None, compare=False)  # by `Guard`, with a hash of the file's ends

    @property
    def listed_version(self) -> Version:
        return Version(self.size, self.changed, self.inode)

    @functools.cached_property
    def download(self) -> remote.Download | None:
        """A copy, if the server cannot give a part of the file."""
        if not remote.is_http(self.system):
            return None
        with remote.reporting_failure(self.name):
            if remote.serves_ranges(self.system, self.path):
                return None
            return remote.Download(self.system, self.path)

    @property
    def local(self) -> bool:
        return isinstance(self.system, LocalFileSystem)

    @functools.cached_property
    def key(self) -> str:
        """Its name in a position."""
        key = local_key(self.path) if self.local else redacted(self.system.unstrip_protocol(self.path))
        return key if self.occurrence == 1 else f"{key}#{self.occurrence}"

    @property
    def codec(self) -> str | None:
        _, suffix = os.path.splitext(redacted(self.path).lower())
        return _CODEC_OF_SUFFIX.get(suffix)

    def hive_columns(self) -> HiveColumns:
        return HiveColumns.of(redacted(self.path), self.path[len(self.root) :])

    def open(self) -> BinaryIO:
        if self.local:
            return pa.OSFile(self.path)
        if self.download:
            return self.download.open()
        with remote.reporting_failure(self.name):
            return cast(BinaryIO, remote.RemoteStream(self.system.open(self.path), self.name))

    def format(self) -> str | None:
        """None for text that the first line must identify."""
        suffix = format_suffix(self.path)
        if suffix in _SPREADSHEETS:
            raise StreamregError(f"{self.name} is a spreadsheet; save it as CSV")
        if suffix in _OTHER_TABLES:
            raise StreamregError(
                f"{self.name} is not Parquet, CSV or JSON Lines; convert it, or give its table from Python"
            )
        if suffix in FORMAT_OF_SUFFIX:
            return FORMAT_OF_SUFFIX[suffix]
        with self.open() as stream:
            if stream.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC:
                return "parquet"
        return "jsonl" if suffix == ".json" else None

    def decompressed(self, stream: BinaryIO) -> IO[bytes]:
        codec = self.codec
        if codec is None:
            return stream
        if codec == "zip":
            archive = zipfile.ZipFile(stream)
            members = [name for name in archive.namelist() if not name.endswith("/") and not is_hidden(name)]
            if len(members) != 1:
                raise StreamregError(f"{self.name} holds {len(members)} files; unpack it, and give the folder")
            return archive.open(members[0])
        if codec == "xz":
            return fsspec.compression.compr["xz"](stream, mode="rb")
        return pa.input_stream(stream, compression=codec, buffer_size=0)
