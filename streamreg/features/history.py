"""The rows that `lag` and `trailing` can still reach. They change in stream order, a batch at a time."""

import copy
from collections import Counter
from typing import NamedTuple

import numpy as np

from streamreg.core import limits
from streamreg.core.errors import StreamregError
from streamreg.features import leaps, recall
from streamreg.features.advice import skip_advice
from streamreg.features.awaited import Awaited, Pairing
from streamreg.features.factors import evaluate
from streamreg.features.lending import OUT_OF_ORDER, REPEATED_TIME, Lent, Recalled, misplacement
from streamreg.features.levels import Coded
from streamreg.features.past import reads, shorter_than_delay
from streamreg.features.recent import RecentRows
from streamreg.features.schema import Schema

OPENING_ROWS = 32
# What follows each count in the summary.
ODDITIES = {
    "tied": "rows have the same time as the row before, and lag and trailing take them as one series; "
    "if they are of several, name their column with --by",
    "untimed": "rows have no time, so their lag and trailing are missing",
    "leapt": "rows have a time far ahead of the rows around them, so lag and trailing left them out",
    "rewound": "rows that came with the model are not before the first new row, so lag and trailing left them out",
}


class _Places(NamedTuple):
    """Where a batch's records are."""

    met: np.ndarray  # the numbers of their groups
    groups: np.ndarray  # each record's index into those
    rows: np.ndarray  # its row of the table, or -1


