"""What a run keeps of the model that it started from."""

from dataclasses import dataclass

from streamreg.model.document import Document
from streamreg.model.model import WeightsSource

_OUTNUMBERED = 10  # times the earlier rows, by when they no longer matter
_ROWS_TO_JUDGE = 1000


@dataclass(frozen=True)
class Origin:
    rows: int  # behind that model
    weights: WeightsSource  # with which it predicted
    is_in_reference: bool  # whether the reference went on from its sums
    classes: int  # that it knew

    def keeps_to_online(self, new_rows: int, classes: int) -> bool:
        """Whether the reference may still be worse than that model: it lacks its rows, or had lost to its learner."""
        if not self.is_in_reference or classes > self.classes:  # its sums tell nothing of a later class
            return new_rows < _OUTNUMBERED * self.rows
        return self.weights == "online" and new_rows < _ROWS_TO_JUDGE

    def document(self) -> Document:
        return {
            "rows": self.rows,
            "weights": self.weights,
            "in_reference": self.is_in_reference,
            "classes": self.classes,
        }

    @classmethod
    def from_document(cls, document: Document | None) -> "Origin | None":
        if document is None:
            return None
        return cls(int(document["rows"]), document["weights"], bool(document["in_reference"]), int(document["classes"]))
