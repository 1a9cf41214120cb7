"""The two classes of a logistic model."""

import re
from dataclasses import dataclass, field

from streamreg.core.errors import StreamregError, excerpt
from streamreg.sources import spelling

_ALL, _NONE = re.compile(r"100([.,]0*)? ?%"), re.compile(r"0([.,]0*)? ?%")
_ZERO_OR_ONE = re.compile(r"[01]|(0|100)([.,]0*)? ?%")


def _identity(label: str) -> str:
    """Yes, yes and TRUE are one class."""
    word = label.strip().casefold()
    if word in spelling.TRUE or word in ("1.0", "+1") or _ALL.fullmatch(word):
        return "1"
    if word in spelling.FALSE or word == "0.0" or _NONE.fullmatch(word):
        return "0"
    return word


def _as_number(label: str) -> float | None:
    try:
        return float(_identity(label))
    except ValueError:
        return None


def _sorts_after(label: str, other: str) -> bool:
    """Numbers and booleans compare by value. If either label is some other word, both compare as text."""
    number, other_number = _as_number(label), _as_number(other)
    if number is None or other_number is None:
        return (label.casefold(), label) > (other.casefold(), other)
    return number > other_number


@dataclass
class Labels:
    wanted: str | None  # as the positive class
    names: list[str] = field(default_factory=list)  # in order of arrival
    is_open: bool = False  # whether there may be more than two
    order: list[str] = field(default_factory=list)  # of an ordered category
    keeps_case: bool = False  # whether AA and aa are two classes

    @property
    def is_complete(self) -> bool:
        return len(self.names) >= 2 and not self.is_open

    @property
    def may_be_shares(self) -> bool:
        """Whether the classes so far are the numbers 0 and 1, so that a later target may lie between them."""
        is_plain = self.wanted is None and not self.is_open and not self.order
        return is_plain and all(map(_ZERO_OR_ONE.fullmatch, self.names))

    def index(self, label: str) -> int | None:
        if self.keeps_case:
            return self.names.index(label) if label in self.names else None
        identity = _identity(label)
        for k, name in enumerate(self.names):
            if _identity(name) == identity:
                return k
        return None

    def meet(self, labels: list[str], target: str) -> None:
        """Take the first two classes among these labels of the column `target`."""
        for label in labels:
            if label and not self.is_complete and self.index(label) is None:
                self.names.append(label)
        if len(self.names) == 2 and self.wanted is not None and self.index(self.wanted) is None:
            raise StreamregError(
                f"--positive is {excerpt(self.wanted)}, but the classes of {excerpt(target)} are "
                f"{excerpt(self.names[0])} and {excerpt(self.names[1])}; name one of them"
            )

    @property
    def positive(self) -> int:
        """Which of `names` is the positive class. While there is only one, this is a guess."""
        if self.wanted is not None:
            return 0 if self.index(self.wanted) == 0 else 1
        ranks = [self.order.index(name) for name in self.names if name in self.order]
        if len(ranks) == len(self.names) == 2:
            return 1 if ranks[1] > ranks[0] else 0
        if len(ranks) == len(self.names) == 1:
            return 0 if ranks[0] == len(self.order) - 1 else 1
        if len(self.names) == 2:
            return 1 if _sorts_after(self.names[1], self.names[0]) else 0
        if self.names and _identity(self.names[0]) in ("1", "y", "t"):
            return 0
        return 1

    def agrees_with(self, other: "Labels") -> bool:
        """Whether both have the same positive class and the same negative one, however they are spelt."""
        pairs = zip(self.summary().values(), other.summary().values(), strict=True)
        return all(_identity(ours or "") == _identity(theirs or "") for ours, theirs in pairs)

    def summary(self) -> dict[str, str | None]:
        names: list[str | None] = [*self.names, None, None]
        return {"negative": names[1 - self.positive], "positive": names[self.positive]}
