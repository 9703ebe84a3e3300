import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lipsync_models import audio
from pipelines.training.models.augmentation import Augmentation

seeds = st.integers(0, 2**32).map(np.random.default_rng)


@given(seeds, st.sampled_from([0, 48]))
def test_all_frames_are_mirrored_and_moved_alike(rng, top):
    crops, frames = rng.integers(256, size=(6, 96, 96, 3), dtype=np.uint8), rng.integers(6, size=(2, 3))
    variation = Augmentation(colour=0, shift=0.04).sample(rng)
    across, down = np.rint(variation.shift * 96).astype(int)
    expected = np.roll(crops[frames, :, :: -1 if variation.mirrored else 1], (-down, across), axis=(2, 3))
    assert max(abs(across), abs(down)) <= 4
    assert np.array_equal(
        variation.apply_to_crops(crops, frames, top)[:, :, 4:-4, 4:-4], expected[:, :, top + 4 : -4, 4:-4]
    )


def test_colours_vary_but_stay_those_of_skin():
    rng, skin = np.random.default_rng(0), np.full((2, 96, 96, 3), (190, 140, 115), np.uint8)
    varied = np.array(
        [Augmentation().sample(rng).apply_to_crops(skin, np.arange(2))[:, 0, 0] for _ in range(200)], int
    )
    assert np.array_equal(varied[:, 0], varied[:, 1])
    assert varied[:, 0].std(axis=0).min() > 8
    assert (np.diff(varied, axis=2) < 0).all()


@given(seeds)
def test_a_narrow_band_loses_its_highest_tones_and_silence_stays_silence(rng):
    mels = np.zeros((2, 80, 16), np.float32)
    mels[1] = audio.SILENCE
    narrowed, silent = Augmentation(level_decibels=0, narrow_band=1).sample(rng).apply_to_mels(mels)
    assert (narrowed.dtype, narrowed[8:55].any(), narrowed[-1].max() < -0.9) == (np.float32, False, True)
    assert (silent == audio.SILENCE).all()
