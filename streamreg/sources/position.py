"""How far each input has been read."""

from dataclasses import dataclass, field
from typing import Any

from streamreg.core.errors import StreamregError

HELD_LINE = "a last line with no newline may be unfinished, so it was left for the next --resume"


class Rewritten(StreamregError):
    """Raised with the name of a file that no longer matches its mark."""

    def __init__(self, name: str, can_decide: bool = False) -> None:
        super().__init__(name)
        self.can_decide = can_decide

    def __str__(self) -> str:
        if self.can_decide:
            return (
                f"{self.args[0]} was rewritten after its rows were learned; pass --overlap skip to pass over those "
                "that it still seems to hold, or --overlap learn if they are new, or start afresh with --overwrite"
            )
        return (
            f"{self.args[0]} was rewritten after its rows were learned; give it a new name if its rows are "
            "all new, or start afresh with --overwrite"
        )


class HalfLine(StreamregError):
    """Raised with the name of a file, and the number of a line that has grown since it was read."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]}, line {self.args[1]}: the line was learned before it was whole; pass --overlap skip to "
            "keep it as it was learned and go on, or start afresh with --overwrite"
        )


@dataclass
class Position:
    """For each file, table or topic, a mark that only its kind of source understands."""

    marks: dict[str, Any] = field(default_factory=dict)

    def advance(self, marks: dict[str, Any]) -> None:
        for key, mark in marks.items():
            if mark is None:  # the file has another name now
                self.marks.pop(key, None)
            else:
                self.marks[key] = mark
