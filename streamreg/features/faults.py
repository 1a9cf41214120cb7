"""The bad rows of a batch: why each is bad, and whether it stops the run or is counted."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamreg.core.errors import StreamregError, excerpt
from streamreg.core.tally import Tally
from streamreg.features import cells, kinds
from streamreg.features.advice import skip_advice
from streamreg.features.lending import Recalled, misplacement
from streamreg.features.schema import Schema
from streamreg.sources import spelling
from streamreg.sources.base import Batch

_EXPECTED = {kinds.BOOLEAN: "true or false", kinds.TIME: "a date with a clear day and month, such as 2024-01-31"}
_AMBIGUOUS = (
    "is ambiguous, since its mark could set off decimals or thousands; "
    "give --decimal . or --decimal , (the decimal mark)"
)


class Fault(NamedTuple):
    """Bad rows of one kind."""

    rows: np.ndarray  # a mask
    reason: str
    describe: Callable[[int], str]  # what follows a row's place in its message


class Exclusion(NamedTuple):
    """Rows that are not used, whether they are bad or only incomplete."""

    rows: np.ndarray  # a mask
    reason: str


class Faults:
    """Gathers a batch's bad rows while it is parsed."""

    def __init__(self, schema: Schema, batch: Batch) -> None:
        self.schema = schema
        self.batch = batch
        self.found = _source_faults(batch)
        self.unscorable: list[Exclusion] = []

    def add(self, rows: np.ndarray, reason: str, name: str, problem: str) -> None:
        """These rows have a bad cell in the column `name`."""
        if not rows.any():
            return
        column = self.batch.columns[name]

        def describe(row: int) -> str:
            return f", column {excerpt(name)}: {excerpt(column[row])} {problem}"

        self.found.append(Fault(rows, reason, describe))

    def add_unreadable(self, name: str, rows: np.ndarray) -> None:
        kind = self.schema.kinds.get(name, kinds.TIME)
        if kind not in _EXPECTED:
            text = cells.as_text(self.batch.columns[name])
            sign, foreign = spelling.other_currencies(text, self.schema.currencies.get(name))
            self.add(foreign, "mixed currencies", name, f"is among amounts in {sign}; convert them to one currency")
            rows = rows & ~foreign
            text = spelling.undecorated(text)
            ambiguous = rows & spelling.is_number(text, ".") & spelling.is_number(text, ",")
            self.add(ambiguous, "ambiguous number", name, _AMBIGUOUS)
            rows = rows & ~ambiguous
        expected = _EXPECTED.get(kind, "a number")
        remedy = "mend it or name it with --na"
        if name == self.schema.target and self.schema.labels is not None:
            remedy = "lag and trailing take classes that are numbers, or true and false"
        if name not in self.schema.roles:
            remedy += ", or use -c"
        self.add(rows, "unreadable value", name, f"is not {expected}; {remedy}")

    def add_misplaced(self, recalled: Recalled) -> None:
        for reason, rows in recalled.misplaced.items():
            if rows.any():
                problem = misplacement(reason, bool(self.schema.by))
                self.found.append(Fault(rows, reason, functools.partial(_whatever_the_row, problem)))

    def stop_at_first(self) -> None:
        if self.found:
            first = min(self.found, key=lambda fault: fault.rows.argmax())
            row = int(first.rows.argmax())
            advice = skip_advice(first.reason, int(first.rows.sum()), self.batch.rows)
            raise StreamregError(f"{self.batch.where(row)}{first.describe(row)}{advice}")

    def tally_with_examples(self) -> Tally:
        tally = Tally(self.batch.rows)
        for fault in self.found:
            examples = tally.examples.setdefault(fault.reason, [])
            for row in np.flatnonzero(fault.rows):
                if not tally.wants_example(fault.reason):
                    break
                examples.append(self.batch.where(int(row)) + fault.describe(int(row)))
        return tally

    def exclusions(self) -> list[Exclusion]:
        return [Exclusion(fault.rows, fault.reason) for fault in self.found]

    def mask(self) -> np.ndarray:
        return functools.reduce(np.logical_or, (fault.rows for fault in self.found), np.zeros(self.batch.rows, bool))


def _whatever_the_row(problem: str, row: int) -> str:
    return problem


def _source_faults(batch: Batch) -> list[Fault]:
    """The bad rows that the source found while it decoded them."""

    def describe(row: int) -> str:
        _, message = batch.faults[row]
        return ": " + message

    masks: dict[str, np.ndarray] = {}
    for row, (reason, _) in batch.faults.items():
        if reason not in masks:
            masks[reason] = np.zeros(batch.rows, bool)
        masks[reason][row] = True
    return [Fault(rows, reason, describe) for reason, rows in masks.items()]
