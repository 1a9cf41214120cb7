"""A resumed run's look at its source, before it learns: which rows are known, and which are in doubt."""

import bisect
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


class Hashed(NamedTuple):
    """The rows of a piece."""

    source: str  # its key in a position
    name: str  # of its file, table or partition
    hashes: np.ndarray


class _Part(NamedTuple):
    source: str
    name: str
    span: Span


class Survey:
    """`intact` are the keys of files that still start as they did. `rewritten` has the names of the others, by key."""

    def __init__(self, ledger: Ledger, intact: set[str], rewritten: dict[str, str], overlap: str | None) -> None:
        self.ledger = ledger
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
            spans = self._decide(Search(hashes, [part.span for part in self._parts], self.stretches))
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

    def _decide(self, search: Search) -> list[Span]:
        matches = [match for match in search.exact(self._once) if not self._was_appended(match.stretch, match.start)]
        known, doubtful = self._weigh(matches, search)
        found = {id(match.stretch) for match in matches if any(s.start <= match.start < s.end for s in known)}
        missing = [stretch for stretch in self.stretches if id(stretch) not in found]
        gaps = between(known, len(search.hashes))
        for gap in gaps:
            if search.is_reordering(gap, missing) and search.is_varied(gap):
                known.append(gap)
                missing = []
            elif search.is_reordering(gap, missing) and search.is_telling(gap) and len(missing) > 1:
                doubtful.append(gap)
        for stretch in missing if gaps else []:
            span = search.resembling(stretch, gaps)
            if span is not None and not self._was_appended(stretch, span.start):
                doubtful.append(span)
        changed = [stretch.source for stretch in missing if stretch.source in self.rewritten]
        if self.overlap is None and changed:
            raise Rewritten(self.rewritten[changed[0]], can_decide=True)
        if self.overlap is None and doubtful:
            raise StreamregError(
                f"{self._part_at(doubtful[0].start).name} has rows that seem to have been learned, but they cannot "
                "be told from new ones for certain; pass --overlap skip to pass over them, or --overlap learn if "
                "they are new. To learn corrected rows, start afresh with --overwrite"
            )
        if self.overlap != "skip":
            return joined(known)
        for start, end in joined(doubtful):  # noted as they are now, so that the next run need not ask again
            stretch = Stretch(self._part_at(start).source)
            stretch.extend(search.hashes[start:end])
            self.ledger.stretches.append(stretch)
        return joined(known + doubtful)

    def _weigh(self, matches: list[Match], search: Search) -> tuple[list[Span], list[Span]]:
        """The matches that are certain, and those that could be chance but probably are not."""
        in_place = [match for match in matches if self._is_in_place(match)]
        known, doubtful = [], []
        for span in joined(matches):
            if search.is_telling(span) or any(match.start == span.start for match in in_place):
                known.append(span)
            elif not search.has_common_rows():
                doubtful.append(span)
        return known, doubtful

    def _is_in_place(self, match: Match) -> bool:
        part = self._part_at(match.start)
        return part.source == match.stretch.source and part.span.start == match.start

    def _by_source(self, spans: list[Span]) -> dict[str, list[Span]]:
        by_source: dict[str, list[Span]] = defaultdict(list)
        firsts: dict[str, int] = {}
        for source, _, part in self._parts:
            first = firsts.setdefault(source, part.start)
            for span in spans:
                start, end = max(span.start, part.start), min(span.end, part.end)
                if start < end:
                    by_source[source].append(Span(start - first, end - first))
        return {source: joined(found) for source, found in by_source.items()}
