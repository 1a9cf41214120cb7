"""The models that `score` judges: the weights that each uses, and whether they can be compared."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from streamreg.core.errors import StreamregError, excerpt
from streamreg.engine.state import State
from streamreg.engine.summary import spell
from streamreg.families.base import Family
from streamreg.features.factors import renamed
from streamreg.model.model import Model
from streamreg.sources.base import folded


class Rival(NamedTuple):
    path: str | None  # None for a run in memory
    model: Model
    constant: Any  # the best one for the rows that it learned: a number, or the share of each class


def line_up(runs: Sequence[tuple[str | None, State]], weights: str | None, na: Sequence[str]) -> list[Rival]:
    """The first must have the `weights` that were asked for. Another that lacks them uses the ones that it has."""
    rivals: list[Rival] = []
    for number, (path, state) in enumerate(runs, 1):
        name = path or f"model {number}"
        if not state.tally.used:
            raise StreamregError(f"{name} has learned no rows, so there is nothing to score")
        model = state.model(None if rivals and not _has_both_weights(state) else weights)
        if rivals:
            _check_comparable(rivals[0].model, model, name)
        if na:
            model = replace(model, encoder=model.encoder.with_na(na))
        rivals.append(Rival(path, model, state.constant()))
    return rivals


def _has_both_weights(state: State) -> bool:
    return state.online is not None and state.solved() is not None


def _check_comparable(first: Model, other: Model, name: str) -> None:
    ours, theirs = first.encoder.schema, other.encoder.schema
    if renamed(ours.response, folded) != renamed(theirs.response, folded):
        raise StreamregError(
            f"{name} predicts {excerpt(spell(theirs.response))}, not {excerpt(spell(ours.response))}; "
            "compare models of the same target"
        )
    if first.family.scores.metric != other.family.scores.metric:
        raise StreamregError(
            f"{name} is judged by {other.family.scores.label}, not {first.family.scores.label}; score it by itself"
        )
    if first.family.parameter != other.family.parameter:
        raise StreamregError(
            f"{name} is judged by the loss of {_loss(other.family)}, not {_loss(first.family)}; score it by itself"
        )
    if ours.labels is not None and theirs.labels is not None and not ours.labels.agrees_with(theirs.labels):
        raise StreamregError(
            f"{name} predicts {_classes(theirs.labels.summary())}, not {_classes(ours.labels.summary())}; "
            "compare models of the same classes and the same --positive"
        )


def _loss(family: Family) -> str:
    return f"--{family.parameter_name} {family.parameter:g}" if family.parameter_name else family.name


def _classes(classes: dict[str, Any]) -> str:
    if "labels" in classes:
        return f"one of {len(classes['labels']):,} classes"
    positive, negative = (excerpt(classes[key]) if classes[key] else "another" for key in ("positive", "negative"))
    return f"{positive} against {negative}"
