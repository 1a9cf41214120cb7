"""Whether a column whose leading values are all distinct repeats them later, as a panel sorted by date does."""

import pyarrow as pa
import pyarrow.compute as pc

from streamreg.features import kinds
from streamreg.features.vocabulary import Vocabulary

ROWS = 1_000_000  # how far to look, since a true identifier never ends the search
_KEPT = 100_000  # values of a column, against which the later ones are looked up


class Repeats:
    """Takes one column's cells in order, in bounded memory."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._kept: list[pa.Array] = []
        self._kept_count = 0
        self._later: list[pa.Array] = []
        self._later_count = 0
        self._recurrences = 0

    def add(self, column: pa.Array) -> None:
        text = kinds.present(column, self._vocabulary)
        room = _KEPT - self._kept_count
        if room:
            self._kept.append(text[:room])
            self._kept_count += len(self._kept[-1])
        self._later.append(text[room:])
        self._later_count += len(self._later[-1])
        if self._later_count >= 2 * _KEPT:  # each look-up builds its table anew, so they are few and large
            self._look_up()

    def _look_up(self) -> None:
        if self._later_count:
            is_known = pc.is_in(pa.concat_arrays(self._later), pa.concat_arrays(self._kept))
            self._recurrences += is_known.true_count
        self._later, self._later_count = [], 0

    def are_common(self) -> bool:
        if not self._kept_count:
            return False
        self._look_up()
        distinct = len(pa.concat_arrays(self._kept).unique())
        return distinct < kinds.NEARLY_ALL * (self._kept_count + self._recurrences)
