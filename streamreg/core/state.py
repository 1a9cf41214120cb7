"""Objects as JSON and arrays, so that a model file holds data and never code."""

import math
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

_MODULES = {  # the only classes that a file can name, each with its module
    "Labels": "features.labels",
    "Levels": "features.levels",
    "Encoder": "features.encoder",
    "Schema": "features.schema",
    "Trail": "monitor.trail",
    "Factor": "features.factors",
    "Linear": "core.linear",
    "Block": "core.block",
    "Layout": "core.block",
    "Weights": "online.weights",
    "LMS": "online.learners",
    "RidgeSGD": "online.learners",
    "HuberSGD": "online.learners",
    "LogisticSGD": "online.learners",
    "Moments": "exact.moments",
    "Solution": "exact.solution",
    "Reference": "exact.reference",
    "Metrics": "monitor.metrics",
    "Drift": "monitor.drift",
    "Position": "sources.position",
    "Tally": "core.tally",
    "Waiting": "features.waiting",
    "Settings": "settings",
    "Run": "run",
}


class Saved:
    """An object whose public attributes are its state. Those with an underscore are rebuilt by `_restore`."""

    _also_saved: ClassVar[tuple[str, ...]] = ()

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if not k.startswith("_") or k in self._also_saved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._restore()

    def _restore(self) -> None:
        """Rebuild caches, and check whatever a kernel would use as an index."""


def require(condition: object) -> None:
    if not condition:
        raise ValueError("its parts do not fit together")


def shaped(array: Any, shape: tuple[int, ...], dtype: Any = np.float64) -> bool:
    return isinstance(array, np.ndarray) and array.shape == shape and array.dtype == dtype and array.flags.c_contiguous


def pack(value: Any, arrays: list[np.ndarray]) -> Any:
    """Strict JSON for `value`. Its arrays are appended to `arrays`, and named by their place there."""
    if isinstance(value, np.ndarray):
        arrays.append(np.ascontiguousarray(value))
        return {"array": len(arrays) - 1}
    if isinstance(value, Saved):
        name = next(kind.__name__ for kind in type(value).__mro__ if kind.__name__ in _MODULES)
        return {"class": name, "state": {k: pack(v, arrays) for k, v in value.__getstate__().items()}}
    if isinstance(value, dict):
        return {"keys": pack(list(value), arrays), "values": pack(list(value.values()), arrays)}
    if isinstance(value, list | tuple):
        return [item if type(item) in (str, int) else pack(item, arrays) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(float(value))}
    return value.item() if isinstance(value, np.generic) else value


def unpack(value: Any, arrays: list[np.ndarray]) -> Any:
    match value:
        case list():
            return [unpack(item, arrays) for item in value]
        case {"array": index}:
            return arrays[index]
        case {"float": text}:
            return float(text)
        case {"keys": keys, "values": values}:
            return dict(zip(keys, unpack(values, arrays), strict=True))
        case {"class": name, "state": state}:
            made = object.__new__(getattr(import_module(f"streamreg.{_MODULES[name]}"), name))
            made.__setstate__({key: unpack(item, arrays) for key, item in state.items()})
            return made
    return value
