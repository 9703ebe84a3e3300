"""Wav2Lip's mel spectrogram, and the windows of it that go with video frames."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipsync_models.timing import FPS

FEATURES = "wav2lip-mel"
"""The name under which datasets and weight files record these features."""

SAMPLE_RATE = 16_000
SAMPLES_PER_FRAME = SAMPLE_RATE // FPS
HOP = 200
BANDS = 80
COLUMNS_PER_SECOND = SAMPLE_RATE // HOP
WINDOW_COLUMNS = 16
SILENCE, LOUDEST = -4.0, 4.0
UNITS_PER_DB = 1.6 / 20

_FFT_SIZE = 800
_PRE_EMPHASIS = 0.97
_LOWEST_HZ, _HIGHEST_HZ = 55.0, 7600.0
_COLUMNS_AT_ONCE = 2048


def mel_spectrogram(samples: np.ndarray) -> np.ndarray:
    """Mono 16 kHz samples in -1..1 as (columns, 80) levels. Column i is centred on sample 200 i."""
    emphasised = np.append(samples[:1], samples[1:] - _PRE_EMPHASIS * samples[:-1])
    frames = sliding_window_view(np.pad(emphasised, _FFT_SIZE // 2, "reflect"), _FFT_SIZE)[::HOP]
    hann = np.hanning(_FFT_SIZE + 1)[:-1]
    mel = np.empty((len(frames), BANDS), np.float32)
    for start in range(0, len(frames), _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        magnitude = np.abs(np.fft.rfft(frames[part] * hann)) @ mel_filters(_FFT_SIZE, _LOWEST_HZ, _HIGHEST_HZ)
        mel[part] = 1.6 * np.log10(np.maximum(magnitude, 1e-5)) + 2.4
    return mel.clip(SILENCE, LOUDEST)


def mel_windows(mel: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The (..., 80, 16) windows that begin at `starts` seconds. Past either end is silence."""
    first = np.floor(np.asarray(starts) * COLUMNS_PER_SECOND + 1e-6).astype(int)
    columns = first[..., None] + np.arange(WINDOW_COLUMNS)
    inside = (columns >= 0) & (columns < len(mel))
    windows = np.where(inside[..., None], mel[columns.clip(0, len(mel) - 1)], SILENCE)
    return windows.swapaxes(-1, -2).astype(np.float32)


def stretched(samples: np.ndarray, ratio: float) -> np.ndarray:
    """The same sound in `ratio` times as many samples."""
    return (np.fft.irfft(np.fft.rfft(samples), round(len(samples) * ratio)) * ratio).astype(np.float32)


@cache
def mel_filters(fft_size: int, lowest_hz: float, highest_hz: float) -> np.ndarray:
    """Triangles of equal area on Slaney's scale: linear below 1 kHz (mel 15), logarithmic above."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(lowest_hz * 15 / 1000, 15 + np.log(highest_hz / 1000) / log_step, BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * log_step))
    bins = np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE)
    triangles = [
        np.interp(bins, band, [0, 2 / (band[2] - band[0]), 0]) for band in sliding_window_view(edges, 3)
    ]
    return np.stack(triangles, axis=1)
