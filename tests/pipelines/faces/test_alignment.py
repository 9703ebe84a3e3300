import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipsync_models.crops import CropSpec
from pipelines.faces.alignment import crop_transforms, landmarks_in_crops, smooth
from pipelines.faces.landmarks import LANDMARK_COUNT, RIGID_POINTS
from pipelines.faces.tracking import LandmarkSequence
from pipelines.utils import affine
from tests.support import head


def transforms(frames):
    return crop_transforms(LandmarkSequence(np.arange(len(frames)) / 25, np.stack(frames)), CropSpec())


@given(st.lists(st.floats(0.005, 0.1), min_size=1, max_size=50), st.floats(-500, 500))
def test_smoothing_does_not_lag_steady_motion_even_at_the_ends(gaps, speed):
    times = np.cumsum(gaps)
    assert smooth(times, speed * times, 0.05) == pytest.approx(speed * times, abs=1e-6)


def test_smoothing_takes_out_jitter():
    jitter = np.random.default_rng(0).normal(size=500)
    assert smooth(np.arange(500) / 25, jitter, 0.05).std() < 0.55


@given(st.floats(-900, 900), st.floats(-900, 900), st.floats(0.2, 8), st.floats(-3.1, 3.1))
def test_the_crop_is_the_same_wherever_the_face_is(x, y, scale, angle):
    moved = affine.apply(affine.square_view(np.array([x, y]), 1 / scale, angle, 1), head())
    in_crop, expected = (landmarks_in_crops(face[None], transforms([face])) for face in (moved, head()))
    assert in_crop == pytest.approx(expected, abs=1e-4)


def test_the_mouth_and_jaw_do_not_move_the_crop():
    talking = head()
    talking[np.setdiff1d(np.arange(LANDMARK_COUNT), RIGID_POINTS), 1] += 15
    assert transforms([head(), talking, head()]) == pytest.approx(transforms([head()] * 3))
