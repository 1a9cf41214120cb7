"""Finding the Delta, Iceberg or Hudi table that a folder belongs to. Such a folder keeps files of old versions."""

import posixpath

from fsspec import AbstractFileSystem

from streamreg.core.errors import StreamregError
from streamreg.sources.files.delta import LOG_FOLDER


def above_partitions(folder: str) -> str:
    while "=" in posixpath.basename(folder):
        folder = posixpath.dirname(folder)
    return folder


def delta_folder(system: AbstractFileSystem, folder: str) -> str | None:
    """The Delta table that the folder is, or is a partition of."""
    while not _exists(system, f"{folder}/{LOG_FOLDER}"):
        if "=" not in posixpath.basename(folder):
            return None
        folder = posixpath.dirname(folder)
    return folder


def refuse_other_tables(system: AbstractFileSystem, folder: str, name: str) -> None:
    """`folder` holds data files."""
    if _exists(system, f"{above_partitions(folder)}/.hoodie"):
        raise other_table(name, "a Hudi")
    table, data_folder, _ = f"{folder}/".rpartition("/data/")
    metadata = f"{table}/metadata"
    if data_folder and _exists(system, metadata) and any(map(is_iceberg_metadata, system.ls(metadata, detail=False))):
        raise other_table(name, "an Iceberg")


def is_iceberg_metadata(path: str) -> bool:
    return path.endswith((".metadata.json", ".metadata.json.gz")) and "/metadata/" in path


def other_table(name: str, kind: str) -> StreamregError:
    return StreamregError(
        f"{name} holds files of {kind} table, which may have deleted rows and old versions among them; "
        "export the table to Parquet, or give its rows from Python"
    )


def _exists(system: AbstractFileSystem, path: str) -> bool:
    try:
        return system.exists(path)
    except PermissionError:  # one may be allowed a folder and nothing beside it
        return False
