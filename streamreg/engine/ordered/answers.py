"""The predictions that `fit` gives its records, as columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.engine import tables
from streamreg.engine.parallel.predicting import class_columns
from streamreg.engine.state import State
from streamreg.engine.tables import Columns
from streamreg.features.strings import taken
from streamreg.sources import spelling


class Answers(NamedTuple):
    """The predictions that a chunk's records asked for."""

    predictions: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    ids: Sequence[str] = ()
    probabilities: np.ndarray | None = None  # a column for each of several classes, if they are wanted
    groups: np.ndarray | None = None

    @classmethod
    def without_bounds(cls, predictions: np.ndarray, probabilities: np.ndarray | None = None) -> "Answers":
        return cls(predictions, np.empty(0), np.empty(0), (), probabilities)


NO_ANSWERS = Answers.without_bounds(np.empty(0))


def answer_columns(answers: Answers, state: State) -> Columns:
    name = state.encoder.schema.id
    columns = {name: spelling.texts(answers.ids)} if name else {}
    if (groups := state.encoder.groups) is not None:
        numbers = np.empty(0, np.int32) if answers.groups is None else answers.groups
        columns[groups.column] = taken(groups.names(), numbers).cast(pa.string())
    if state.family.is_multiclass:
        probabilities = answers.probabilities
        if probabilities is None:
            probabilities = np.zeros((len(answers.predictions), len(state.class_names)))
        return columns | _of_classes(probabilities, state)
    columns["prediction"] = tables.floats(answers.predictions)
    if state.settings.interval is not None:  # the first rows have no bounds
        columns["lower"] = tables.floats(answers.lower, np.isnan(answers.lower))
        columns["upper"] = tables.floats(answers.upper, np.isnan(answers.upper))
    return columns


def _of_classes(probabilities: np.ndarray, state: State) -> Columns:
    labels = state.encoder.schema.labels
    if labels is None or not labels.names:
        return {"prediction": pa.nulls(len(probabilities), pa.string())}
    return class_columns(labels.classes(), probabilities.T, None)


def with_present_classes(written: Columns, state: State) -> Columns:
    """Earlier answers, with the columns that they would have had if all of today's classes had been named."""
    name, labels = state.encoder.schema.id, state.encoder.schema.labels
    assert labels is not None
    probabilities = np.zeros((len(written["prediction"]), max(len(labels.names), 2)))
    named = [index for index, label in enumerate(labels.names) if f"p[{label}]" in written]
    for index in named:
        probabilities[:, index] = _numbers(written[f"p[{labels.names[index]}]"])
    if not named and state.settings.model is None:  # they are of a logistic model
        positive = replace(labels, names=labels.names[:2]).positive
        probabilities[:, positive] = _numbers(written["prediction"])
        probabilities[:, 1 - positive] = 1 - probabilities[:, positive]
    elif not named:
        probabilities[:, :2] = 0.5
    elif len(named) == 1:  # the rest was kept for the second class
        probabilities[:, 1] = 1 - probabilities[:, 0]
    answers = Answers.without_bounds(probabilities[:, labels.positive].copy(), probabilities[:, : len(labels.names)])
    return answer_columns(answers, state) | ({name: written[name]} if name else {})


def _numbers(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64()).to_numpy(zero_copy_only=False)
