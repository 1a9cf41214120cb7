"""A source as plain dicts, for models that take a row at a time."""

import itertools
from collections.abc import Generator
from contextlib import closing
from inspect import signature
from typing import Any

import numpy as np

from streamreg import starting
from streamreg.features import cells, kinds
from streamreg.features.parse import Parser
from streamreg.fitting import fit
from streamreg.settings import split
from streamreg.sources import spelling
from streamreg.sources.base import Batch
from streamreg.sources.opening import open_source
from streamreg.sources.position import Position


def pairs(given: Any, target: str, keywords: dict[str, Any]) -> Generator[tuple[dict[str, Any], Any], None, None]:
    settings, reading = split("fit", signature(fit).bind(given, target, **keywords).arguments)
    with closing(open_source(given, reading)) as source:
        schema = starting.first_look(settings.schema(), source).schema
        for piece in filter(None, source.pieces(schema.request(True), Position())):
            if (batch := piece.read(schema.request(True))) is None or not batch.rows:
                continue
            schema = schema.observed(batch) if schema.is_news(batch) else schema
            labels = _as_labelled(batch, schema)
            parsed = Parser(schema, starting.skips(source, reading)).parse(batch)
            block = parsed.block
            columns = [np.where(np.isfinite(column), column, np.array(None)) for column in block.dense]
            columns += [np.array([name or None for name in c.names], object)[c.codes] for c in parsed.levels.values()]
            names = [*parsed.names, *parsed.levels]
            y = block.target if labels is None else labels[slice(None) if parsed.rows is None else parsed.rows]
            values = zip(*(column.tolist() for column in columns), strict=True) if columns else itertools.repeat(())
            for row, answer in zip(values, y.tolist(), strict=False):
                yield (
                    {name: value for name, value in zip(names, row, strict=True) if value is not None},
                    answer,
                )


def _as_labelled(batch: Batch, schema: Any) -> np.ndarray | None:
    """Take a classifier's labels out of a batch, leaving one class in their place so that any number pass."""
    if schema.labels is None or not schema.labels.names or schema.target not in batch.columns:
        return None
    coded, column = schema.coded(batch, schema.target), batch.columns[schema.target]
    labels = np.array(coded.names, object)[coded.codes]
    if kinds.kind_of(spelling.texts(schema.labels.names), True, schema.absent) in (
        kinds.BOOLEAN,
        kinds.NUMBER,
    ):
        truth, unreadable = cells.booleans(column, schema.absent)
        labels = labels if (unreadable is not None and unreadable.any()) or (truth > 1).any() else truth > 0
    batch.columns[schema.target] = spelling.texts(np.where(coded.missing(), "", schema.labels.names[0]).tolist())
    return labels
