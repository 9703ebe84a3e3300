"""The Fréchet distance, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy.linalg import sqrtm

from lipsync_models.frechet import frechet_distance


def correlated_features(seed, rows=200, features=12):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, features)) @ rng.normal(size=(features, features)) + rng.random(features)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 2), (3, 0), (0.5, -1), (0, 0)])
def test_a_scaled_and_shifted_copy_is_as_far_as_the_closed_form_says(scale, shift):
    a = correlated_features(0)
    a -= a.mean(axis=0)
    expected = 12 * shift**2 + (1 - scale) ** 2 * a.var(axis=0, ddof=1).sum()
    assert frechet_distance(a, scale * a + shift) == pytest.approx(expected, abs=1e-8)


def test_it_agrees_with_a_matrix_square_root_either_way_round():
    a, b = correlated_features(0), correlated_features(1, rows=90)
    first, second = np.cov(a.T), np.cov(b.T)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second - 2 * sqrtm(first @ second))
    assert [frechet_distance(a, b), frechet_distance(b, a)] == pytest.approx([expected] * 2, rel=1e-9)


def test_features_that_are_dead_or_depend_on_others_change_nothing():
    a, b = correlated_features(0), correlated_features(1)
    wider = np.pad(np.linalg.qr(np.random.default_rng(2).normal(size=(40, 12))).Q.T, ((0, 0), (0, 5)))
    assert frechet_distance(a @ wider, b @ wider) == pytest.approx(frechet_distance(a, b), rel=1e-5)
    assert 0 <= frechet_distance(a @ wider, a @ wider) < 1e-4


def test_single_precision_features_are_summed_in_double():
    a, b = ((correlated_features(seed) + 1e4).astype(np.float32) for seed in (0, 1))
    assert frechet_distance(a, b) == pytest.approx(frechet_distance(a.astype(float), b.astype(float)), 1e-12)


def test_a_sample_needs_more_rows_than_features():
    enough, too_few = correlated_features(0, rows=13), correlated_features(1, rows=12)
    assert frechet_distance(enough, correlated_features(1)) > 0
    for pair in ((enough, too_few), (too_few, enough)):
        with pytest.raises(ValueError, match="12 samples are too few"):
            frechet_distance(*pair)


def test_features_that_are_not_finite_are_refused():
    broken = correlated_features(1)
    broken[3, 4] = np.nan
    with pytest.raises(ValueError, match="not finite"):
        frechet_distance(correlated_features(0), broken)
