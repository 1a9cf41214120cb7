"""A Dask frame as a source, with a piece for each partition."""

import functools
from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from dask.sizeof import sizeof

from streamreg.sources.base import Batch, Piece, Reading, Request, Source
from streamreg.sources.cluster import scheduler_in_force
from streamreg.sources.position import Position
from streamreg.sources.tables.convert import Table, stored_columns, to_batch
from streamreg.sources.tables.dask_partitions import Partition, Partitions, open_partitions
from streamreg.sources.tables.memory import TablePiece

_UNKNOWN_SIZE = 1 << 40  # so large that a partition never shares a task
_SAMPLE_BYTES = 16 << 20  # of the first look's partitions are kept for the passes


@dataclass(kw_only=True)
class PartitionPiece(Piece):
    partition: Partition
    name: str
    columns: list[Hashable] | None  # None for all

    def read(self, request: Request) -> Batch:
        return to_batch(self.partition.compute(self.columns), request, self.name, 0)


class DaskFrame(Source):
    def __init__(self, frame: Any, reading: Reading) -> None:
        self.frame = frame
        self.reading = reading
        self._resources = ExitStack()
        self._sampled: dict[int, Table] = {}

    @functools.cached_property
    def _partitions(self) -> Partitions:
        scheduler = self._resources.enter_context(scheduler_in_force(self.reading.scheduler))
        return self._resources.enter_context(open_partitions(self.frame, scheduler))

    def _columns(self, request: Request) -> list[Hashable] | None:
        if request.others:
            return None
        return stored_columns(self.frame.columns.tolist(), request)

    def sample(self, request: Request, rows: int) -> Iterator[Piece | None]:
        self._columns(request)  # a wrong name is reported before anything is computed
        room = _SAMPLE_BYTES
        for number, partition in enumerate(self._partitions.members):
            table = self._sampled[number] if number in self._sampled else partition.compute()
            room -= sizeof(table)
            if room >= 0:
                self._sampled[number] = table
            yield TablePiece(table=table, rows_before=0, name=f"partition {number}", rows=len(table))

    def pieces(self, request: Request, position: Position) -> Iterator[Piece | None]:
        key = f"dask:{self.frame._name}"
        columns = self._columns(request)
        partitions = self._partitions.members
        done = position.marks.get(key, {}).get("offset", 0)
        for number in range(done, len(partitions)):
            name = f"partition {number}"
            piece: Piece
            if number in self._sampled:
                piece = TablePiece(table=self._sampled[number], rows_before=0, name=name)
            else:
                piece = PartitionPiece(partition=partitions[number], name=name, columns=columns)
            piece.rows = self._partitions.lengths[number] if request.counted else None
            piece.size = _UNKNOWN_SIZE
            piece.marks = {key: {"offset": number + 1}}
            piece.progress = (number + 1) / len(partitions)
            yield piece

    def close(self) -> None:
        self._sampled.clear()
        vars(self).pop("_partitions", None)  # with them go the results that a cluster holds
        self._resources.close()
