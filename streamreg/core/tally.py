"""The count of rows: read = used + skipped, each skipped row under its reason."""

from dataclasses import dataclass, field
from typing import TypedDict

WAITING = "waiting for its label"
_EXAMPLES = 3


class RowCounts(TypedDict):
    read: int
    used: int
    skipped: dict[str, int]


@dataclass
class Tally:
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

    def without_values(self) -> "Tally":
        """The same counts, with examples that give a bad row's place but not what it held."""
        examples = {
            reason: [f"{example.partition(': ')[0]}: {reason}" for example in found]
            for reason, found in self.examples.items()
        }
        return Tally(self.read, self.skipped, examples)

    def summary(self) -> RowCounts:
        return {"read": self.read, "used": self.used, "skipped": dict(self.skipped)}
