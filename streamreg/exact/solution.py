"""An exact fit, and the statistics that go with it."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamreg.core import limits
from streamreg.core.arrays import to_block
from streamreg.core.block import Block
from streamreg.core.errors import StreamregError, check_level
from streamreg.core.groupwise import Groupwise
from streamreg.core.linear import Linear
from streamreg.core.named import Names, selected
from streamreg.core.terms import PenaltyPath
from streamreg.exact.doubt import CovarianceRoot
from streamreg.exact.group_fits import GroupFits
from streamreg.families import LINEAR, switch
from streamreg.families.base import Family

if TYPE_CHECKING:
    import pandas as pd

nan = math.nan
STATISTICS = "constant", "deviance", "null_deviance", "dispersion", "pearson_chi2"


@dataclass(eq=False, repr=False)
class Solution:
    """Coefficients by name, in the user's units. A statistic that does not apply is NaN."""

    linear: Linear
    intercept: float
    coef: Mapping[str, float]  # a dict, unless a column is wide
    has_intercept: bool
    rows: float
    rank: int
    loss: float  # the family's mean loss over the rows that were fitted
    r2: float  # the share of a constant's loss that is explained; uncentred unless the terms span a constant
    family: Family = LINEAR
    l1: float = 0.0
    l2: float = 0.0
    intercept_stderr: float = nan
    stderr: Mapping[str, float] = field(default_factory=dict)
    errors: str = "classical"  # or "HC1", "CR1", "Powell" or "posterior"
    clusters: int = 0  # of CR1 errors
    sigma2: float = nan
    log_likelihood: float = nan
    collinear: list[str] = field(default_factory=list)
    approximate: bool = False
    unreliable: bool = False  # a one-pass fit that failed its check on real rows
    separation: bool = False
    scale: float = nan  # of a Huber fit's residuals
    constant: float = nan  # the best prediction without terms: a mean, a rate for each unit of exposure, or a quantile
    deviance: float = nan
    null_deviance: float = nan  # of that constant, with the offset
    dispersion: float = nan  # Pearson's estimate, or 1 where the family fixes it
    pearson_chi2: float = nan
    curve: list[float] = field(default_factory=list)  # the MSE after each epoch of gradient descent
    path: PenaltyPath | None = None
    names: list[str] | None = None
    tabled: Names | None = None  # the terms that tables show, in order; all, by default
    covariance_root: CovarianceRoot | None = None  # too large to save or send
    groups: GroupFits | None = None  # with --by; all else is then of the pooled fit

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"covariance_root": None}

    def copy(self) -> "Solution":
        """It shares only the covariance, which nothing changes."""
        linear, collinear, path, groups = copy.deepcopy((self.linear, self.collinear, self.path, self.groups))
        coef, stderr = copy.copy(self.coef), copy.copy(self.stderr)
        return replace(self, linear=linear, collinear=collinear, path=path, coef=coef, stderr=stderr, groups=groups)

    def only(self, names: Names) -> "Solution":
        """With just these terms in `coef` and `stderr`, in this order."""
        return replace(self, coef=selected(self.coef, names), stderr=selected(self.stderr, names), tabled=None)

    @property
    def weights(self) -> Linear | Groupwise:
        """Those that predict."""
        return self.linear if self.groups is None else self.groups.weights

    @property
    def model(self) -> str:
        return self.family.name

    @property
    def coef_(self) -> np.ndarray:
        return np.array(list(self.coef.values()))

    @property
    def intercept_(self) -> float:
        return self.intercept

    @property
    def aic(self) -> float:
        """As statsmodels counts: σ² is not a parameter."""
        return 2 * self.rank - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self.rank * math.log(self.rows) - 2 * self.log_likelihood

    @property
    def follows_t(self) -> bool:
        """Whether the statistics follow Student's t distribution. Otherwise it is the normal one."""
        return self.family.is_quadratic and self.errors != "posterior"

    @property
    def _freedom(self) -> float:
        if self.clusters and self.follows_t:
            return self.clusters - 1
        return max(self.rows - self.rank, 0.0) if self.follows_t else math.inf

    def critical(self, level: float) -> float:
        from scipy import special

        check_level(level)
        return float(special.stdtrit(min(self._freedom, 1e18), (1 + level) / 2))

    def inference(self, level: float = 0.95) -> tuple[list[str], dict[str, np.ndarray]]:
        from scipy import special

        if self.tabled is not None:
            return self.only(self.tabled).inference(level)
        errors = dict(self.stderr.items())
        lead = int(self.has_intercept)
        coef = np.array([self.intercept] * lead + list(self.coef.values()))
        stderr = np.array([self.intercept_stderr] * lead + [errors.get(name, nan) for name in self.coef])
        with np.errstate(divide="ignore", invalid="ignore"):
            t, half = coef / stderr, self.critical(level) * stderr
        p = 2 * special.stdtr(min(self._freedom, 1e18), -np.abs(t))
        columns = {"coef": coef, "stderr": stderr, "t": t, "p": p, "lower": coef - half, "upper": coef + half}
        return ["(intercept)"] * lead + list(self.coef), columns

    def table(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each term: coefficient, standard error, t, p, and the confidence interval at this `level`."""
        import pandas as pd

        names, columns = self.inference(level)
        return pd.DataFrame(columns, index=pd.Index(names, name="term"))

    def _root(self) -> CovarianceRoot:
        if self.covariance_root is None:
            raise StreamregError("only an unpenalised, ridge or posterior fit, freshly solved, has a covariance")
        return self.covariance_root

    def covariance(self) -> "pd.DataFrame":
        import pandas as pd

        names, matrix = self._root().matrix()
        listed = set(names)
        order = ["(intercept)"] * self.has_intercept + list(self.coef)
        if len(order) > limits.TERMS + 1:
            order = [name for name in order if name in listed]
        covariance = pd.DataFrame(matrix, names, names).reindex(index=order, columns=order)
        errors = [self.intercept_stderr] * self.has_intercept + [
            self.stderr[name] for name in order[self.has_intercept :]
        ]
        is_sandwich = self.errors in ("CR1", "HC1")  # which leaves out fixed effects
        unidentified = np.isnan(errors) & (bool(self.collinear) or is_sandwich)
        return covariance.mask(unidentified[:, None] | unidentified)

    def variance(self, block: Block) -> np.ndarray:
        """Of a new target about its prediction: the noise, and the doubt about the coefficients."""
        return self.sigma2 + self._root().of_margins(block)

    def _block(self, X: ArrayLike) -> Block:
        if len(self.linear.slot):
            raise StreamregError("this fit has categorical terms; predict with its run")
        return to_block(X, names=self.names, width=len(self.linear.dense))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """For a matrix `X` of the numeric terms. A run's `predict` takes raw tables."""
        return switch.predict(self.family, self.linear, self._block(X))

    def predictive_variance(self, X: ArrayLike) -> np.ndarray:
        """The variance of a new target about its prediction, for each row of the matrix `X`."""
        return self.variance(self._block(X))

    def summary(self) -> dict[str, Any]:
        keys = "model loss r2 rank intercept coef intercept_stderr stderr errors l1 l2 sigma2 log_likelihood aic bic"
        flags = "collinear", "approximate", "unreliable", "separation"
        return {key: getattr(self, key) for key in [*keys.split(), *STATISTICS, *flags]}

    def choices(self) -> dict[str, Any]:
        """For a summary: the number of clusters, and what cross-validation chose, if there were any."""
        found: dict[str, Any] = {"clusters": self.clusters} if self.clusters else {}
        if self.path:
            found["cv"] = {key: value for key, value in self.path.items() if not isinstance(value, list | dict)}
        return found

    def __repr__(self) -> str:
        return f"<Solution: {self.model}, {self.rows:,.0f} rows, rank {self.rank}, loss {self.loss:.6g}>"
