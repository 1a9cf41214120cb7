"""The two classes of a logistic model."""

from dataclasses import dataclass, field

from streamreg.core.errors import StreamregError, shown
from streamreg.sources import spelling


def _identity(label: str) -> str:
    """Yes, yes and TRUE are one class."""
    word = label.strip().casefold()
    return (
        "1"
        if word in spelling.TRUE or word in ("1.0", "+1")
        else "0"
        if word in spelling.FALSE or word == "0.0"
        else word
    )


def _rank(label: str) -> tuple[int, float, str]:
    try:
        return 0, float(_identity(label)), ""
    except ValueError:
        return 1, 0.0, label.casefold()


@dataclass
class Labels:
    wanted: str | None  # as the positive class
    names: list[str] = field(default_factory=list)  # in order of arrival
    is_open: bool = False  # whether there may be more than two

    @property
    def is_complete(self) -> bool:
        return len(self.names) >= 2 and not self.is_open

    def index(self, label: str) -> int | None:
        known = [_identity(name) for name in self.names]
        return known.index(_identity(label)) if _identity(label) in known else None

    def meet(self, labels: list[str], target: str) -> None:
        for label in labels:
            if label and not self.is_complete and self.index(label) is None:
                self.names.append(label)
        if len(self.names) == 2 and self.wanted is not None and self.index(self.wanted) is None:
            raise StreamregError(
                f"--positive is {shown(self.wanted)}, but the classes of {shown(target)} are "
                f"{shown(self.names[0])} and {shown(self.names[1])}; name one of them"
            )

    @property
    def positive(self) -> int:
        """Which of `names` is the positive class. While there is only one, this is a guess."""
        if self.wanted is not None:
            return int(self.index(self.wanted) != 0)
        if len(self.names) == 2:
            ranks = [_rank(name) for name in self.names]
            if ranks[0][0] != ranks[1][0]:  # "yes" beside a word that is no boolean
                return int(self.names[1].casefold() > self.names[0].casefold())
            return int(ranks[1] > ranks[0])
        return int(not self.names or _identity(self.names[0]) not in ("1", "y", "t"))

    def summary(self) -> dict[str, str | None]:
        names: list[str | None] = [*self.names, None, None]
        return {"negative": names[1 - self.positive], "positive": names[self.positive]}
