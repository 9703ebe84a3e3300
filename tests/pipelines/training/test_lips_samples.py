import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.training.models.lips import acoustics, samples
from pipelines.training.models.lips.splicing import spliced
from tests.support import tone


def take(rng):
    """Syllables between two long silences, from a mouth that is open while it sounds."""
    opening = np.pad(np.repeat(rng.random(10) < 0.7, 4), 30) * 0.2
    loudness = np.roll(np.repeat(opening, 640), -320)
    return (tone(4)[0] * loudness * 1e5).astype(np.int16), np.outer(opening, [1, 0, 0, 0])


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_spliced_speech_keeps_time_with_its_mouth_and_goes_on_talking(seed):
    rng = np.random.default_rng(seed)
    pcm, movements = spliced([take(rng) for _ in range(4)], rng)
    sounding = np.pad(pcm, (320, 0)).reshape(len(movements), 640).std(axis=1) > 100
    assert (sounding == (movements[:, 0] > 0)).all()
    assert sounding.mean() > 0.4


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_a_window_keeps_time_at_any_speed_and_tempo(seed):
    rng = np.random.default_rng(seed)
    window = samples.filmed([take(rng)], rng)
    loudness = (1e4 ** window.mel[8:18, ::2]).sum(dim=0).sqrt().numpy()
    fits = [np.corrcoef(np.roll(loudness, lag), window.movements[:, 0])[0, 1] for lag in range(-5, 6)]
    assert abs(np.argmax(fits) - 5) <= 1


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_a_codec_changes_speech_without_moving_it(sentence, seed):
    coded = acoustics._compressed(sentence, np.random.default_rng(seed))
    fits = [np.corrcoef(np.roll(coded, lag), sentence)[0, 1] for lag in range(-8, 9)]
    assert abs(np.argmax(fits) - 8) <= 1 and 0.7 < max(fits) < 0.999