class History:
    def __init__(self, schema: Schema) -> None:
        self.pasts, self.target, self.delay = schema.pasts, schema.target, schema.delay
        self.is_timed = schema.looks_back_in_time
        self.reach = float(max(past.seconds for past in self.pasts))
        self.arguments = list({repr(past.argument): past.argument for past in self.pasts}.values())
        self.recent = RecentRows(recall.FIRST_VALUE + len(self.arguments))
        self.awaited = Awaited(schema.hold)
        self.now = -np.inf if self.delay.by_time else 0.0  # the clock of the delay
        self.oddities = Counter[str]()  # rows, by the keys of ODDITIES
        self.opening: dict[str, list[float]] = {}  # by column, the first rows, by which the same input is known again
        self.unmet = np.zeros(0, bool)  # the groups whose next row may lie before their last
        self.is_fixed = False  # whether it serves a model that learns no more
        self.epoch: History | None = None  # that of a later epoch under way

    @classmethod
    def of(cls, schema: Schema) -> "History | None":
        return cls(schema) if schema.pasts else None

    def continued(self, schema: Schema, is_fixed: bool = True) -> "History":
        """A copy for another input. Of each group, it keeps only the rows that lie before that input's first."""
        schema.check_pasts()  # its delay may be another
        history = History(schema)
        history.recent = RecentRows.unpacked(*self.recent.packed())
        history.opening, history.is_fixed = copy.deepcopy(self.opening), is_fixed
        history.unmet = np.ones(len(self.recent.names), bool)
        table = history.recent.table
        if history.delay.by_time:
            table[:, recall.CLOCK] = table[:, recall.TIME]
        elif history.delay == self.delay:
            history.now = self.now
        else:
            table[:, recall.CLOCK] = -np.inf
        return history

    def opens_with(self, numbers: dict[str, np.ndarray]) -> bool:
        """Whether the first rows of an input are those that this history began with, in the columns that both have."""
        shared = [(np.array(own), numbers[name]) for name, own in self.opening.items() if name in numbers]
        shared = [(own[: len(other)], other[: len(own)]) for own, other in shared if np.isfinite(other).any()]
        varies = any(len(np.unique(own)) > 1 for own, _ in shared)
        return varies and all(np.array_equal(own, other, equal_nan=True) for own, other in shared)

    def notes(self) -> list[str]:
        return [f"{self.oddities[key]:,} {text}" for key, text in ODDITIES.items() if self.oddities[key]]

    def advance(self, lent: Lent) -> Recalled:
        """Take in a batch. If that is refused, the history holds the same rows as before."""
        parts, start, count = [], 0, len(lent.usable)
        while start < count:
            rest = lent.part(slice(start, None)) if start else lent
            parts.append(self._take(rest))
            start += len(parts[-1].labels)
        return Recalled.joined(parts) if parts else self._take(lent)

    def _take(self, lent: Lent, ends_with_proof: bool = False) -> Recalled:
        """All the records, or those up to the first that proves its group's last time mistaken."""
        count = len(lent.usable)
        coded = (lent.groups or Coded(np.zeros(count, np.int32), [""])).take(None)
        names = coded.texts.dictionary_encode()  # two spellings may have become one name
        met, groups = self.recent.numbers(names.dictionary), np.asarray(names.indices).astype(np.int64)[coded.codes]
        is_row, pairing = np.ones(count, bool), None
        if lent.groups is not None:
            is_row &= ~lent.groups.missing()
        if lent.ids is not None and lent.bare is not None:
            targets = np.where(lent.labelled, lent.numbers.get(self.target, 0.0), np.nan)
            pairing = self.awaited.pair(lent.ids, targets, lent.bare, lent.faulty)
            is_row &= ~pairing.is_label & ~lent.faulty
        is_label = np.zeros(count, bool) if pairing is None else pairing.is_label
        times = np.full(count, np.nan) if lent.times is None else np.array(lent.times)
        self._rewind(met[groups[is_row]], times[is_row])

        takes_ties = not any(past.seconds and past.function == "lag" for past in self.pasts)
        ticks = lent.usable & ~(self.is_fixed & self.delay.by_time)  # no labels are held, so each group has its clock
        orders, ranks, stamps, new_rows, now = recall.place_rows(
            groups, is_row, times, ticks, self.recent.last(met), self.now, self.delay.by_time, self.is_timed, takes_ties
        )
        misplaced = {OUT_OF_ORDER: orders == recall.EARLIER, REPEATED_TIME: (orders == recall.SAME) & (ranks < 0)}
        _stop_at_misplaced(misplaced, lent)
        if misplaced[OUT_OF_ORDER].any() and not ends_with_proof:
            own_times = np.where(ranks >= 0, stamps[:, recall.TIME], times)
            proof = leaps.first_proof(
                self.recent, met[groups], own_times, ranks >= 0, misplaced[OUT_OF_ORDER], self.reach
            )
            if proof is not None:
                recalled = self._take(lent.part(slice(proof + 1)), ends_with_proof=True)
                self._drop_last_row(int(met[groups[proof]]))
                return recalled

        self.recent.make_room(met, new_rows)
        starts, ends = self.recent.bounds(met)
        places = _Places(met, groups, np.where(ranks < 0, -1, ends[groups] + ranks))
        inputs = np.column_stack(list(lent.inputs.values()))
        if pairing is not None:
            places = self._join_labels(pairing, places, inputs, list(lent.inputs))
        found = self._recall(lent, places, is_label, stamps, inputs)
        numbers = np.where(ranks < 0, -1, (self.recent.dropped(met) + ends - starts)[groups] + ranks)
        self._keep_needed(met, starts, ends + new_rows)

        self.now = now
        if pairing is not None:
            self.awaited.note(pairing, met[groups], numbers, inputs)
        self.oddities["tied"] += int(np.count_nonzero((orders == recall.SAME) & (ranks >= 0)))
        self.oddities["untimed"] += int(np.count_nonzero((orders == recall.UNTIMED) & (ranks < 0) & ~lent.faulty))
        if lent.times is None:
            for name, values in lent.numbers.items():
                opening = self.opening.setdefault(name, [])
                opening += values[: OPENING_ROWS - len(opening)].tolist()
        return Recalled({past.key: row for past, row in zip(self.pasts, found, strict=True)}, misplaced, is_label)

    def _drop_last_row(self, group: int) -> None:
        groups = np.array([group])
        starts, ends = self.recent.bounds(groups)
        self.recent.keep(groups, starts, ends - 1)
        self.awaited.displace(group, int((self.recent.dropped(groups) + ends - 1 - starts)[0]))
        self.oddities["leapt"] += 1

    def _rewind(self, groups: np.ndarray, times: np.ndarray) -> None:
        """At a group's first row in another input, forget the rows that are not before it."""
        is_new = (groups < len(self.unmet)) & np.isfinite(times)
        is_new[is_new] = self.unmet[groups[is_new]]
        if not is_new.any():
            return
        groups, firsts = np.unique(groups[is_new], return_index=True)
        times, (starts, ends) = times[is_new][firsts], self.recent.bounds(groups)
        counts_rows = self.delay.wait and not self.delay.by_time  # such a clock cannot be set back
        for k in np.flatnonzero(self.recent.last(groups)[:, recall.TIME] >= times):
            earlier = self.recent.table[starts[k] : ends[k], recall.TIME].searchsorted(times[k])
            ends[k] = starts[k] + (0 if counts_rows else earlier)
        self.oddities["rewound"] += int((self.recent.bounds(groups)[1] - ends).sum())
        self.recent.keep(groups, starts, ends)
        self.unmet[groups] = False

    def _join_labels(self, pairing: Pairing, places: _Places, inputs: np.ndarray, names: list[str]) -> _Places:
        """Give each label its row's place and other `inputs`, and each row the target of a label that came first."""
        if self.target not in names:
            return places
        target = names.index(self.target)
        targets, groups, rows = inputs[:, target].copy(), places.met[places.groups], places.rows
        labels, near = np.array(list(pairing.near.items()), np.int64).reshape(-1, 2).T
        groups[labels], rows[labels], inputs[labels] = groups[near], rows[near], inputs[near]
        if pairing.stored:
            labels = np.array(list(pairing.stored))
            groups[labels], numbers, inputs[labels] = map(np.array, zip(*pairing.stored.values(), strict=True))
            offsets = numbers - self.recent.dropped(groups[labels])
            rows[labels] = np.where(offsets < 0, -1, self.recent.bounds(groups[labels])[0] + offsets)
        targets[list(pairing.answered)] = list(pairing.answered.values())
        inputs[:, target] = targets
        return _Places(*np.unique(groups, return_inverse=True), rows)

    def _recall(
        self, lent: Lent, places: _Places, is_label: np.ndarray, stamps: np.ndarray, inputs: np.ndarray
    ) -> np.ndarray:
        """Write the rows after their groups' ends, and give each term's values."""
        columns = dict(zip(lent.inputs, inputs.T, strict=True))
        values = np.column_stack([evaluate(argument, columns) for argument in self.arguments])
        table, is_new = self.recent.table, (places.rows >= 0) & ~is_label
        table[places.rows[is_new]] = np.hstack([stamps, values])[is_new]
        terms = np.empty((len(self.pasts), recall.IS_LATE + 1))
        for term, past in zip(terms, self.pasts, strict=True):
            term[recall.COLUMN] = recall.FIRST_VALUE + self.arguments.index(past.argument)
            term[recall.IS_MEAN], term[recall.IS_LATE] = past.function == "trailing", reads(past, self.target)
            term[recall.ROWS], term[recall.SECONDS] = past.rows, past.seconds
        starts, _ = self.recent.bounds(places.met)
        found, too_soon = recall.recall(
            table, starts, places.groups, places.rows, is_label, values, terms, float(self.delay.wait)
        )
        for past, record in zip(self.pasts, too_soon.tolist(), strict=True):
            is_in_other_unit = bool(past.seconds) != self.delay.by_time
            if record >= 0 and is_in_other_unit and not self.is_fixed:
                raise shorter_than_delay(past, self.target, self.delay, f"{lent.where(record)}: ")
        return found

    def _keep_needed(self, groups: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
        rows = max(1, *(past.rows for past in self.pasts))  # the last one shows whether the next is in order
        trusted = np.maximum(ends - 1, starts)  # the last time may prove mistaken
        firsts = recall.first_needed(self.recent.table, starts, trusted, rows, self.reach)
        _, old_ends = self.recent.bounds(groups)
        held = self.recent.held + int((ends - old_ends).sum() - (firsts - starts).sum())
        most = min(limits.HISTORY_ROWS, limits.HISTORY_CELLS // self.recent.table.shape[1])
        if held > most:
            raise StreamregError(
                f"lag and trailing would keep more than {most:,} earlier rows, over all groups; shorten the longest"
            )
        self.recent.keep(groups, firsts, ends)


def _stop_at_misplaced(misplaced: dict[str, np.ndarray], lent: Lent) -> None:
    firsts = [(int(rows.argmax()), reason) for reason, rows in misplaced.items() if rows.any()]
    if firsts and not lent.skips:
        row, reason = min(firsts)
        advice = skip_advice(reason, int(misplaced[reason].sum()), len(lent.usable))
        raise StreamregError(f"{lent.where(row)}{misplacement(reason, lent.groups is not None)}{advice}")
