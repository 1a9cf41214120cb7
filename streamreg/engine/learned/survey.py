"""A resumed run's look at its source, before it learns: which rows are known, and which are in doubt."""

import bisect
import itertools
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamreg.core import atomic
from streamreg.core.errors import StreamregError
from streamreg.engine.learned.search import Match, Search, Span, between, joined
from streamreg.engine.ledger import Ledger, Stretch
from streamreg.sources.position import Rewritten

_DASK_KEY = "dask:"
TABLE_KEYS = ("table:", _DASK_KEY)  # marks that rest on a sample or a name, where the ledger knows each row
# So many cases that keep a rare target show that rows are old. It takes more where cases are known to recur.
_FEWEST_KEPT = 2
_FEWEST_KEPT_IF_RECURRING = 8


class Hashed(NamedTuple):
    """The rows of a piece."""

    source: str  # its key in a position
    name: str  # of its file, table or partition
    hashes: np.ndarray


class _Part(NamedTuple):
    source: str
    name: str
    span: Span


def lacks_dask_rows(ledger: Ledger, marked: set[str]) -> bool:
    """Whether a Dask frame was learned without a ledger, and none has been decided on since."""
    is_noted = any(stretch.source.startswith(_DASK_KEY) for stretch in ledger.stretches)
    return not is_noted and any(key.startswith(_DASK_KEY) for key in marked)


def _rows_in(spans: list[Span]) -> int:
    return sum(end - start for start, end in joined(spans))


