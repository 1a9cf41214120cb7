"""What a checkpoint keeps of the rows that were learned: a few hashes for each file, table or partition."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

WINDOW_ROWS = 1 << 20  # hashes are worked on so many at a time
MODULUS = 1 << 64
_BASE = 0x2545F4914F6CDD1D
_MOST_SPACED = 64
EDGE_ROWS = 8
_MOST_TURNS = 16
TARGET_MASK = 0xFFFF  # the bits of a row's hash that are of its target


def digest_of(hashes: np.ndarray, rows_before: int = 0) -> int:
    """A polynomial, so that it depends on the rows' order and not on how they were cut into pieces."""
    digest = 0
    for start in range(0, len(hashes), WINDOW_ROWS):
        window = hashes[start : start + WINDOW_ROWS]
        powers = np.full(len(window), _BASE, np.uint64).cumprod()
        digest += int(window @ powers) * pow(_BASE, rows_before + start, MODULUS)
    return digest % MODULUS


def edge_digests(hashes: np.ndarray) -> np.ndarray:
    """The digest of each run of `EDGE_ROWS` rows."""
    if len(hashes) < EDGE_ROWS:
        return hashes[:0]
    return np.correlate(hashes, np.full(EDGE_ROWS, _BASE, np.uint64).cumprod())


@dataclass
class Stretch:
    """Rows that were learned one after another from one place."""

    source: str  # its key in a position
    rows: int = 0
    digest: int = 0
    total: int = 0  # the sum of the hashes, which no order changes
    stride: int = 1
    spaced: list[int] = field(default_factory=list)  # the hash of one row in each stride
    first: list[int] = field(default_factory=list)
    last: list[int] = field(default_factory=list)
    # The row and hash of the last rows whose target differs from the one before. They catch a rare class.
    turns: list[list[int]] = field(default_factory=list)
    passed_over: bool = False  # by --overlap skip, so they repeat other stretches

    def extend(self, hashes: np.ndarray) -> None:
        targets = np.append(np.array(self.last[-1:] or hashes[:1], np.uint64), hashes).astype(np.uint16)
        turns = np.flatnonzero(targets[1:] != targets[:-1])[-_MOST_TURNS:].tolist()
        self.turns = (self.turns + [[self.rows + row, int(hashes[row])] for row in turns])[-_MOST_TURNS:]
        while self.rows + len(hashes) > self.stride * _MOST_SPACED:
            self.stride *= 2
            self.spaced = self.spaced[::2]
        self.spaced += hashes[-self.rows % self.stride :: self.stride].tolist()
        self.first = (self.first + hashes[:EDGE_ROWS].tolist())[:EDGE_ROWS]
        self.last = (self.last + hashes[-EDGE_ROWS:].tolist())[-EDGE_ROWS:]
        self.digest = (self.digest + digest_of(hashes, self.rows)) % MODULUS
        self.total = (self.total + int(hashes.sum())) % MODULUS
        self.rows += len(hashes)

    def probes(self) -> dict[int, int]:
        """The hashes that were kept, by row and in order."""
        spaced = dict(zip(range(0, self.rows, self.stride), self.spaced, strict=True))
        edges = dict(enumerate(self.first)) | dict(enumerate(self.last, self.rows - len(self.last)))
        return dict(sorted((spaced | edges).items()))

    def has_steady_target(self) -> bool:
        """Whether seven rows in eight have the same target."""
        targets = self._targets()
        return 8 * max(targets.values()) >= 7 * targets.total()

    def unusual_rows(self) -> list[int]:
        """The hashes of the turns to another target than the commonest."""
        [(usual, _)] = self._targets().most_common(1)
        return [turn for _, turn in self.turns if turn & TARGET_MASK != usual]

    def _targets(self) -> Counter[int]:
        return Counter(probe & TARGET_MASK for probe in self.probes().values())


@dataclass
class Ledger:
    stretches: list[Stretch] = field(default_factory=list)
    settled: int = 0  # how many of them are from runs that reached their end

    @property
    def rows(self) -> int:
        return sum(stretch.rows for stretch in self.stretches)

    def document(self) -> dict[str, Any]:
        return {"stretches": list(map(vars, self.stretches)), "settled": self.settled}

    @classmethod
    def from_document(cls, document: dict[str, Any] | None) -> Self:
        if document is None:
            return cls()
        return cls([Stretch(**entry) for entry in document["stretches"]], document["settled"])
