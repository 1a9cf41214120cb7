"""One file for each loss. A module here that has a `FAMILY` is found without being listed anywhere."""

import pkgutil
from importlib import import_module

from streamreg.families.base import Family


def _discover() -> list[Family]:
    # `switch` is built from this list, so it cannot be imported for it.
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "switch"]
    modules = [import_module(f"{__name__}.{name}") for name in names]
    found = [module.FAMILY for module in modules if hasattr(module, "FAMILY")]
    return sorted(found, key=lambda family: family.code)


FAMILIES = _discover()
# What --model takes in `solve`, and in `fit`.
BY_NAME = {family.name: family for family in FAMILIES}
BY_LEARNER = {learner: family for family in FAMILIES for learner in family.learners}
LINEAR, LOGISTIC, SOFTMAX = BY_NAME["linear"], BY_NAME["logistic"], BY_NAME["softmax"]
METRIC_LABELS = {family.scores.metric: family.scores.label for family in FAMILIES}


def default(has_classes: bool, is_multiclass: bool = False) -> Family:
    """The family for a target, when none was asked for."""
    if is_multiclass:
        return SOFTMAX
    return LOGISTIC if has_classes else LINEAR