class Survey:
    """Of the `marked` keys, `intact` are of files that still start as they did. `rewritten` names the others."""

    def __init__(
        self, ledger: Ledger, marked: set[str], intact: set[str], rewritten: dict[str, str], overlap: str | None
    ) -> None:
        self.ledger = ledger
        self.marked = marked
        self.intact = intact
        self.rewritten = rewritten
        self.overlap = overlap
        # A run that was cut short must end as an unbroken one, which learns all that it is given.
        unsettled = [stretch for stretch in ledger.stretches[ledger.settled :] if stretch.source not in intact]
        self._once = set(map(id, unsettled))
        self.stretches = ledger.stretches[: ledger.settled] + unsettled
        self._parts: list[_Part] = []

    def known_rows(self, pieces: Iterable[Hashed]) -> dict[str, list[Span]]:
        """For each source, the rows to pass over, counted from its mark."""
        # The hashes may not fit in memory.
        with atomic.writing(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
            for piece in pieces:
                file.write(piece.hashes.data)
                self._note(piece)
            if not self._parts:
                return {}
            file.flush()
            hashes = np.asarray(np.memmap(file, np.uint64, "r"))
            spans = self._decide(hashes)
        return self._by_source(spans)

    def _note(self, piece: Hashed) -> None:
        start = self._parts[-1].span.end if self._parts else 0
        end = start + len(piece.hashes)
        if self._parts and self._parts[-1][:2] == piece[:2]:
            start = self._parts.pop().span.start
        self._parts.append(_Part(piece.source, piece.name, Span(start, end)))

    def _part_at(self, row: int) -> _Part:
        return self._parts[bisect.bisect(self._parts, row, key=lambda part: part.span.end)]

    def _was_appended(self, stretch: Stretch, row: int) -> bool:
        """Rows after a file's mark are new, though they repeat its earlier ones."""
        return stretch.source in self.intact and stretch.source == self._part_at(row).source

    def _lies_beside(self, stretch: Stretch, row: int) -> bool:
        """Whether the row is in a file, while the stretch is still in its own: the daily update."""
        return stretch.source in self.intact and not self._part_at(row).source.startswith(TABLE_KEYS)

    def _is_new_file(self, source: str) -> bool:
        return source not in self.marked and not source.startswith(TABLE_KEYS)

    def _decide(self, hashes: np.ndarray) -> list[Span]:
        known: list[Span] = []
        doubtful: list[Span] = []
        if self.stretches:
            known, doubtful = self._compare(Search(hashes, [part.span for part in self._parts], self.stretches))
        source = self._parts[0].source
        if lacks_dask_rows(self.ledger, self.marked) and source.startswith(_DASK_KEY) and source not in self.marked:
            if self.overlap is None:
                raise StreamregError(
                    "an earlier version learned from another Dask frame, and kept nothing to know its rows by; pass "
                    "--overlap learn if this frame has only new rows, or --overlap skip to pass over all of it. If it "
                    "has both old and new rows, give only the new ones, or start afresh with --overwrite"
                )
            doubtful = between(known, len(hashes))
        if self.overlap is None and doubtful:
            rows = _rows_in(known + doubtful) - _rows_in(known)
            raise StreamregError(
                f"{self._part_at(doubtful[0].start).name} has rows that seem to have been learned, but they cannot "
                f"be told from new ones for certain; pass --overlap skip to pass over all {rows:,} that are in doubt, "
                "or --overlap learn if they are new. To learn corrected rows, start afresh with --overwrite"
            )
        if self.overlap != "skip":
            return known
        for start, end in joined(doubtful):  # noted as they are now, so that the next run need not ask again
            stretch = Stretch(self._part_at(start).source, passed_over=True)
            stretch.extend(hashes[start:end])
            self.ledger.stretches.append(stretch)
        return joined(known + doubtful)

    def _compare(self, search: Search) -> tuple[list[Span], list[Span]]:
        """The rows that were learned, and those that may have been."""
        matches = [match for match in search.exact(self._once) if not self._was_appended(match.stretch, match.start)]
        known, doubtful = self._weigh(matches, search)
        found = {id(match.stretch) for match in matches if any(s.start <= match.start < s.end for s in known)}
        unfound = [stretch for stretch in self.stretches if id(stretch) not in found]
        missing = [stretch for stretch in unfound if not self._lies_beside(stretch, 0)]
        gaps = between(known, len(search.hashes))
        for gap in gaps:
            if not search.is_reordering(gap, missing):
                continue
            if search.is_varied(gap) and search.has_varied_targets(gap):
                known.append(gap)
                missing, unfound = [], [stretch for stretch in unfound if self._lies_beside(stretch, 0)]
            elif search.is_varied(gap) or (search.is_telling(gap) and len(missing) > 1):
                doubtful.append(gap)
        gaps = between(joined(known), len(search.hashes))
        for stretch in unfound if gaps else []:
            span = search.resembling(stretch, gaps, self._lies_beside(stretch, 0))
            if span and not self._was_appended(stretch, span.start) and not self._recurs(stretch, span, search):
                doubtful.append(span)
        changed = [stretch.source for stretch in missing if stretch.source in self.rewritten]
        if self.overlap is None and changed:
            raise Rewritten(self.rewritten[changed[0]], can_decide=True)
        return joined(known), doubtful

    def _recurs(self, stretch: Stretch, span: Span, search: Search) -> bool:
        """Whether another file or table has the same cases observed anew, whose targets would mostly be equal."""
        part = self._part_at(span.start)
        if part.source == stretch.source:
            return False
        kept, changed = search.unusual_targets(stretch, span)
        if changed > max(1, kept // 4):
            return True
        is_whole = span == part.span and span.end - span.start == stretch.rows
        is_beside = self._lies_beside(stretch, span.start)
        is_recurring = search.has_recurring_cases(stretch)
        if not stretch.has_steady_target():
            return is_beside and (is_whole or is_recurring) and not search.has_varied_targets(span)
        if kept >= (_FEWEST_KEPT_IF_RECURRING if is_recurring else _FEWEST_KEPT):
            return False
        if is_beside:
            return is_whole or is_recurring or changed > kept
        # A table is named after its first row. If the model sees no change there, a column such as the date has one.
        has_same_first_row = int(search.hashes[span.start]) == stretch.first[0]
        return is_whole and (has_same_first_row or (is_recurring and not search.differs_only_at_start(stretch, span)))

    def _weigh(self, matches: list[Match], search: Search) -> tuple[list[Span], list[Span]]:
        """The matches that are certain, and those that could be chance but probably are not."""
        known, doubtful = [], []
        for _, group in itertools.groupby(matches, lambda match: self._part_at(match.start).source):
            in_source = list(group)
            for span in joined(in_source):
                inside = [match for match in in_source if span.start <= match.start < span.end]
                if search.has_varied_targets(span) or self._is_same_table(inside[0]):
                    known.append(span)
                elif all(self._lies_beside(match.stretch, match.start) for match in inside):
                    continue
                elif search.is_telling(span) or not search.has_common_rows():
                    doubtful.append(span)
        return joined(known), doubtful

    def _is_same_table(self, match: Match) -> bool:
        """A table's key rests on all of its columns. A file's is only a name, which new rows may take over."""
        part = self._part_at(match.start)
        is_in_place = part.source == match.stretch.source and part.span.start == match.start
        return is_in_place and part.source.startswith(TABLE_KEYS)

    def _by_source(self, spans: list[Span]) -> dict[str, list[Span]]:
        by_source: dict[str, list[Span]] = defaultdict(list)
        firsts: dict[str, int] = {}
        for source, _, part in self._parts:
            if self.overlap == "learn" and self._is_new_file(source):
                continue
            first = firsts.setdefault(source, part.start)
            for span in spans:
                start, end = max(span.start, part.start), min(span.end, part.end)
                if start < end:
                    by_source[source].append(Span(start - first, end - first))
        return {source: joined(found) for source, found in by_source.items()}
