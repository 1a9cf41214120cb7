"""A source as plain dicts, for models that take a row at a time."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from streamreg.api.fit import with_defaults
from streamreg.api.keywords import SourceLike, documented, reader_from, settings_from
from streamreg.engine.decoding import Purpose
from streamreg.features.parse import Parsed
from streamreg.features.schema import Schema
from streamreg.sources.position import Position


@documented(target="The column that is each y.", keywords="Those of `streamreg.fit` that choose and read columns.")
def iter_rows(source: SourceLike, target: str, **keywords: Any) -> Generator[tuple[dict[str, Any], Any], None, None]:
    """Any source as (x, y) pairs for a River model.

    Numbers are floats and levels are strings. A missing value has no key, and a row without a target is
    left out. A boolean target is True or False, and one of text is its label, of any number of classes.
    """
    arguments = with_defaults(source, target, **keywords)
    schema = settings_from("fit", arguments).schema()
    schema.takes_any_classes = True
    with reader_from(arguments) as reader:
        encoder = reader.first_look(schema)
        decoder = replace(reader.decoder(encoder.schema, Purpose.LEARN), codes=None)  # -9999 is passed on as it is
        with closing(reader.arrivals(decoder, lambda: encoder, Position())) as arrivals:
            for arrival in filter(None, arrivals):
                if parsed := decoder.complete(arrival.result, encoder):
                    encoder.adopt(parsed.new_schema or encoder.schema)
                    yield from zip(_features(parsed), _targets(parsed, encoder.schema), strict=True)


def _features(parsed: Parsed) -> Generator[dict[str, Any], None, None]:
    numbers = [np.where(np.isfinite(column), column, np.array(None)) for column in parsed.block.dense]
    levels = [np.array([name or None for name in coded.names], object)[coded.codes] for coded in parsed.levels.values()]
    names, columns = [*parsed.names, *parsed.levels], [column.tolist() for column in numbers + levels]
    rows = zip(*columns, strict=True) if columns else [()] * len(parsed.block)
    for index, row in enumerate(rows):
        features = {name: value for name, value in zip(names, row, strict=True) if value is not None}
        yield features if parsed.sparse is None else features | parsed.sparse.of_row(index)


def _targets(parsed: Parsed, schema: Schema) -> list[Any]:
    if schema.labels is None:
        return parsed.block.target.tolist()
    values: list[Any] = schema.labels.names
    spellings = [name.lower() for name in values]
    if set(spellings) <= schema.vocabulary.true | schema.vocabulary.false | {"-1"}:
        values = [spelling in schema.vocabulary.true for spelling in spellings]
    return [values[index] for index in parsed.block.target.astype(np.intp).tolist()]
