"""Linear models for data larger than memory and for live feeds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamreg.core.version import VERSION

if TYPE_CHECKING:
    from streamreg.api.fit import fit as fit
    from streamreg.api.fit import watch as watch
    from streamreg.api.run import Run as Run
    from streamreg.api.run import load as load
    from streamreg.api.solve import merge as merge
    from streamreg.api.solve import solve as solve
    from streamreg.core.errors import StreamregError as StreamregError
    from streamreg.exact.moments import Moments as Moments
    from streamreg.exact.solution import Solution as Solution
    from streamreg.online.estimators import LMS as LMS
    from streamreg.online.estimators import HuberSGD as HuberSGD
    from streamreg.online.estimators import LogisticSGD as LogisticSGD
    from streamreg.online.estimators import RidgeSGD as RidgeSGD
    from streamreg.online.skewed import GammaSGD as GammaSGD
    from streamreg.online.skewed import PoissonSGD as PoissonSGD
    from streamreg.online.skewed import QuantileSGD as QuantileSGD
    from streamreg.online.skewed import TweedieSGD as TweedieSGD

__version__ = VERSION

# Imported on first use, so that `streamreg --help` loads neither numba nor pyarrow.
_HOMES = {
    "api.fit": ["fit", "watch"],
    "api.run": ["Run", "load"],
    "api.solve": ["solve", "merge"],
    "core.errors": ["StreamregError"],
    "exact.moments": ["Moments"],
    "exact.solution": ["Solution"],
    "online.estimators": ["LMS", "RidgeSGD", "LogisticSGD", "HuberSGD"],
    "online.skewed": ["PoissonSGD", "GammaSGD", "TweedieSGD", "QuantileSGD"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"streamreg.{home}"), name)
    raise AttributeError(f"module 'streamreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
