"""The Fréchet distance between two sets of features. With Inception's features it is FID."""

import numpy as np


def frechet_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Return the distance between the Gaussians that fit two (samples, features) arrays.

    It is squared, as FID is quoted. Raises `ValueError` if a value is not finite, or if an array does not
    have more samples than features.
    """
    (mean_a, covariance_a), (mean_b, covariance_b) = map(_fit_gaussian, (a, b))
    # With A = R R', the product A B has the eigenvalues of R' B R. That is symmetric, so they come out
    # real and quickly, even where features depend on one another and a Cholesky factor would fail.
    variances, axes = np.linalg.eigh(covariance_a)
    root = axes * np.sqrt(variances.clip(0))
    cross = np.sqrt(np.linalg.eigvalsh(root.T @ covariance_b @ root).clip(0)).sum()  # the trace of sqrt(A B)
    distance = np.square(mean_a - mean_b).sum() + covariance_a.trace() + covariance_b.trace() - 2 * cross
    return max(float(distance), 0.0)


def _fit_gaussian(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance, in float64."""
    rows, features = samples.shape
    if rows <= features:
        raise ValueError(f"{rows} samples are too few for the covariance of {features} features")
    mean = samples.mean(axis=0, dtype=np.float64)
    if not np.isfinite(mean).all():
        raise ValueError("some features are not finite")
    centred = samples - mean
    return mean, centred.T @ centred / (rows - 1)
