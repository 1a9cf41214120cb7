"""Files of which some may be a Delta table's."""

from collections.abc import Iterator

from streamreg.sources.base import Piece, Request
from streamreg.sources.files.file import folder_key
from streamreg.sources.files.source import Files
from streamreg.sources.position import Position


class VersionedFiles(Files):
    """An append adds files, which resuming finds as in any folder. Any other change to a table stops it."""

    def pieces(self, request: Request, position: Position) -> Iterator[Piece | None]:
        for listing in self.listings:
            for table in listing.delta_tables.values():
                table.check_only_grew(position.marks, folder_key(listing.system, table.folder))
        return super().pieces(request, position)
