"""Huber's loss: squared up to a threshold, and linear beyond. It is reported by its MSE."""

import numpy as np

from streamreg.families.base import Family, WorkingResponse


class Huber(Family):
    name = "huber"
    code = 2
    learners = {"huber": 0.0}
    threshold = 1.345  # 95% efficient on normal noise

    def losses(self, y: np.ndarray, margins: np.ndarray, scale: float) -> np.ndarray:
        sizes = np.abs(y - margins)
        clipped = np.minimum(sizes, self.threshold * scale)
        return clipped * (sizes - clipped / 2)

    def working_response(
        self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray, scale: float | np.ndarray
    ) -> WorkingResponse:
        """A squared error that touches the loss from above, so that no step can overshoot."""
        bound = np.maximum(self.threshold * scale, 1e-150)
        shares = bound / np.maximum(np.abs(y - margins), bound)
        return WorkingResponse(y, weights * shares)


FAMILY = Huber()
