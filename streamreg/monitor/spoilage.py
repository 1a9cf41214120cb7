"""Whether wild rows have ruined the reference since it was last judged on later rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from streamreg.core.block import Block, joined
from streamreg.core.classwise import Classwise, Fitted
from streamreg.families.base import Family
from streamreg.monitor.classes import losses
from streamreg.monitor.holdout import CLEAR_EDGE, mean_edge

_KEPT_ROWS, _FEWEST_KEPT = 256, 64
_MOST_BLOCKS = 32


@dataclass
class Spoilage:
    family: Family
    was_spoiled: bool = False  # what `is_spoiled` said of rows that are gone
    _kept: list[Block] = field(default_factory=list)

    def keep(self, block: Block) -> None:
        """Note the rows that were learned last."""
        if len(block) >= _KEPT_ROWS:
            self._kept = [_last_rows(block)]
        elif len(block):
            self._kept.append(block)
        if len(self._kept) > _MOST_BLOCKS:
            self._kept = [_last_rows(joined(self._kept))]

    def kept(self) -> Block | None:
        return _last_rows(joined(self._kept)) if self._kept else None

    def is_spoiled(self, final: Fitted, online: Fitted, earlier: Iterable[Fitted | None]) -> bool:
        """Whether `final` has learned the last rows, and yet does clearly worse on them.

        It is compared with the online weights, and with its own `earlier` fits.
        """
        rows = self.kept()
        if rows is None or len(rows) < _FEWEST_KEPT:
            return self.was_spoiled

        def beats_it(weights: Fitted | None) -> bool:
            return weights is not None and self._edge(weights, final, rows) > CLEAR_EDGE

        return beats_it(online) and any(map(beats_it, earlier))

    def _edge(self, weights: Fitted, other: Fitted, rows: Block) -> float:
        if isinstance(weights, Classwise) and isinstance(other, Classwise):
            return float((losses(other, rows) - losses(weights, rows)).mean())
        family = self.family
        return mean_edge(family.key, not family.has_classes, rows.target, weights.margins(rows), other.margins(rows))

    def swap_classes(self) -> None:
        self._kept = [block.retarget(1 - block.target, block.weights) for block in self._kept]


def _last_rows(block: Block) -> Block:
    return block.take(slice(-_KEPT_ROWS, None))
