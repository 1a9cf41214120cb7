"""The covariance of a fit with absorbed levels, in memory that grows only with the levels times the other terms."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_CELLS = 1 << 20  # worked on at a time


class Projection(NamedTuple):
    """Onto a null space: null_space · coordinates."""

    null_space: np.ndarray
    coordinates: np.ndarray


@dataclass
class LevelCovariance:
    """A level's weight is u − means·v, where v are the other terms' weights, whose covariance is rootᵗ·root."""

    variances: np.ndarray  # of the u, which are independent
    means: np.ndarray
    cross: np.ndarray | None = None  # the covariances of u and v, which only a sandwich has
    projection: Projection | None = None  # that was taken off the weights of a singular design

    def of_levels(self, root: np.ndarray) -> np.ndarray:
        """The variance of each level's weight, if the rows determine it."""
        count, width = self.means.shape
        out, step = np.empty(count), max(_CELLS // max(width, 1), 1)
        for start in range(0, count, step):
            part = slice(start, start + step)
            out[part] = self._variances(root, part, -self.means[part], 1.0)
        return np.maximum(out, 0)

    def of_margins(self, root: np.ndarray, levels: np.ndarray, others: np.ndarray) -> np.ndarray:
        """For rows at these levels, or -1 for none, and with these values of the other terms."""
        has_level = levels >= 0
        out = self._variances(root, levels, others - has_level[:, None] * self.means[levels], has_level)
        if self.projection is None:
            return out

        def margins(weights: np.ndarray) -> np.ndarray:
            return has_level[:, None] * weights[levels] + others @ weights[len(self.means) :]

        null_space, coordinates = self.projection
        removed, shared = margins(null_space), self._times(root, coordinates.T)
        return out + np.sum(removed * (removed @ (coordinates @ shared) - 2 * margins(shared)), axis=1)

    def matrix(self, root: np.ndarray) -> np.ndarray:
        """Of the levels and then the other terms, where the rows determine them."""
        return self._times(root, np.eye(sum(self.means.shape)))

    def _variances(
        self, root: np.ndarray, levels: np.ndarray | slice, deviations: np.ndarray, has_level: np.ndarray | float
    ) -> np.ndarray:
        own = self.variances[levels]
        if self.cross is not None:
            own = own + 2 * np.einsum("ij,ij->i", self.cross[levels], deviations)
        whitened = deviations @ root.T
        return np.where(has_level, own, 0.0) + np.einsum("ij,ij->i", whitened, whitened)

    def _times(self, root: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """The covariance, before any projection, times these columns."""
        of_levels, of_others = np.split(vectors, [len(self.means)])
        deviations = of_others - self.means.T @ of_levels
        u, v = self.variances[:, None] * of_levels, root.T @ (root @ deviations)
        if self.cross is not None:
            u += self.cross @ deviations
            v += self.cross.T @ of_levels
        return np.vstack([u - self.means @ v, v])
