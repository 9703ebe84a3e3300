"""Finding the offset between observed and predicted movements, on synthetic signals."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipsync_models.timing import SPEECH_RATE
from pipelines.sync.agreement import measure_agreement
from pipelines.sync.lip_predictor import interpolate_steps

STILLNESS = 0.005


def random_movements(seed, seconds=12):
    """Return (steps, 2) noise that is smoothed to about the pace of syllables."""
    return cv2.GaussianBlur(
        np.random.default_rng(seed).normal(0, 0.2, (seconds * SPEECH_RATE, 2)), (1, 15), 0, sigmaY=2.5
    )


@given(st.integers(0, 99), st.floats(-0.6, 0.6), st.sampled_from([12, 25, 29.97, 60]), st.floats(1, 3))
def test_the_offset_is_found_at_any_rate_and_is_positive_when_the_audio_is_late(seed, late, fps, start):
    predicted = random_movements(seed)
    times = start + np.cumsum(np.random.default_rng(seed).uniform(0.8, 1.2, int(6 * fps))) / fps
    found = measure_agreement(times, 3 * interpolate_steps(predicted, times + late) + 1, predicted, STILLNESS)
    assert found.offset_ms == pytest.approx(1000 * late, abs=8)
    assert found.confidence > 0.8


def test_unrelated_movement_earns_no_confidence():
    times = np.arange(250) / 25
    found = [
        measure_agreement(
            times, interpolate_steps(random_movements(seed), times), random_movements(0), STILLNESS
        )
        for seed in range(1, 20)
    ]
    assert max(each.confidence for each in found) < 0.1


@pytest.mark.parametrize(("frames", "observed", "predicted"), [(100, 0, 1), (100, 1, 0), (1, 1, 1)])
def test_stillness_silence_and_a_single_frame_have_no_offset(frames, observed, predicted):
    times = np.arange(frames) / 25
    found = measure_agreement(
        times,
        observed * interpolate_steps(random_movements(0), times),
        predicted * random_movements(0),
        STILLNESS,
    )
    assert (found.offset_ms, found.confidence) == (None, 0)


def test_the_curve_shows_where_agreement_ends():
    times = np.arange(300) / 25
    observed = np.where(
        times[:, None] < 8,
        interpolate_steps(random_movements(0), times),
        interpolate_steps(random_movements(1), times),
    )
    curve = dict(measure_agreement(times, observed, random_movements(0), STILLNESS).curve)
    assert min(value for time, value in curve.items() if time < 6) > 0.9
    assert max(value for time, value in curve.items() if time > 9.5) < 0.6


def test_an_offset_out_of_reach_earns_no_confidence():
    times = np.arange(250) / 25
    assert (
        measure_agreement(
            times, interpolate_steps(random_movements(0), times + 0.74), random_movements(0), STILLNESS
        ).confidence
        == 0
    )
