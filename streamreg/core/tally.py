"""The count of rows: read = used + skipped, each skipped row under its reason."""

from dataclasses import dataclass, field
from typing import Any

from streamreg.core.state import Saved

_EXAMPLES = 3


@dataclass
class Tally(Saved):
    read: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    examples: dict[str, list[str]] = field(default_factory=dict)

    @property
    def used(self) -> int:
        return self.read - sum(self.skipped.values())

    def skip(self, reason: str, rows: int) -> None:
        self.skipped[reason] = self.skipped.get(reason, 0) + int(rows)
        if not self.skipped[reason]:
            del self.skipped[reason]

    def wants_example(self, reason: str) -> bool:
        return len(self.examples.get(reason, ())) < _EXAMPLES

    def merge(self, other: "Tally") -> None:
        self.read += other.read
        for reason, rows in other.skipped.items():
            self.skip(reason, rows)
        for reason, examples in other.examples.items():
            self.examples[reason] = (self.examples.get(reason, []) + examples)[:_EXAMPLES]

    def summary(self) -> dict[str, Any]:
        return {"read": self.read, "used": self.used, "skipped": dict(self.skipped)}
