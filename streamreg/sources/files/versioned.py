"""Files of which some may be a Delta table's."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from streamreg.sources.base import Piece, Reading, Request
from streamreg.sources.files.file import File, Version, folder_key
from streamreg.sources.files.planning import plan_file
from streamreg.sources.files.source import Files
from streamreg.sources.position import Position, Rewritten


@dataclass
class _Compaction:
    """What has become of the files that were read."""

    gone: dict[str, str] = field(default_factory=dict)  # the name of the table, by the key of each
    merged: list[File] = field(default_factory=list)  # the current files that hold their rows
    unread: list[File] = field(default_factory=list)  # the removed files whose rows those hold too
    is_vacuumed: bool = False  # whether any of the last has been deleted


class VersionedFiles(Files):
    """An append adds files, which resuming finds as in any folder. A compaction is undone. Other changes stop it."""

    def __init__(self, urls: list[str], reading: Reading) -> None:
        super().__init__(urls, reading)
        self._left_to_content: list[str] = []  # the keys of files whose rows must be found in others

    def check_marks(self, request: Request, position: Position) -> tuple[set[str], dict[str, str]]:
        compaction = self._compaction(position.marks)
        intact, rewritten = super().check_marks(request, position)
        if compaction.is_vacuumed:
            self._left_to_content = list(compaction.gone)
            return intact, rewritten | compaction.gone
        return intact | set(compaction.gone), rewritten

    def _plan(self, request: Request, marks: dict[str, Any]) -> Iterator[Piece]:
        compaction = self._compaction(marks)
        if compaction.is_vacuumed:
            raise Rewritten(next(iter(compaction.gone.values())))
        merged = {file.key for file in compaction.merged}
        files = compaction.unread + [file for file in self.files if file.key not in merged]
        yield from self._plan_files(files, request, marks)
        # The marks move on to the current files, since the log will forget where those came from.
        moves = dict.fromkeys([*self._left_to_content, *compaction.gone, *(file.key for file in compaction.unread)])
        for file in compaction.merged:
            for piece in filter(None, plan_file(file, request, self.reading, None)):
                moves |= piece.marks  # the last one marks the file as finished
        if moves:
            yield Piece(marks=moves)

    def _compaction(self, marks: dict[str, Any]) -> _Compaction:
        result = _Compaction()
        listed = {file.path: file for file in self.files}
        tables = {table.folder: (one.system, table) for one in self.listings for table in one.delta_tables.values()}
        for system, table in tables.values():
            keys = table.marked(marks, folder_key(system, table.folder))
            gone = keys.keys() - map(posixpath.basename, table.parts)
            if not gone:
                continue
            result.gone |= {keys[name]: table.name for name in gone}
            paths = table.before_compaction(system, set(keys))
            result.merged += [listed[path] for path in table.parts if path in listed and path not in paths]
            for path, heir in paths.items():
                name = posixpath.basename(path)
                is_read = name in keys and marks[keys[name]].get("finished")
                if path == heir or heir not in listed or is_read:
                    continue
                try:
                    size, changed, inode = Version.of(system.info(path))
                except FileNotFoundError:
                    result.is_vacuumed = True
                    continue
                file = replace(listed[heir], path=path, size=size, changed=changed, inode=inode, seen=None)
                result.unread.append(replace(file, name=posixpath.join(posixpath.dirname(file.name), name)))
        result.unread.sort(key=lambda file: file.changed)
        return result
