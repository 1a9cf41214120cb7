"""Knowing a file again under another name, so that its rows are not learned twice."""

import os

from streamreg.sources.base import Reading, Request
from streamreg.sources.files.file import FORMAT_OF_SUFFIX, Damaged, File, format_suffix
from streamreg.sources.files.marks import FileMark
from streamreg.sources.files.planning import plan_file
from streamreg.sources.position import HalfLine, Position, Rewritten

Moves = dict[str, FileMark | None]  # changes to a position; None drops a mark
_Clue = int | str | None  # an inode, a base name or a size


def follow_renames(files: list[File], marks: dict[str, FileMark], request: Request, reading: Reading) -> Moves:
    """Carry marks over to files that were renamed, moved or compressed. Returns what has changed in `marks`."""
    unknown = [file for file in files if not _is_known(file, marks.get(file.key))]
    if not (unknown and marks):
        return {}
    orphans = _orphans(files, marks)
    moves: Moves = {}
    for file in unknown:
        for clue in _clues(file):
            old_key = orphans.get(clue, file.key)
            if old_key != file.key and continues(file, marks[old_key], request, reading):
                moves.setdefault(old_key, None)  # unless another file has taken that name
                moves[file.key] = marks[old_key] | {"inode": file.inode}
                break
    Position(marks).advance(moves)
    return moves


def continues(file: File, mark: FileMark, request: Request, reading: Reading) -> bool:
    """Whether the file starts with what the mark has seen."""
    try:
        next(plan_file(file, request, reading, mark))
    except (Rewritten, Damaged):
        return False
    except HalfLine:
        return True
    return True


def _is_known(file: File, mark: FileMark | None) -> bool:
    return mark is not None and "inode" in mark and mark["inode"] == file.inode


def _orphans(files: list[File], marks: dict[str, FileMark]) -> dict[_Clue, str]:
    """The keys of the marks whose file is gone, by the clues that could lead to it."""
    inodes = {file.key: file.inode for file in files}
    orphans: dict[_Clue, str] = {}
    for key, mark in marks.items():
        if "inode" not in mark:  # of a table or a topic
            continue
        is_in_place = inodes[key] == mark["inode"] if key in inodes else os.path.exists(key)
        if not is_in_place:
            orphans[mark["inode"]] = key
            orphans[os.path.basename(key)] = key
            orphans[_size_clue(mark.get("size", 0))] = key
    return orphans


def _clues(file: File) -> list[_Clue]:
    name = os.path.basename(file.key)
    clues: list[_Clue] = [file.inode, name] if file.inode else [name]
    if file.codec:
        uncompressed_name, _ = os.path.splitext(name)
        clues.append(uncompressed_name)
    if FORMAT_OF_SUFFIX.get(format_suffix(file.path)) == "parquet":  # which never grows
        clues.append(_size_clue(file.size))
    return clues


def _size_clue(size: int) -> str:
    return f"/{size}"  # no base name has a slash
