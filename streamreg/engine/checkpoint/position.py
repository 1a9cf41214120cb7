"""How far each source has been read. A mark is plain data that only its kind of source understands."""

from streamreg.model.document import Document
from streamreg.sources.position import Position


def write(position: Position) -> list[Document]:
    return [{"source": source, "mark": mark} for source, mark in position.marks.items()]


def read(entries: list[Document]) -> Position:
    marks = {entry["source"]: entry["mark"] for entry in entries}
    for mark in marks.values():
        if "offsets" in mark:  # JSON has made a topic's partition numbers text
            mark["offsets"] = {int(partition): offset for partition, offset in mark["offsets"].items()}
    return Position(marks)
