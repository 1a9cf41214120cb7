"""What scikit-learn asks of an estimator. It stays optional, and is imported only once the program has done so."""

import functools
import inspect
import sys
import warnings
from typing import Any, Self

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.families.base import Family

_ROUTED_METHODS = "fit", "partial_fit", "score"


class NotFittedError(StreamregError, AttributeError):
    """An AttributeError too, so that `hasattr(learner, "coef_")` says whether it is fitted."""

    def __reduce__(self) -> tuple[Any, ...]:
        return not_fitted, self.args


def not_fitted(message: str) -> NotFittedError:
    """An error that is scikit-learn's NotFittedError too, if that is in use."""
    return _joint_error()(message) if "sklearn" in sys.modules else NotFittedError(message)


@functools.cache
def _joint_error() -> type[NotFittedError]:
    from sklearn import exceptions

    return type("NotFittedError", (NotFittedError, exceptions.NotFittedError), {})


def warn_of_column(y: np.ndarray) -> None:
    if y.shape[1:] == (1,) and "sklearn" in sys.modules:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected; it is read as y.ravel()"
        warnings.warn(message, DataConversionWarning, stacklevel=4)


def tags(family: Family) -> Any:
    from sklearn import utils

    made = utils.Tags(None, utils.TargetTags(required=True), input_tags=utils.InputTags(allow_nan=True, sparse=True))
    made.target_tags.positive_only = family.link == "log"
    if family.has_classes:
        made.estimator_type, made.classifier_tags = "classifier", utils.ClassifierTags(multi_class=family.is_multiclass)
    else:
        made.estimator_type, made.regressor_tags = "regressor", utils.RegressorTags()
        # Its checks ask for a score of 0.5, which is meant for R². The same fit explains less of a pinball loss.
        made.regressor_tags.poor_score = family.name == "quantile"
    return made


class MetadataConsumer:
    """Metadata routing, as `BaseEstimator` gives it. Inheriting from that would import scikit-learn for everyone."""

    _metadata_request: Any  # `clone` carries over the attribute of this name

    def get_metadata_routing(self) -> Any:
        """Which metadata each method asks scikit-learn's routers for."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in _ROUTED_METHODS:
            for name in self._metadata_of(method):
                getattr(request, method).add_request(param=name, alias=None)
        return request

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """Say whether, or under which name, scikit-learn routes `sample_weight` to `fit`."""
        return self._request("fit", aliases)

    def set_partial_fit_request(self, **aliases: bool | str | None) -> Self:
        """Say whether, or under which name, scikit-learn routes `sample_weight` or `classes` to `partial_fit`."""
        return self._request("partial_fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        """Say whether, or under which name, scikit-learn routes `sample_weight` to `score`."""
        return self._request("score", aliases)

    def _metadata_of(self, method: str) -> list[str]:
        return [name for name in inspect.signature(getattr(self, method)).parameters if name not in ("X", "y")]

    def _request(self, method: str, aliases: dict[str, bool | str | None]) -> Self:
        import sklearn
        from sklearn.utils.metadata_routing import UNCHANGED

        if not sklearn.get_config()["enable_metadata_routing"]:
            raise RuntimeError("metadata routing is off; call sklearn.set_config(enable_metadata_routing=True) first")
        if unknown := aliases.keys() - self._metadata_of(method):
            raise TypeError(f"{method} takes no metadata named {min(unknown)!r}")
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if alias != UNCHANGED:
                getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request = request
        return self
