"""The classes of a target: two for a logistic model, or more for softmax."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streamreg.core import limits
from streamreg.core.classwise import Classes
from streamreg.core.errors import StreamregError, excerpt
from streamreg.sources import spelling

_STRAY_SHARE = 0.05  # of the rows
_YES_AND_NO = ({"1", "0"}, {"1", "-1"}, {"y", "n"}, {"t", "f"})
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


def usual_labels(counts: Mapping[str, int]) -> list[str] | None:
    """Of a yes/no or numeric target, given the rows of each label. Any others are slips, and no further classes.

    None for a target of names or of whole-number codes.
    """
    rows = sum(counts.values())
    for pair in _YES_AND_NO:
        answers = [label for label in counts if _identity(label) in pair]
        if set(map(_identity, answers)) == pair and sum(map(counts.__getitem__, answers)) >= (1 - _STRAY_SHARE) * rows:
            return answers
    numbers = {label: number for label in counts if label[-1].isdigit() and (number := _as_number(label)) is not None}
    has_fractions = not all(number.is_integer() for number in numbers.values())
    has_words = not all(any(map(str.isdigit, label)) for label in counts)  # 3+ is a code
    if 2 * sum(map(counts.__getitem__, numbers)) > rows and (has_fractions or has_words):
        return list(numbers)
    return None


@dataclass
class Labels:
    wanted: str | None  # as the positive class
    names: list[str] = field(default_factory=list)  # in order of arrival
    is_open: bool = False  # whether there may be more than two
    order: list[str] = field(default_factory=list)  # of an ordered category
    keeps_case: bool = False  # whether AA and aa are two classes
    is_softmax: bool = False  # whether that model was asked for, however few the classes
    most: float = limits.CLASSES
    _indices: dict[str, int] = field(default_factory=dict, init=False, compare=False)  # of the names, by their keys

    @property
    def is_multiclass(self) -> bool:
        return self.is_softmax or len(self.names) > 2

    @property
    def is_complete(self) -> bool:
        return len(self.names) >= 2 and not self.is_open

    def _key(self, label: str) -> str:
        return label if self.keeps_case else _identity(label)

    @property
    def may_be_shares(self) -> bool:
        """Whether the classes so far are the numbers 0 and 1, so that a later target may lie between them."""
        is_plain = self.wanted is None and not self.is_open and not self.order
        return is_plain and all(map(_ZERO_OR_ONE.fullmatch, self.names))

    def index(self, label: str) -> int | None:
        if len(self._indices) != len(self.names):
            self._indices = {self._key(name): k for k, name in reversed(list(enumerate(self.names)))}
        return self._indices.get(self._key(label))

    def keep_case(self) -> None:
        self.keeps_case, self._indices = True, {}

    def judge(self, counts: Mapping[str, int], target: str) -> None:
        """Settle whether there may be more than two classes, given the rows of each label."""
        usual = usual_labels(counts)
        self.is_open = usual is None
        self.meet(usual or [], target)

    def meet(self, labels: list[str], target: str) -> None:
        """Take the new classes among these labels of the column `target`, as far as there is room."""
        for label in labels:
            if not label or self.is_complete or self.index(label) is not None:
                continue
            if len(self.names) >= self.most:
                raise StreamregError(
                    f"{excerpt(target)} has more than {self.most:,} different labels, which is the limit on classes; "
                    "it may be an identifier, an amount or free text, and no target"
                )
            self._indices[self._key(label)] = len(self.names)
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

    def classes(self) -> Classes:
        """They sort as their ordered category does, or else by value if all are numbers, or else as text."""
        keys: list[Any] = [_as_number(name) for name in self.names]
        if set(self.names) <= set(self.order):
            keys = [self.order.index(name) for name in self.names]
        elif None in keys:
            keys = [(name.casefold(), name) for name in self.names]
        return Classes(list(self.names), sorted(range(len(keys)), key=keys.__getitem__))

    def agrees_with(self, other: "Labels") -> bool:
        """Whether both have the same positive class and the same negative one, however they are spelt."""
        if self.is_multiclass or other.is_multiclass:  # a row of a class that either lacks is not scored
            return self.is_multiclass == other.is_multiclass
        pairs = zip(self.summary().values(), other.summary().values(), strict=True)
        return all(_identity(ours or "") == _identity(theirs or "") for ours, theirs in pairs)

    def summary(self) -> dict[str, Any]:
        if self.is_multiclass:
            return {"labels": [self.names[index] for index in self.classes().order]}
        names: list[str | None] = [*self.names, None, None]
        return {"negative": names[1 - self.positive], "positive": names[self.positive]}
