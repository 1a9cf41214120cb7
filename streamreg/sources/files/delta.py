"""A Delta table's current version: which files hold its rows, and what the log knows that they do not."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from streamreg.core.errors import StreamregError, first_line, need

LOG_FOLDER = "_delta_log"
_COMMIT = re.compile(r"/\d+\.json$")
# With these, a file's rows are as Parquet has them. The last two are looked into, since they are often on and unused.
_READABLE_FEATURES = {
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "columnMapping",
    "deletionVectors",
}
# From the names of s3fs to those of deltalake.
_S3_OPTIONS = {
    "endpoint_url": "aws_endpoint_url",
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
}


@dataclass(frozen=True)
class DeltaPart:
    """What the log says of one file."""

    table_id: str
    schema: pa.Schema  # the table's, which may have gained columns since the file was written
    partition: dict[str, Any]
    written: int

    def constants(self, stored_names: list[str]) -> dict[str, pa.Scalar]:
        """The table's columns that the file does not hold, each with its one value."""
        stored = {name.casefold() for name in stored_names}
        return {
            field.name: pa.scalar(self.partition.get(field.name), field.type)
            for field in self.schema
            if field.name in self.partition or field.name.casefold() not in stored
        }


@dataclass(frozen=True)
class DeltaVersion:
    name: str
    folder: str
    table_id: str
    parts: dict[str, DeltaPart]  # by path

    def marked(self, marks: Mapping[str, Any], folder_key: str) -> dict[str, str]:
        """The keys of this table's marks, by the file's base name, which writers make unique."""
        keys = {}
        for key, mark in marks.items():
            is_parquet_inside = key.startswith(folder_key + "/") and ".parquet" in key
            has_same_id = isinstance(mark, dict) and mark.get("delta") == self.table_id
            if is_parquet_inside or has_same_id:
                keys[posixpath.basename(key).partition("#")[0]] = key
        return keys

    def before_compaction(self, system: AbstractFileSystem, wanted: set[str]) -> dict[str, str]:
        """The files that hold the current rows, with compactions undone until the `wanted` names are among them.

        Each path is given with that of a current file of its partition.
        """
        paths = {path: path for path in self.parts}
        for added, removed in self._compactions(system):
            is_learned = not wanted.isdisjoint(map(posixpath.basename, added))
            if is_learned or not added.keys() <= paths.keys():
                continue
            heirs = {partition: paths.pop(path) for path, partition in added.items()}
            paths |= {path: heirs[partition] for path, partition in removed.items() if partition in heirs}
            if wanted <= set(map(posixpath.basename, paths)):
                return paths
        raise StreamregError(
            f"the Delta table {self.name} was rewritten after its rows were learned (by an overwrite, update or "
            "delete, or a compaction that its log no longer has); start afresh with --overwrite"
        )

    def _compactions(self, system: AbstractFileSystem) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
        """Latest first, what each commit that changed no data added and removed: the partition of each path."""
        log = system.ls(f"{self.folder}/{LOG_FOLDER}", detail=False)
        for commit in sorted((path for path in log if _COMMIT.search(path)), reverse=True):
            actions = [json.loads(line) for line in system.cat_file(commit).splitlines() if line.strip()]
            added, removed = ([action[kind] for action in actions if action.get(kind)] for kind in ("add", "remove"))
            if removed and not any(file["dataChange"] for file in added + removed):
                yield self._partitions(added), self._partitions(removed)

    def _partitions(self, files: list[dict[str, Any]]) -> dict[str, str]:
        return {
            f"{self.folder}/{unquote(file['path'])}": json.dumps(file.get("partitionValues") or {}, sort_keys=True)
            for file in files
        }


def current_version(system: AbstractFileSystem, folder: str, name: str) -> DeltaVersion:
    try:
        deltalake = need("deltalake", "delta")
    except StreamregError as error:
        raise StreamregError(f"{name} is a Delta table; {error}") from None
    url = folder if isinstance(system, LocalFileSystem) else system.unstrip_protocol(folder)
    try:
        table = deltalake.DeltaTable(url, storage_options=_storage_options(system))
        _check_readable(table, name)
        table_id = table.metadata().id
        schema = pa.schema(table.schema().to_arrow())
        actions = pa.table(table.get_add_actions(flatten=False))
    except StreamregError:
        raise
    except Exception as error:  # its errors have no common class
        raise StreamregError(f"cannot read the Delta table {name}: {first_line(error)}") from None
    wanted = [column for column in ("path", "partition", "modification_time") if column in actions.column_names]
    parts = {}
    for action in actions.select(wanted).to_pylist():
        relative_path = unquote(action["path"])
        if ":/" in relative_path or relative_path.startswith("/"):
            raise _unreadable(name, "files outside its folder, as a shallow clone has")
        part = DeltaPart(table_id, schema, action.get("partition") or {}, action["modification_time"])
        parts[f"{folder}/{relative_path}"] = part
    return DeltaVersion(name, folder, table_id, parts)


def _storage_options(system: AbstractFileSystem) -> dict[str, str]:
    """The log must come from the same store as the files."""
    if "s3" not in system.protocol:
        return {}
    given = system.storage_options | (system.storage_options.get("client_kwargs") or {})
    options = {theirs: str(given[ours]) for ours, theirs in _S3_OPTIONS.items() if given.get(ours)}
    if options.get("aws_endpoint_url", "").startswith("http://"):
        options["aws_allow_http"] = "true"
    return options


def _check_readable(table: Any, name: str) -> None:
    features = set(table.protocol().reader_features or ())
    if unknown := sorted(features - _READABLE_FEATURES):
        raise _unreadable(name, f"the feature {unknown[0]}")
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise _unreadable(name, "column mapping")
    if "deletionVectors" in features and any(batch.num_rows for batch in table.deletion_vectors()):
        raise _unreadable(name, "deletion vectors")


def _unreadable(name: str, what: str) -> StreamregError:
    return StreamregError(
        f"the Delta table {name} has {what}, which streamreg cannot read; export it to Parquet, "
        "or give its rows from Python"
    )
