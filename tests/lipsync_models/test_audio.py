"""Wav2Lip's mel spectrogram and its windows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipsync_models import audio
from tests.support import tone


def test_silence_is_the_floor():
    mel = audio.mel_spectrogram(np.zeros(16_000, np.float32))
    assert mel.shape == (81, 80)
    assert (mel == -4).all()


def test_a_tone_lands_in_its_band_and_level_is_kept():
    loud, quiet = (audio.mel_spectrogram(tone(1)[0] * gain)[40] for gain in (1, 0.1))
    assert loud.argmax() == 10  # centred on 439 Hz
    assert loud.max() - quiet.max() == pytest.approx(20 * audio.UNITS_PER_DB, abs=1e-4)


@given(st.integers(1_000, 500_000))
def test_a_click_peaks_in_the_column_centred_on_it(sample):
    samples = np.zeros(sample + 1_000, np.float32)
    samples[sample] = 1
    assert abs(audio.mel_spectrogram(samples).sum(axis=1).argmax() * 200 - sample) <= 101


@given(st.integers(0, 200_000))
def test_a_frames_window_starts_at_the_papers_column(frame):
    columns = np.broadcast_to(np.arange(650_000.0)[:, None], (650_000, 80))
    assert audio.mel_windows(columns, np.array([frame / 25]))[0, 0, 0] == 80 * frame // 25


def test_windows_are_silent_past_both_ends():
    before, after = audio.mel_windows(np.ones((40, 80)), np.array([-0.1, 0.4]))[:, 0]
    assert before.tolist() == [-4] * 8 + [1] * 8
    assert after.tolist() == [1] * 8 + [-4] * 8
