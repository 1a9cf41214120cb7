"""Linear models for data larger than memory and for live feeds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamreg.core.errors import StreamregError as StreamregError
    from streamreg.exact.moments import Moments as Moments
    from streamreg.exact.solution import Solution as Solution
    from streamreg.fitting import fit as fit
    from streamreg.fitting import watch as watch
    from streamreg.online.learners import LMS as LMS
    from streamreg.online.learners import HuberSGD as HuberSGD
    from streamreg.online.learners import LogisticSGD as LogisticSGD
    from streamreg.online.learners import RidgeSGD as RidgeSGD
    from streamreg.run import Run as Run
    from streamreg.run import load as load
    from streamreg.solving import merge as merge
    from streamreg.solving import solve as solve

__version__ = "0.1.0"

# Imported on first use, so that `streamreg --help` loads neither numba nor pyarrow.
_HOMES = {
    "core.errors": ["StreamregError"],
    "exact.moments": ["Moments"],
    "exact.solution": ["Solution"],
    "fitting": ["fit", "watch"],
    "online.learners": ["LMS", "RidgeSGD", "LogisticSGD", "HuberSGD"],
    "run": ["Run", "load"],
    "solving": ["solve", "merge"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"streamreg.{home}"), name)
    raise AttributeError(f"module 'streamreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
