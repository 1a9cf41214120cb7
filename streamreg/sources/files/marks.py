"""How far a file has been read. Model files hold these marks, so their keys and meaning are fixed."""

from typing import Any, NamedTuple, TypedDict

from streamreg.sources.base import Piece


class FileMark(TypedDict, total=False):
    offset: int  # bytes of text, or rows of Parquet
    digest: str  # of the text before the offset, or of Parquet's footer
    start: str  # a hash of the first rows, which stays as a file grows
    header: list[Any] | None  # a feed's delimiter and column names, since a truncated log goes on without them
    later_header: list[str]  # the names of a header among its rows
    held: bool  # whether a last line with no newline was left unread
    unended: bool  # whether such a line was read
    inode: int | None
    size: int
    finished: str | bool | None  # when the file was last changed, if it has been read to its end


class Planned(NamedTuple):
    piece: Piece
    mark: FileMark  # the position after it
