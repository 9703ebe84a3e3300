"""The Fréchet distance between two sets of features: FID, if they are Inception's."""

import numpy as np


def frechet_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Between the Gaussians that fit two (samples, features) arrays. Squared, as FID is quoted."""
    (mean_a, covariance_a), (mean_b, covariance_b) = _gaussian(a), _gaussian(b)
    # With A = R R', the product A B has the eigenvalues of R' B R. That is symmetric, so they come out
    # real and quickly, even where features depend on one another and a Cholesky factor would fail.
    variances, axes = np.linalg.eigh(covariance_a)
    root = axes * np.sqrt(variances.clip(0))
    shared = np.sqrt(np.linalg.eigvalsh(root.T @ covariance_b @ root).clip(0)).sum()
    distance = np.square(mean_a - mean_b).sum() + covariance_a.trace() + covariance_b.trace() - 2 * shared
    return max(float(distance), 0.0)


def _gaussian(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, features = sample.shape
    if rows <= features:
        raise ValueError(f"{rows} samples are too few for the covariance of {features} features")
    mean = sample.mean(axis=0, dtype=np.float64)
    if not np.isfinite(mean).all():
        raise ValueError("some features are not finite")
    centred = sample - mean
    return mean, centred.T @ centred / (rows - 1)
