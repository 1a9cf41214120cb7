"""Finding learned stretches among the hashes of the rows that a resumed run is given."""

import bisect
import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from streamreg.engine.learned.hashing import TARGET_BITS
from streamreg.engine.ledger import EDGE_ROWS, MODULUS, TARGET_MASK, WINDOW_ROWS, Stretch, digest_of, edge_digests

_SHIFT = int(TARGET_BITS)
_MOST_PLACES = 64  # that are noted for one hash; a row that is more common proves nothing
_SAMPLE_ROWS = 1 << 16
# Equal rows are no accident if so many of them differ, or if they change so often from one to the next.
_TELLING_ROWS = 8
_TELLING_CHANGES = 32
_FEWEST_HITS = 4
_FEWEST_ALIGNED = 32
_TELLING_BITS = 40  # of surprise, in rows that equal a stretch's end


class Span(NamedTuple):
    start: int
    end: int


class Match(NamedTuple):
    start: int
    end: int
    stretch: Stretch


class Search:
    """`parts` are where each file, table or partition lies in `hashes`."""

    def __init__(self, hashes: np.ndarray, parts: list[Span], stretches: list[Stretch]) -> None:
        self.hashes = hashes
        self.parts = parts
        self.stretches = stretches
        self._places = self._find_probes()
        self._ends = self._find_ends()
        self._sample = np.sort(hashes[:_SAMPLE_ROWS])
        learned = (stretch for stretch in stretches if not stretch.passed_over)
        self._times_learned = Counter(probe >> _SHIFT for stretch in learned for probe in stretch.probes().values())
        features = hashes[:_SAMPLE_ROWS] >> TARGET_BITS
        counts = np.unique(features, return_counts=True)[1]
        self._equal_pairs = int((counts * (counts - 1)).sum())
        self._pairs = len(features) * (len(features) - 1)

    def _find_probes(self) -> dict[int, list[int]]:
        """The rows that have the features of a probe, by the hash of those."""
        probed = {probe >> _SHIFT for stretch in self.stretches for probe in stretch.probes().values()}
        probed |= {turn >> _SHIFT for stretch in self.stretches for _, turn in stretch.turns}
        return self._find(probed, lambda start: self.hashes[start : start + WINDOW_ROWS] >> TARGET_BITS)

    def _find_ends(self) -> dict[int, list[int]]:
        """The rows that start a run like a stretch's last rows, by the digest of those."""
        ends = {digest_of(np.array(stretch.last, np.uint64)) for stretch in self.stretches}
        return self._find(ends, lambda start: edge_digests(self.hashes[start : start + WINDOW_ROWS + EDGE_ROWS - 1]))

    def _find(self, keys: set[int], keys_from: Callable[[int], np.ndarray]) -> dict[int, list[int]]:
        """The first rows that have each key. `keys_from` gives the keys of a window's rows."""
        wanted = np.array(sorted(keys), np.uint64)
        places: dict[int, list[int]] = defaultdict(list)
        for start in range(0, len(self.hashes), WINDOW_ROWS):
            window = keys_from(start)
            nearest = np.minimum(wanted.searchsorted(window), len(wanted) - 1)
            rows = np.flatnonzero(wanted[nearest] == window)
            rows = rows[window[rows].argsort(kind="stable")]
            values, firsts = np.unique(window[rows], return_index=True)
            for value, group in zip(values.tolist(), np.split(rows + start, firsts)[1:], strict=True):
                places[value] += group[: _MOST_PLACES - len(places[value])].tolist()
        return places

    def _ends_of(self, stretch: Stretch) -> list[int]:
        return [place + EDGE_ROWS for place in self._ends[digest_of(np.array(stretch.last, np.uint64))]]

    def exact(self, once: set[int]) -> list[Match]:
        """Whole stretches, in order. Those whose `id` is in `once` are found once at most."""
        by_first_row = defaultdict(list)
        for stretch in sorted(self.stretches, key=lambda stretch: -stretch.rows):
            by_first_row[stretch.first[0]].append(stretch)
        starts = [part.start for part in self.parts]
        starts += [row for first in by_first_row for row in self._places[first >> _SHIFT]]
        for stretch in self.stretches:  # a common first row has too many places to note
            starts += [max(end - stretch.rows, 0) for end in self._ends_of(stretch)]
        heapq.heapify(starts)
        followers = {id(stretch): follower for stretch, follower in itertools.pairwise(self.stretches)}
        matches: list[Match] = []
        while starts:
            start = heapq.heappop(starts)
            if start >= len(self.hashes) or (matches and start < matches[-1].end):
                continue
            candidates = by_first_row.get(int(self.hashes[start]), [])
            follower = followers.get(id(matches[-1].stretch)) if matches else self.stretches[0]
            likeliest_first = sorted(candidates, key=lambda stretch: stretch is not follower)
            found = next((stretch for stretch in likeliest_first if self._is_at(stretch, start)), None)
            if found is not None:
                matches.append(Match(start, start + found.rows, found))
                heapq.heappush(starts, start + found.rows)
                has_few_values = len(set(found.spaced)) < _TELLING_ROWS
                could_recur_by_chance = has_few_values or not self.has_varied_targets(Span(start, start + found.rows))
                if id(found) in once or could_recur_by_chance:
                    candidates[:] = [stretch for stretch in candidates if stretch is not found]
        return matches

    def _is_at(self, stretch: Stretch, start: int) -> bool:
        rows = self.hashes[start : start + stretch.rows]
        if len(rows) < stretch.rows or rows[:: stretch.stride].tolist() != stretch.spaced:
            return False
        return digest_of(rows) == stretch.digest

    def _window(self, span: Span) -> np.ndarray:
        return self.hashes[span.start : min(span.end, span.start + WINDOW_ROWS)]

    def is_telling(self, span: Span) -> bool:
        """Whether these rows are too varied to equal learned ones by chance."""
        return _varies(self._window(span))

    def has_varied_targets(self, span: Span) -> bool:
        """Whether the same cases, observed anew, would not have had these targets again."""
        return _varies(self._window(span) & np.uint64(TARGET_MASK))

    def has_common_rows(self) -> bool:
        """Whether rows repeat here anyway, so that a few familiar ones mean nothing."""
        return self._equal_pairs * _TELLING_ROWS > len(self.hashes[:_SAMPLE_ROWS])

    def is_reordering(self, span: Span, stretches: list[Stretch]) -> bool:
        """Whether the span holds just the rows of these stretches, in any order."""
        if span.end - span.start != sum(stretch.rows for stretch in stretches):
            return False
        if int(self.hashes[span.start : span.end].sum()) != sum(stretch.total for stretch in stretches) % MODULUS:
            return False
        # The sum is also the same if the targets have only moved to other rows.
        absent = np.array([probe for stretch in stretches for probe in stretch.probes().values()], np.uint64)
        for start in range(span.start, span.end, WINDOW_ROWS):
            absent = absent[~np.isin(absent, self._window(Span(start, span.end)))]
        return not len(absent)

    def is_varied(self, span: Span) -> bool:
        """Whether so many rows differ that other rows would not have the same counts by chance."""
        return len(np.unique(self._window(span))) >= _TELLING_CHANGES

    def has_recurring_cases(self, stretch: Stretch) -> bool:
        """Whether its features were learned more than once, so that meeting them again proves nothing."""
        probes = stretch.probes().values()
        recurring = sum(self._times_learned[probe >> _SHIFT] > 1 for probe in probes)
        return recurring >= min(_FEWEST_HITS, len(probes))

    def unusual_targets(self, stretch: Stretch, span: Span) -> tuple[int, int]:
        """How many of the cases with an unusual target still have it in the span, and how many have another."""
        kept = changed = 0
        for row in stretch.unusual_rows():
            now = {int(self.hashes[place]) for place in self._places[row >> _SHIFT] if _lies_in(place, [span])}
            kept += now == {row}
            changed += bool(now) and row not in now
        return kept, changed

    def differs_only_at_start(self, stretch: Stretch, span: Span) -> bool:
        first = digest_of(np.array(stretch.first[:1], np.uint64))
        return (first + digest_of(self.hashes[span.start + 1 : span.end], 1)) % MODULUS == stretch.digest

    def resembling(self, stretch: Stretch, gaps: list[Span], is_in_place: bool) -> Span | None:
        """Where in the `gaps` much of a stretch seems to be: changed, cut or in another order.

        It takes more to suspect a stretch that `is_in_place` still, since each day's file meets all of those.
        """
        fewest_hits = EDGE_ROWS if is_in_place else min(_FEWEST_HITS, max(stretch.rows - 1, 2))
        return (
            self._by_rare_rows(stretch, gaps, fewest_hits)
            or self._by_alignment(stretch, gaps)
            or self._by_end(stretch, gaps)
        )

    def _by_end(self, stretch: Stretch, gaps: list[Span]) -> Span | None:
        """A file or table that starts with the stretch's end, as an overlapping export does."""
        probes = sorted([*map(list, stretch.probes().items()), *stretch.turns])
        for end in reversed(self._ends_of(stretch)):
            place, shift = end - 1, end - stretch.rows
            part = self.parts[bisect.bisect(self.parts, place, key=lambda part: part.end)]
            shared = {row + shift: probe for row, probe in probes if row + shift >= part.start}
            expected = np.array(list(shared.values()), np.uint64)
            is_equal = _lies_in(place, gaps) and np.array_equal(self.hashes[list(shared)], expected)
            if is_equal and self._surprise(expected) >= _TELLING_BITS:
                return Span(max(shift, part.start), end)
        return None

    def _surprise(self, rows: np.ndarray) -> float:
        """In bits, at meeting these rows by chance. A row that repeats the one before adds none."""
        rows = rows[np.append(True, rows[1:] != rows[:-1])]
        counts = self._sample.searchsorted(rows, "right") - self._sample.searchsorted(rows)
        return sum(math.log2(len(self._sample) / max(count, 1)) for count in counts.tolist())

    def _by_rare_rows(self, stretch: Stretch, gaps: list[Span], fewest_hits: int) -> Span | None:
        probes = stretch.probes()
        hits: dict[int, int] = {}  # for a row of the stretch, where it is now
        other_targets = 0
        for row, probe in probes.items():
            places = [place for place in self._places[probe >> _SHIFT] if _lies_in(place, gaps)]
            equal = [place for place in places if self.hashes[place] == probe]
            if equal:
                hits[row] = equal[0]
            elif places:
                other_targets += 1
        if other_targets > max(1, len(hits) // 10):  # the same cases were observed anew
            return None
        if len(hits) < fewest_hits + _FEWEST_HITS * self._chance_hits(probes):
            return None
        rows, places = list(hits), list(hits.values())
        lowest = next(part.start for part in self.parts if min(places) < part.end)
        highest = next(part.end for part in self.parts if max(places) < part.end)
        if places != sorted(places):
            return Span(lowest, highest)
        return Span(max(places[0] - rows[0], lowest), min(places[-1] + stretch.rows - rows[-1], highest))

    def _chance_hits(self, probes: dict[int, int]) -> float:
        """How many probes would have their features among as many new rows."""
        counts = Counter(probe >> _SHIFT for probe in probes.values()).values()
        equal_pairs = self._equal_pairs + sum(count * (count - 1) for count in counts)
        pairs = self._pairs + len(probes) * (len(probes) - 1)
        return equal_pairs / max(pairs, 1) * len(self.hashes) * len(probes)

    def _by_alignment(self, stretch: Stretch, gaps: list[Span]) -> Span | None:
        """Rows that are each common still show by their order, where a table or a gap starts."""
        probes = stretch.probes()
        commonest = max(Counter(probes.values()).values())
        if len(probes) < _FEWEST_ALIGNED or 4 * commonest > 3 * len(probes):
            return None
        rows, expected = np.array(list(probes)), np.array(list(probes.values()), np.uint64)
        for gap in gaps:
            starts = {gap.start, *(part.start for part in self.parts if gap.start < part.start < gap.end)}
            for start in sorted(start for start in starts if start + stretch.rows <= gap.end):
                if np.count_nonzero(self.hashes[start + rows] != expected) <= 1:
                    return Span(start, start + stretch.rows)
        return None


def _varies(values: np.ndarray) -> bool:
    changes = np.count_nonzero(values[1:] != values[:-1])
    return bool(changes >= _TELLING_CHANGES) or len(np.unique(values)) >= _TELLING_ROWS


def _lies_in(row: int, spans: list[Span]) -> bool:
    return any(span.start <= row < span.end for span in spans)


def joined(spans: Iterable[Span | Match]) -> list[Span]:
    """In order, with those that touch made one."""
    result: list[Span] = []
    for start, end in sorted((span.start, span.end) for span in spans):
        if result and start <= result[-1].end:
            result[-1] = Span(result[-1].start, max(end, result[-1].end))
        else:
            result.append(Span(start, end))
    return result


def between(spans: list[Span], rows: int) -> list[Span]:
    """What these ordered spans leave of so many rows."""
    starts = [0, *(span.end for span in spans)]
    ends = [*(span.start for span in spans), rows]
    return [Span(start, end) for start, end in zip(starts, ends, strict=True) if start < end]
