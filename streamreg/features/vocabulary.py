"""The words by which cells are read. A model keeps its own, so that it reads as it did when it was fitted."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from streamreg.sources import spelling


@dataclass(frozen=True)
class Vocabulary:
    """All in lower case but `names`. Cells are trimmed and compared in any case."""

    missing_levels: frozenset[str] = spelling.MISSING
    missing_numbers: frozenset[str] = spelling.NOT_NUMBERS
    true: frozenset[str] = spelling.TRUE | {"t", "y", "1", "1.0"}
    false: frozenset[str] = spelling.FALSE | {"f", "n", "0", "0.0"}
    na: frozenset[str] = frozenset()  # the user's own spellings of missing, for any column
    names: frozenset[str] = frozenset(["Na", "Nan"])  # spelt just so, these are sodium and a place, so levels

    def with_na(self, words: Iterable[str]) -> "Vocabulary":
        na = self.na | {word.strip().lower() for word in words}
        return replace(self, na=na, names=frozenset(name for name in self.names if name.lower() not in na))
