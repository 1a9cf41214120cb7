"""From paths, folders, globs and URLs to files."""

import fnmatch
import glob
import os
import re
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from streamreg.core.errors import StreamregError, first_line
from streamreg.sources.files.file import FORMAT_OF_SUFFIX, File, format_suffix, is_hidden, redacted

_Entries = dict[str, dict[str, Any]]  # what fsspec says of each path
# These are data only in a folder that has nothing better: notes beside data are not data.
_VAGUE_SUFFIXES = (".json", ".txt", ".dat", ".log", "")
_CHANGE_FIELDS = ("mtime", "ETag", "LastModified", "updated", "created")


class Listing:
    """The files that one path, folder, glob or URL stands for, in natural order."""

    def __init__(self, url: str) -> None:
        self.name = redacted(url)
        self.passed_over: list[str] = []  # files in a folder that are not taken for data
        try:
            self.system, self.path = fsspec.url_to_fs(url)
        except (ImportError, ValueError, OSError) as error:
            raise StreamregError(f"cannot open {self.name}: {first_line(error)}") from None
        self.local = isinstance(self.system, LocalFileSystem)
        is_literal = self.local and os.path.exists(self.path)  # a name may have brackets of its own
        self.is_glob = glob.has_magic(redacted(self.path)) and not is_literal
        self.root = _folder_before_wildcards(self.path) if self.is_glob else self.path

    def files(self) -> list[File]:
        try:
            files = [self.file(path, info) for path, info in self._find().items()]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise StreamregError(f"cannot read {self.name}: {first_line(error)}") from None
        return sorted(files, key=_natural_order)

    def _find(self) -> _Entries:
        self.system.invalidate_cache()
        found: _Entries = {}
        for path, info in self._matches().items():
            is_folder = info["type"] == "directory" or (info.get("islink") and self.system.isdir(path))
            if is_folder:
                found |= self._data_in(path)
            else:
                found[path] = info
        return found

    def _matches(self) -> _Entries:
        if not self.is_glob:
            return {self.path: self.system.info(self.path)}
        return {
            path: info
            for path, info in self.system.glob(self.path, detail=True).items()
            if not is_hidden(path[len(self.root) :]) and not path.endswith(".partial")
        }

    def _data_in(self, folder: str) -> _Entries:
        entries = self.system.find(folder, detail=True)
        visible = {path: info for path, info in entries.items() if not is_hidden(path[len(folder) :].lstrip("/"))}
        for suffixes in FORMAT_OF_SUFFIX, _VAGUE_SUFFIXES:
            data = {path: info for path, info in visible.items() if format_suffix(path) in suffixes}
            if data:
                others = (os.path.basename(path) for path in visible if path not in data)
                self.passed_over = sorted(name for name in others if not name.upper().startswith("README"))
                return data
        return {}

    def file(self, path: str, info: dict[str, Any]) -> File:
        if self.local and (info.get("islink") or "ino" not in info):
            status = os.stat(path)
            info = {"size": status.st_size, "mtime": status.st_mtime, "ino": status.st_ino}
        changed = next((str(info[field]) for field in _CHANGE_FIELDS if field in info), "")
        return File(self.system, path, self._name_of(path), self.root, info.get("size") or 0, changed, info.get("ino"))

    def _name_of(self, path: str) -> str:
        if path == self.path:
            return self.name
        name = os.path.relpath(path) if self.local else redacted(path)
        return path if name.startswith("../") else name

    def would_hold(self, path: str) -> bool:
        """Whether a new file at this path would be listed."""
        if not self.local:
            return False
        path = os.path.realpath(path)
        own_path = os.path.realpath(self.path)
        if self.is_glob:
            depth_fits = "**" in own_path or path.count("/") == own_path.count("/")  # fnmatch's * crosses folders
            return depth_fits and fnmatch.fnmatch(path, own_path)
        if path == own_path:
            return True
        is_inside = path.startswith(own_path + "/") and not is_hidden(path[len(own_path) + 1 :])
        return is_inside and format_suffix(path) in FORMAT_OF_SUFFIX


def _folder_before_wildcards(pattern: str) -> str:
    literal = re.split(r"[*?\[]", pattern)[0]
    return literal[: literal.rfind("/") + 1]


def _natural_order(file: File) -> list[Any]:
    """part.2 comes before part.10."""
    parts: list[Any] = re.split(r"([0-9]+)", file.path)
    parts[1::2] = map(int, parts[1::2])
    return parts
