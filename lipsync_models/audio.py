"""Wav2Lip's mel spectrogram, and the windows of it that go with video frames.

A column is one time step of the spectrogram. The settings are those of the authors' code.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipsync_models.timing import FPS

FEATURES = "wav2lip-mel"
"""The name under which datasets and weight files record these features."""

SAMPLE_RATE = 16_000
SAMPLES_PER_FRAME = SAMPLE_RATE // FPS
HOP_SAMPLES = 200
MEL_BANDS = 80
COLUMNS_PER_SECOND = SAMPLE_RATE // HOP_SAMPLES
WINDOW_COLUMNS = 16
"""The width of the window that the expert and the generator take, which is 0.2 s."""
SILENCE = -4.0
"""The lowest value in a spectrogram."""
LOUDEST = 4.0
UNITS_PER_DB = 1.6 / 20
"""How much a spectrogram's values rise when the audio is 1 dB louder."""

_FFT_SIZE = 800
_PRE_EMPHASIS = 0.97
_BAND_LIMITS_HZ = (55.0, 7600.0)
_BATCH_COLUMNS = 2048  # bounds the memory that a long track takes


def mel_spectrogram(samples: np.ndarray) -> np.ndarray:
    """Return the (columns, 80) float32 log-mel spectrogram of mono 16 kHz samples in -1..1.

    Column i is centred on sample 200 i.
    """
    emphasised = np.append(samples[:1], samples[1:] - _PRE_EMPHASIS * samples[:-1])
    segments = sliding_window_view(np.pad(emphasised, _FFT_SIZE // 2, "reflect"), _FFT_SIZE)[::HOP_SAMPLES]
    hann = np.hanning(_FFT_SIZE + 1)[:-1]
    mel = np.empty((len(segments), MEL_BANDS), np.float32)
    for start in range(0, len(segments), _BATCH_COLUMNS):
        batch = slice(start, start + _BATCH_COLUMNS)
        magnitude = np.abs(np.fft.rfft(segments[batch] * hann)) @ mel_filters(_FFT_SIZE, *_BAND_LIMITS_HZ)
        mel[batch] = 1.6 * np.log10(np.maximum(magnitude, 1e-5)) + 2.4
    return mel.clip(SILENCE, LOUDEST)


def mel_windows(mel: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the (..., 80, 16) float32 windows of a spectrogram that begin at `starts` seconds.

    Columns beyond either end of the spectrogram are silence.
    """
    first_columns = np.floor(np.asarray(starts) * COLUMNS_PER_SECOND + 1e-6).astype(int)
    columns = first_columns[..., None] + np.arange(WINDOW_COLUMNS)
    inside = (columns >= 0) & (columns < len(mel))
    windows = np.where(inside[..., None], mel[columns.clip(0, len(mel) - 1)], SILENCE)
    return windows.swapaxes(-1, -2).astype(np.float32)


def resample(samples: np.ndarray, ratio: float) -> np.ndarray:
    """Resample mono audio by FFT, and return `ratio` times as many float32 samples."""
    return (np.fft.irfft(np.fft.rfft(samples), round(len(samples) * ratio)) * ratio).astype(np.float32)


@cache
def mel_filters(fft_size: int, lowest_hz: float, highest_hz: float) -> np.ndarray:
    """Return a (fft_size / 2 + 1, 80) bank of triangular filters of equal area.

    They are evenly spaced on Slaney's mel scale, which is linear below 1 kHz (mel 15) and logarithmic above.
    """
    log_step = np.log(6.4) / 27
    edges_mel = np.linspace(lowest_hz * 15 / 1000, 15 + np.log(highest_hz / 1000) / log_step, MEL_BANDS + 2)
    edges_hz = np.where(edges_mel < 15, edges_mel * 1000 / 15, 1000 * np.exp((edges_mel - 15) * log_step))
    bins_hz = np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE)
    triangles = [
        np.interp(bins_hz, (low, centre, high), [0, 2 / (high - low), 0])
        for low, centre, high in sliding_window_view(edges_hz, 3)
    ]
    return np.stack(triangles, axis=1)
