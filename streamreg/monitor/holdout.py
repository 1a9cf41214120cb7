"""The loss ahead: how weights that were fixed some way back did on rows that they had not seen.

The stream is cut into segments, four in each doubling of its rows. The reference and a constant are fitted at the
start of each. The online weights are fixed there too, and every 4,096 rows in a longer one. The figures are of
the segments in the later half of the stream.
"""

import math
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from streamreg.core.block import Block
from streamreg.core.errors import StreamregError
from streamreg.core.groupwise import Groupwise
from streamreg.core.jit import inline, kernel
from streamreg.core.linear import Linear
from streamreg.families import switch
from streamreg.families.base import Family, Key
from streamreg.monitor.constants import rate_guess

# A segment has its first row and its constant, and then sums over the rows that were judged.
START, CONSTANT, ROWS, WEIGHT, DEVIATION, SQUARES, CONSTANT_LOSS, ONLINE_LOSS, REFERENCE_LOSS = range(9)
FIELDS = 9
# Of the latest rows: the online weights' `_edge` over the reference, and the two errors.
EDGE, ONLINE_ERROR, REFERENCE_ERROR = range(3)
LATEST_ROWS = 4096
FIRST_SEGMENT = 16
_EDGE_MEMORY = 1000  # judged rows
CLEAR_EDGE = 0.1
_CLEAR_GAIN = 0.9  # of the reference's loss


class Figures(TypedDict):
    rows: int
    online: float
    reference: float
    constant: float
    variance: float


