import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from lipsync_models.crops import CropSpec
from lipsync_models.obamanet import MouthBasis, ObamaNetConfig
from pipelines.faces.keypoints import Keypoints, keypoint_opening, render_sketch
from pipelines.faces.stabilised_face import StabilisedFace
from pipelines.faces.tracking import LandmarkSequence
from tests.support import head

angles = st.tuples(*[st.floats(-0.6, 0.6)] * 3)
INNER_MIDDLES = {14: 13, 18: 14}  # keypoints, and the same in the mesh


def keypoints_of(*heads):
    return Keypoints(StabilisedFace(LandmarkSequence(np.arange(len(heads)) * 10.0, np.stack(heads))))


@given(angles, st.floats(0.3, 8), st.floats(-500, 500))
def test_a_shape_ignores_the_heads_place_turn_and_size_and_goes_back_onto_it(turn, size, shift):
    moved = Rotation.from_euler("xyz", turn).apply(head(7)) * size + shift
    upright, target = keypoints_of(head(7)), keypoints_of(moved)
    np.testing.assert_allclose(target.points, upright.points, atol=1e-6)
    placed = target.to_frame_pixels(upright.points[0], 0)
    np.testing.assert_allclose(
        placed[list(INNER_MIDDLES)], moved[list(INNER_MIDDLES.values()), :2], atol=1e-5
    )


def test_an_anchor_stays_put_while_the_mouth_opens():
    points = keypoints_of(*map(head, np.linspace(0, 12, 9))).points
    basis = MouthBasis.fit(points, 5)
    coefficients, anchors = basis.reduce(points)
    assert basis.shares[0] == pytest.approx(1)
    assert np.ptp(anchors[:, 1]) < 1e-6 < 0.01 < np.ptp(points[..., 1].mean(axis=1))
    np.testing.assert_allclose(basis.restore(coefficients, anchors[0]), points, atol=1e-6)
    assert (np.diff(keypoint_opening(points)) > 0).all()


def test_five_components_hold_a_real_speakers_mouth(tracks_of, plain):
    points = Keypoints(StabilisedFace(tracks_of(plain)[0])).points
    assert MouthBasis.fit(points, 5).shares.sum() > 0.95


@given(st.floats(1, 12), st.floats(0, 1))
def test_the_blank_is_the_same_for_any_mouth_and_the_outline_moves_by_less_than_a_pixel(size, shift):
    config = ObamaNetConfig(CropSpec(96), (8,))
    crops = np.random.default_rng(0).integers(1, 256, (2, 96, 96, 3), np.uint8)
    ring = np.exp(2j * np.pi * np.r_[np.arange(12) / 12, np.arange(8) / 8])
    points = np.c_[ring.real, ring.imag] * size + (48 + shift, 62)
    one, other = (render_sketch(crop, points, config) for crop in crops)
    blank = np.zeros((96, 96), bool)
    blank[config.blank_slices()] = True
    assert ((one[..., 2] == 0) == blank).all()
    assert (one[blank] == other[blank]).all()
    assert (one[~blank] == crops[0][~blank]).all()
    column_sums = (one[..., :2].sum(axis=2) * blank).sum(axis=0)
    assert column_sums @ np.arange(96) / column_sums.sum() == pytest.approx(48 + shift, abs=0.3)
