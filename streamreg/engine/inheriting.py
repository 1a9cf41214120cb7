"""The settings of a run that takes from a saved model those that it was not given."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from streamreg import families
from streamreg.core.errors import StreamregError
from streamreg.engine.settings import Settings, as_list
from streamreg.engine.state import State
from streamreg.sources.base import folded

_OF_SOLVE = "command", "best_subset", "robust_errors", "cluster"
# With any other, the weights would mean something else.
_MAY_DIFFER = (
    "lr",
    "l1",
    "l2",
    "batch_size",
    "window",
    "time",
    "id",
    "hold",
    "delay",
    "interval",
    "half_life",
    "reference",
    "na",
)


def settings_over(state: State, given: Mapping[str, Any]) -> Settings:
    saved, given = _for_fit(state), dict(given)
    if given.get("id"):  # each excludes the other
        saved["delay"] = None
    if given.get("delay"):
        saved["id"] = None
    if given.get("model") is None:
        given.pop("model", None)
    elif (model := str(given["model"]).lower()) != _learner_name(state):
        if saved["l2"] == state.family.learners[_learner_name(state)]:  # it came with the name
            saved["l2"] = None
        if model in families.BY_LEARNER and model not in state.family.learners:
            raise StreamregError(f"the saved model has another --model (model={_learner_name(state)!r}, not {model!r})")
    if words := as_list(given.get("na")):
        given["na"] = list(dict.fromkeys([*saved["na"], *words]))
    return Settings("fit", **saved | _without_implied(state, given))


def difference(state: State, settings: Settings, ignored: tuple[str, ...] = ()) -> str | None:
    """The first in which they are not the saved model's, in words."""
    pair = Settings("fit", **_for_fit(state)), settings
    before, now = (replace(one, model=one.model or state.usual_learner_name) for one in pair)
    return before.difference(now, ignored)


def conflict(state: State, settings: Settings) -> str | None:
    """As `difference`, among the settings that a model cannot be carried without."""
    found = difference(state, settings, ignored=(*_MAY_DIFFER, "model"))
    is_same_family = settings.family in (None, state.family)
    return found or (None if is_same_family else difference(state, settings, _MAY_DIFFER))


def _learner_name(state: State) -> str:
    name = state.learner_name
    return name if name in state.family.learners else next(iter(state.family.learners))


def _for_fit(state: State) -> dict[str, Any]:
    """The saved settings as `fit` takes them."""
    saved = {
        field.name: getattr(state.settings, field.name) for field in fields(Settings) if field.name not in _OF_SOLVE
    }
    saved["model"] = saved["model"] and _learner_name(state)
    if state.settings.is_validated:
        assert state.solution is not None
        saved |= {"l1": state.solution.l1, "l2": state.solution.l2}
    return saved


def _without_implied(state: State, given: Mapping[str, Any]) -> dict[str, Any]:
    """Less the settings that only spell out what the saved model found for itself."""
    schema = state.encoder.schema
    implied = {"target": schema.response, "time": schema.time}
    if schema.labels is not None:
        implied["positive"] = schema.labels.summary().get("positive")

    def is_implied(name: str) -> bool:
        found = implied.get(name)
        is_open = isinstance(found, str) and getattr(state.settings, name) is None
        return is_open and folded(str(given[name])) == folded(str(found))

    return {name: value for name, value in given.items() if not is_implied(name)}