def next_segment(row: int) -> int:
    if row < FIRST_SEGMENT:
        return FIRST_SEGMENT
    length = (1 << row.bit_length()) // 8
    return (row // length + 1) * length


@inline
def _edge(loss: float, other_loss: float, has_unit: bool) -> float:
    """How much better a prediction did than another: in nats or, so that no wild error rules, from -1 to 1."""
    edge = (other_loss - loss) / (other_loss + loss) if has_unit else other_loss - loss
    return edge if abs(edge) < np.inf else 0.0


@kernel
def mean_edge(family: Key, has_unit: bool, targets: np.ndarray, margins: np.ndarray, others: np.ndarray) -> float:
    edges = 0.0
    for i, y in enumerate(targets):
        loss = switch.row_scores(family, y, switch.mean(family, margins[i]), y, y, 1)[0]
        other_loss = switch.row_scores(family, y, switch.mean(family, others[i]), y, y, 1)[0]
        edges += _edge(loss, other_loss, has_unit)
    return edges / len(targets)


@kernel
def _judge(
    family: Key,
    has_unit: bool,
    is_rate: bool,
    segment: np.ndarray,
    latest: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    online: np.ndarray,
    margins: np.ndarray,
    offsets: np.ndarray,
) -> None:
    constant, start = segment[CONSTANT], int(segment[START])
    for i in range(len(targets)):
        y, w = targets[i], weights[i]
        reference = np.nan if np.isnan(margins[i]) else switch.mean(family, margins[i])  # a link may clamp a NaN
        guess = rate_guess(constant, offsets[i], y, start) if is_rate else constant
        online_loss, constant_loss, _, _ = switch.row_scores(family, y, online[i], guess, y, start)
        reference_loss = (
            switch.row_scores(family, y, reference, constant, y, start)[0] if reference == reference else np.nan
        )
        segment[WEIGHT] += w
        segment[DEVIATION] += w * (y - constant)
        segment[SQUARES] += w * (y - constant) ** 2
        segment[CONSTANT_LOSS] += w * constant_loss
        segment[ONLINE_LOSS] += w * online_loss
        segment[REFERENCE_LOSS] += w * reference_loss
        latest[EDGE, i] = _edge(online_loss, reference_loss, has_unit)
        latest[ONLINE_ERROR, i], latest[REFERENCE_ERROR, i] = y - online[i], y - reference
    segment[ROWS] += len(targets)


@dataclass
class Holdout:
    family: Family
    segments: np.ndarray = field(default_factory=lambda: np.zeros((0, FIELDS)))
    reference: Linear | None = None  # as of the last segment's start
    previous_reference: Linear | None = None  # and as of the one before
    _latest: list[np.ndarray] = field(default_factory=list)

    def start_segment(self, row: int, constant: float, reference: Linear | None) -> None:
        segment = np.zeros(FIELDS)
        segment[START], segment[CONSTANT] = row, constant
        self.segments = np.vstack([self._counted(row), segment])
        self.previous_reference, self.reference = self.reference, reference

    def _counted(self, rows: int) -> np.ndarray:
        return self.segments[2 * self.segments[:, START] >= rows]

    def add(self, block: Block, online: np.ndarray) -> None:
        """`online` has the predictions of the fixed online weights, and NaN for the rows that are not judged."""
        is_judged = ~np.isnan(online)
        if isinstance(self.reference, Groupwise) and block.groups is not None:
            # A newer group has fixed weights of its own learner, but no exact fit to compare them with.
            is_judged &= self.reference.is_known(block.groups)
        judged = np.flatnonzero(is_judged)
        if not (len(judged) and len(self.segments)):
            return
        latest = self._judge(block, judged, online[judged])
        self._latest.append(latest[:, -LATEST_ROWS:])
        if len(self._latest) > 32:
            self.set_latest(self.latest())

    def _judge(self, block: Block, judged: np.ndarray, online: np.ndarray) -> np.ndarray:
        """Add these rows to the last segment. Returns their columns of `latest`."""
        margins = np.full(len(judged), np.nan) if self.reference is None else self.reference.margins(block)[judged]
        weights = np.ones(len(judged)) if block.weights is None else block.weights[judged]
        latest = np.empty((3, len(judged)))
        family = self.family
        _judge(
            family.key,
            not family.has_classes,
            family.takes_offset,
            self.segments[-1],
            latest,
            block.target[judged],
            weights,
            online,
            margins,
            np.zeros(len(judged)) if block.offsets is None else block.offsets[judged],
        )
        if not family.has_residuals:  # there are no intervals, and the errors would give the targets away
            latest[[ONLINE_ERROR, REFERENCE_ERROR]] = np.nan
        return latest

    def latest(self, rows: int = 0) -> np.ndarray:
        """A column for each of the latest judged rows, oldest first. With `rows`, only of segments that count then."""
        count = min(int(self._counted(rows)[:, ROWS].sum()), LATEST_ROWS)
        latest = np.hstack([np.empty((3, 0)), *self._latest])
        return latest[:, max(latest.shape[1] - count, 0) :]

    def set_latest(self, latest: np.ndarray) -> None:
        self._latest = [latest.copy()]

    def swap_classes(self) -> None:
        self.previous_reference = self.previous_reference and self.previous_reference.negated()
        self.segments[:, CONSTANT] = 1 - self.segments[:, CONSTANT]
        self.segments[:, DEVIATION] *= -1
        self.reference = self.reference and self.reference.negated()

    def figures(self, rows: int) -> Figures:
        """For a stream that has had so many rows. Each is NaN until there are enough."""
        segments = self._counted(rows)
        with np.errstate(all="ignore"):
            weight = segments[:, WEIGHT].sum()
            means = segments.sum(axis=0) / weight
            # Each segment's squares are about its own constant.
            offsets = segments[:, CONSTANT] - (segments[:, CONSTANT] * segments[:, WEIGHT]).sum() / weight
            moved = (offsets * (2 * segments[:, DEVIATION] + offsets * segments[:, WEIGHT])).sum() / weight
            variance = means[SQUARES] + moved - means[DEVIATION] ** 2
        return Figures(
            rows=int(segments[:, ROWS].sum()),
            online=float(means[ONLINE_LOSS]),
            reference=float(means[REFERENCE_LOSS]),
            constant=float(means[CONSTANT_LOSS]),
            variance=float(variance),
        )

    def favours_reference(self, rows: int) -> bool:
        """Whether it was judged, and the online weights did not do clearly better. The latest rows decide first."""
        figures, edges = self.figures(rows), self.latest(rows)[EDGE]
        if math.isnan(figures["reference"]):
            return False
        fading = np.exp(-np.arange(len(edges))[::-1] / _EDGE_MEMORY)
        edge = float(edges @ fading) / _EDGE_MEMORY
        if abs(edge) > CLEAR_EDGE:
            return edge < 0
        return figures["online"] >= _CLEAR_GAIN * figures["reference"]

    def error_quantiles(self, rows: int, field: int, level: float) -> tuple[float, float]:
        """Split conformal bounds on an error, from the latest ones in this field."""
        errors = self.latest(rows)[field]
        errors = np.sort(errors[~np.isnan(errors)])
        rank = math.floor((len(errors) + 1) * (1 - level) / 2)
        if not rank:
            raise StreamregError(
                f"these weights were judged on {len(errors):,} later rows, too few for an interval at {level:g}; "
                f"that takes {math.ceil(2 / (1 - level)) - 1:,}, so use fit on more rows"
            )
        return float(errors[rank - 1]), float(errors[-rank])
