"""The MFCCs that SyncNet takes, computed as `python_speech_features` does with its default settings."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipsync_models.audio import SAMPLE_RATE

HOP_SAMPLES = 160

_COEFFICIENTS = 13
_WINDOW_SAMPLES = 400
_FFT_SIZE = 512
_BANDS = 26
_PRE_EMPHASIS = 0.97
_LIFTER = 22
_BATCH_COLUMNS = 2048  # bounds the memory that a long track takes


def mfcc(samples: np.ndarray) -> np.ndarray:
    """Return the (columns, 13) float32 MFCCs of mono 16 kHz samples in -1..1.

    Column i describes the 400 samples from 160 i on. Its first coefficient is their log energy.
    """
    cepstra = np.empty(
        (max((len(samples) - _WINDOW_SAMPLES) // HOP_SAMPLES + 1, 0), _COEFFICIENTS), np.float32
    )
    for first_column in range(0, len(cepstra), _BATCH_COLUMNS):
        batch = cepstra[first_column : first_column + _BATCH_COLUMNS]
        start = first_column * HOP_SAMPLES
        pcm = _round_to_16_bits(samples[start : start + (len(batch) - 1) * HOP_SAMPLES + _WINDOW_SAMPLES])
        previous = np.append(_round_to_16_bits(samples[start - 1]) if start else 0, pcm[:-1])
        windows = sliding_window_view(pcm - _PRE_EMPHASIS * previous, _WINDOW_SAMPLES)[::HOP_SAMPLES]
        power = np.abs(np.fft.rfft(windows, _FFT_SIZE)) ** 2 / _FFT_SIZE
        batch[:, 0] = _finite_log(power.sum(axis=1))
        batch[:, 1:] = _finite_log(power @ _mel_filters()) @ _liftered_dct()
    return cepstra


def _round_to_16_bits(samples: np.ndarray) -> np.ndarray:
    """Return, as floats, the integers that a WAV file would hold."""
    return np.rint(samples.astype(float) * 32768).clip(-32768, 32767)


def _finite_log(power: np.ndarray) -> np.ndarray:
    return np.log(np.where(power > 0, power, np.finfo(float).eps))


@cache
def _mel_filters() -> np.ndarray:
    """Return triangles of equal height, evenly spaced on HTK's mel scale, with corners on whole bins."""
    edges_hz = np.geomspace(700, 700 + SAMPLE_RATE / 2, _BANDS + 2) - 700
    corners = sliding_window_view(np.floor(edges_hz * (_FFT_SIZE + 1) / SAMPLE_RATE), 3)
    return np.column_stack([np.interp(np.arange(_FFT_SIZE // 2 + 1), band, [0, 1, 0]) for band in corners])


@cache
def _liftered_dct() -> np.ndarray:
    """Return an orthonormal DCT-II, liftered, without the constant term, whose place the energy takes."""
    orders = np.arange(1, _COEFFICIENTS)
    basis = np.sqrt(2 / _BANDS) * np.cos(np.outer(np.arange(_BANDS) + 0.5, orders) * np.pi / _BANDS)
    return basis * (1 + _LIFTER / 2 * np.sin(orders * np.pi / _LIFTER))
