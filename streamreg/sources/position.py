"""How far each input has been read."""

from dataclasses import dataclass, field
from typing import Any

from streamreg.core.errors import StreamregError


class Rewritten(StreamregError):
    """Raised with the name of a file that no longer matches its mark."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} was rewritten after its rows were learned; give it a new name if its rows are "
            "all new, or start afresh with --overwrite"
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
