import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipelines.dataset.clips import ClipPool
from pipelines.dataset.schema import LANDMARK_STEPS, pack_landmarks, unpack_landmarks


@given(st.integers(0, 2**32 - 1), st.sampled_from([96, 192, 512]), st.integers(1, 500))
def test_stored_landmarks_do_not_drift(seed, size, frames):
    landmarks = np.random.default_rng(seed).uniform(-size, 2 * size, (frames, 468, 3))
    error = np.abs(unpack_landmarks(pack_landmarks(landmarks, size), size) - landmarks)
    assert error.max() <= 0.501 * size / LANDMARK_STEPS


def test_a_pool_too_small_for_the_data_stays_small_and_still_reaches_every_clip(cartoons):
    pool = ClipPool(cartoons, cartoons.split("train"), np.random.default_rng(0), budget=50 * 96 * 96 * 3)
    draws = [{clip.mel.tobytes() for clip in pool.draw(8, 5)} for _ in range(40)]
    assert max(map(len, draws)) == 2
    assert len(set.union(*draws)) == 8
