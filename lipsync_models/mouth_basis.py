"""ObamaNet's mouth shapes: twenty lip points, reduced by PCA to a few coefficients.

Points are (..., 20, 2) in the head's axes, and so do not depend on where the head is, its turn or its size.
"""

from dataclasses import dataclass

import numpy as np

POINTS = 20


@dataclass(frozen=True, eq=False)
class MouthBasis:
    mean: np.ndarray
    """(20, 2), about the mouth's centre."""
    components: np.ndarray
    """(count, 20, 2), at right angles, and each as long as the first one's standard deviation."""
    drift: np.ndarray
    """(count, 2): how far each coefficient moves the centre, which sinks as the jaw drops."""
    shares: np.ndarray
    """Of the variance, for each component."""

    @classmethod
    def fit(cls, points: np.ndarray, count: int) -> "MouthBasis":
        centres = points.mean(axis=1)
        shapes = (points - centres[:, None]).reshape(len(points), -1)
        variances, directions = np.linalg.eigh(np.cov(shapes.T))
        variances, directions = variances[::-1].clip(min=1e-12), directions.T[::-1][:count]
        # An eigenvector's sign is arbitrary, and differs between machines.
        directions = directions * np.sign(directions[range(count), abs(directions).argmax(axis=1)])[:, None]
        mean, unit = shapes.mean(axis=0), np.sqrt(variances[0])
        drift, *_ = np.linalg.lstsq((shapes - mean) @ directions.T / unit, centres - centres.mean(axis=0))
        components = (directions * unit).reshape(count, POINTS, 2)
        return cls(mean.reshape(POINTS, 2), components, drift, variances[:count] / variances.sum())

    def reduce(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mouths as (..., count) coefficients, and (..., 2) anchors: their centres, had they not moved."""
        centres = points.mean(axis=-2)
        shapes = points - centres[..., None, :] - self.mean
        coefficients = np.einsum("...pa,cpa->...c", shapes, self.components) / (self.components[0] ** 2).sum()
        return coefficients, centres - coefficients @ self.drift

    def restore(self, coefficients: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        centres = anchors + coefficients @ self.drift
        return self.mean + np.tensordot(coefficients, self.components, 1) + centres[..., None, :]
