"""From paths, folders, globs and URLs to files."""

import fnmatch
import glob
import os
import posixpath
import re
from dataclasses import replace
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from streamreg.core.errors import StreamregError, first_line
from streamreg.sources.files import delta, lakes, remote
from streamreg.sources.files.file import FORMAT_OF_SUFFIX, File, Version, format_suffix, is_hidden, redacted

_Entries = dict[str, dict[str, Any]]  # what fsspec says of each path
# These are data only in a folder that has nothing better: notes beside data are not data.
_VAGUE_SUFFIXES = (".json", ".txt", ".dat", ".log", "")


class Listing:
    """The files that one path, folder, glob or URL stands for, in natural order."""

    def __init__(self, url: str) -> None:
        self.name = redacted(url)
        self.passed_over: list[str] = []  # files in a folder that are not taken for data
        self.delta_tables: dict[str, delta.DeltaVersion] = {}  # by folder
        try:
            self.system, self.path = fsspec.url_to_fs(url)
        except Exception as error:  # of whichever package serves the protocol
            raise StreamregError(f"cannot open {self.name}: {first_line(error)}") from None
        self.local = isinstance(self.system, LocalFileSystem)
        is_literal = self.local and os.path.exists(self.path)  # a name may have brackets of its own
        self.is_glob = glob.has_magic(redacted(self.path)) and not is_literal
        self.root = _folder_before_wildcards(self.path) if self.is_glob else self.path

    def files(self) -> list[File]:
        try:
            files = [self.file(path, info) for path, info in self._find().items()]
            files = self._current(files)
        except StreamregError:
            raise
        except Exception as error:
            if isinstance(error, FileNotFoundError) and not remote.is_http(self.system):
                return []
            if not self.local:
                raise remote.unreachable(self.name, error) from None
            if isinstance(error, OSError):
                raise StreamregError(f"cannot read {self.name}: {first_line(error)}") from None
            raise
        return sorted(files, key=_reading_order)

    def _current(self, files: list[File]) -> list[File]:
        """Without the files that a table's log has removed, or never took in."""
        is_one_file = [file.path for file in files] == [self.path]
        if remote.is_http(self.system) or (is_one_file and not self.local):
            return files
        parquet_files = (file for file in files if format_suffix(file.path) == ".parquet")
        folders = {posixpath.dirname(file.path) for file in parquet_files}
        # One partition stands for all of its data set, which saves a remote store many requests.
        for folder in {lakes.above_partitions(folder): folder for folder in sorted(folders)}.values():
            if table_folder := lakes.delta_folder(self.system, folder):
                self._delta_table(table_folder)
            elif not is_one_file:
                lakes.refuse_other_tables(self.system, folder, self.name)
        for folder, table in self.delta_tables.items():
            if is_one_file and self.path not in table.parts:
                raise StreamregError(
                    f"{self.name} is not in the current version of its Delta table; give the folder {table.name}"
                )
            kept = [file for file in files if file.path in table.parts or not file.path.startswith(folder + "/")]
            files = [replace(file, delta=table.parts.get(file.path, file.delta)) for file in kept]
        return files

    def _delta_table(self, folder: str) -> delta.DeltaVersion:
        if folder not in self.delta_tables:
            self.delta_tables[folder] = delta.current_version(self.system, folder, self._name_of(folder))
        return self.delta_tables[folder]

    def _delta_files_in(self, folder: str, entries: _Entries) -> _Entries:
        """The current files of the Delta tables that lie in the folder, or that it is a partition of."""
        log = f"/{delta.LOG_FOLDER}/"
        tables = {path.partition(log)[0] for path in entries if log in path}
        tables = {table for table in tables if not is_hidden(table[len(folder) :].lstrip("/"))}
        if _is_partition(folder) and (table_above := lakes.delta_folder(self.system, folder)):
            tables.add(table_above)
        found = {}
        for table in map(self._delta_table, tables):
            for path in table.parts:
                if path.startswith(folder + "/"):
                    found[path] = entries.get(path) or self._logged_file(path, table)
        return found

    def _logged_file(self, path: str, table: delta.DeltaVersion) -> dict[str, Any]:
        """It may have been written since the folder was listed."""
        try:
            return self.system.info(path)
        except FileNotFoundError:
            raise StreamregError(
                f"the Delta table {table.name} lacks its file {self._name_of(path)}; copy or restore the table again"
            ) from None

    def _find(self) -> _Entries:
        self.system.invalidate_cache()
        self.delta_tables = {}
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
        delta_files = self._delta_files_in(folder.rstrip("/"), entries)
        table_folders = tuple(f"{table}/" for table in self.delta_tables)
        others = {path: info for path, info in entries.items() if not path.startswith(table_folders)}
        if any(map(lakes.is_iceberg_metadata, others)):
            raise lakes.other_table(self.name, "an Iceberg")
        if any("/.hoodie/" in path for path in others):
            raise lakes.other_table(self.name, "a Hudi")
        return self._plain_data_in(folder, others, has_better=bool(delta_files)) | delta_files

    def _plain_data_in(self, folder: str, entries: _Entries, has_better: bool) -> _Entries:
        visible = {path: info for path, info in entries.items() if not is_hidden(path[len(folder) :].lstrip("/"))}
        for suffixes in FORMAT_OF_SUFFIX, _VAGUE_SUFFIXES:
            data = {path: info for path, info in visible.items() if format_suffix(path) in suffixes}
            if data or has_better:
                others = (os.path.basename(path) for path in visible if path not in data)
                self.passed_over = sorted(name for name in others if not name.upper().startswith("README"))
                return data
        return {}

    def file(self, path: str, info: dict[str, Any]) -> File:
        if self.local and (info.get("islink") or "ino" not in info):
            status = os.stat(path)
            info = {"size": status.st_size, "mtime": status.st_mtime, "ino": status.st_ino}
        return File(self.system, path, self._name_of(path), self.root, *Version.of(info))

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


def _is_partition(folder: str) -> bool:
    return "=" in posixpath.basename(folder)


def _reading_order(file: File) -> tuple[int, list[Any]]:
    """A Delta table's files have random names, so they go in the order of their writing."""
    return file.delta.written if file.delta else 0, _natural_order(file)


def _natural_order(file: File) -> list[Any]:
    """part.2 comes before part.10."""
    parts: list[Any] = re.split(r"([0-9]+)", file.path)
    parts[1::2] = map(int, parts[1::2])
    return parts
