"""What a fixed model met in rows and had no value or no weight for."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

import numpy as np

from streamreg.core.block import Block
from streamreg.core.groupwise import Groupwise
from streamreg.features.encoder import Encoder
from streamreg.features.kinds import UNKNOWN
from streamreg.features.lending import Recalled
from streamreg.features.levels import NO_SLOT
from streamreg.features.naming import recipe_name
from streamreg.features.parse import Parsed
from streamreg.features.schema import Schema
from streamreg.sources import spelling
from streamreg.sources.base import Batch


class UnknownCounts(TypedDict):
    """Rows, by column."""

    unseen_levels: dict[str, int]
    absent_keys: dict[str, int]  # a null counts as absent
    pooled_rows: NotRequired[dict[str, int]]  # by reason, if the pooled model predicted any
    missing_lags: NotRequired[dict[str, int]]  # by term, if `lag` or `trailing` found no value for any


@dataclass
class Unknowns:
    unseen_levels: Counter[str] = field(default_factory=Counter)
    absent_keys: Counter[str] = field(default_factory=Counter)
    pooled_rows: Counter[str] = field(default_factory=Counter)
    missing_lags: Counter[str] = field(default_factory=Counter)

    def count_pooled(self, weights: object, block: Block, counted: np.ndarray | None = None) -> None:
        if not isinstance(weights, Groupwise) or block.groups is None:
            return
        groups = block.groups if counted is None else block.groups[counted]
        known, own = int(weights.is_known(groups).sum()), int(weights.is_own(groups).sum())
        self.pooled_rows += Counter(unseen_group=len(groups) - known, too_few_rows=known - own)

    def count_missing_lags(self, schema: Schema, recalled: Recalled, counted: np.ndarray | None) -> None:
        """Such as in the rows past a forecast's horizon. `counted` is a mask of the batch's records."""
        chosen = slice(None) if counted is None else counted
        for factor in {factor.label: factor for recipe in schema.recipes for factor in recipe if factor.pasts}.values():
            is_missing = np.logical_or.reduce([np.isnan(recalled.values[past.key]) for past in factor.pasts])
            self.missing_lags += Counter({factor.label: int(np.count_nonzero(is_missing[chosen]))})

    def merge(self, other: "Unknowns") -> None:
        self.unseen_levels += other.unseen_levels
        self.absent_keys += other.absent_keys
        self.pooled_rows += other.pooled_rows
        self.missing_lags += other.missing_lags

    def summary(self) -> UnknownCounts:
        counts = UnknownCounts(unseen_levels=_most_first(self.unseen_levels), absent_keys=_most_first(self.absent_keys))
        if self.pooled_rows:
            counts["pooled_rows"] = _most_first(self.pooled_rows)
        if self.missing_lags:
            counts["missing_lags"] = _most_first(self.missing_lags)
        return counts


def _most_first(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def count_unknowns(
    encoder: Encoder, batch: Batch, parsed: Parsed, block: Block, counted: np.ndarray | None = None
) -> Unknowns:
    """`block` is the encoded form of `parsed`. `counted` is a mask of its rows, if not all are predicted."""

    def counts(masks: dict[str, np.ndarray]) -> Counter[str]:
        chosen = slice(None) if counted is None else counted
        return +Counter({name: int(np.count_nonzero(mask[chosen])) for name, mask in masks.items()})

    return Unknowns(counts(_unseen(encoder, parsed, block)), counts(_absent(encoder, batch, parsed)))


def _unseen(encoder: Encoder, parsed: Parsed, block: Block) -> dict[str, np.ndarray]:
    """A mask for each column. A new pair of levels is under the names of both columns, as `a:b`."""
    slots = dict(zip(encoder.levels, block.slots, strict=True))
    masks: dict[str, np.ndarray] = {}
    for recipe in encoder.schema.recipes if parsed.levels else ():
        name = recipe_name(recipe)
        if (coded := parsed.levels.get(name)) is None:
            continue
        if name in slots:
            is_new = slots[name] == NO_SLOT
        else:
            levels = encoder.slope_levels(recipe, coded.names)
            is_new = np.array([level not in encoder.slopes[name] for level in levels], bool)[coded.codes]
        if is_new.any():
            factors = filter(encoder.schema.is_categorical, recipe)
            column = ":".join(column for factor in factors for column in factor.columns)
            masks[column] = (is_new & ~coded.missing()) | masks.get(column, False)
    if parsed.sparse is not None:  # a term without a slot is left out of the block
        masks["(rare keys)"] = block.sparse_rows().counts < parsed.sparse.rows.counts
    return masks


def _absent(encoder: Encoder, batch: Batch, parsed: Parsed) -> dict[str, np.ndarray]:
    if not batch.records:
        return {}
    rows = slice(None) if parsed.rows is None else parsed.rows
    masks = {}
    for name in encoder.schema.features:
        if encoder.schema.kinds[name] == UNKNOWN:  # the model has no use for it
            continue
        column = batch.columns.get(name)
        if column is None:
            masks[name] = np.ones(batch.rows, bool)[rows]
        elif column.null_count:
            masks[name] = spelling.flags(column.is_null())[rows]
    return masks
