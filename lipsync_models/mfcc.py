"""The cepstra that SyncNet hears: those of `python_speech_features` at its defaults."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipsync_models.audio import SAMPLE_RATE

HOP, COEFFICIENTS = 160, 13

_SPAN, _FFT_SIZE, _BANDS = 400, 512, 26
_PRE_EMPHASIS, _LIFTER = 0.97, 22
_FULL_SCALE = 2**15
_COLUMNS_AT_ONCE = 2048


def mfcc(samples: np.ndarray) -> np.ndarray:
    """Mono 16 kHz samples in -1..1 as (columns, 13). Column i is of the 400 samples from 160 i on."""
    cepstra = np.empty((max((len(samples) - _SPAN) // HOP + 1, 0), COEFFICIENTS), np.float32)
    for first in range(0, len(cepstra), _COLUMNS_AT_ONCE):
        part, start = cepstra[first : first + _COLUMNS_AT_ONCE], first * HOP
        levels = _as_16_bits(samples[start : start + (len(part) - 1) * HOP + _SPAN])
        before = np.append(_as_16_bits(samples[start - 1]) if start else 0, levels[:-1])
        spans = sliding_window_view(levels - _PRE_EMPHASIS * before, _SPAN)[::HOP]
        power = np.abs(np.fft.rfft(spans, _FFT_SIZE)) ** 2 / _FFT_SIZE
        part[:, 0] = _log(power.sum(axis=1))
        part[:, 1:] = _log(power @ _triangles()) @ _cosines()
    return cepstra


def _as_16_bits(samples: np.ndarray) -> np.ndarray:
    return np.rint(samples.astype(float) * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1)


def _log(power: np.ndarray) -> np.ndarray:
    return np.log(np.where(power > 0, power, np.finfo(float).eps))


@cache
def _triangles() -> np.ndarray:
    """Of equal height, evenly spaced on HTK's mel scale, with their corners moved down to whole bins."""
    hertz = np.geomspace(700, 700 + SAMPLE_RATE / 2, _BANDS + 2) - 700
    corners = sliding_window_view(np.floor(hertz * (_FFT_SIZE + 1) / SAMPLE_RATE), 3)
    return np.column_stack([np.interp(np.arange(_FFT_SIZE // 2 + 1), band, [0, 1, 0]) for band in corners])


@cache
def _cosines() -> np.ndarray:
    """An orthonormal DCT-II, liftered, without the constant term, whose place the energy takes."""
    orders = np.arange(1, COEFFICIENTS)
    basis = np.sqrt(2 / _BANDS) * np.cos(np.outer(np.arange(_BANDS) + 0.5, orders) * np.pi / _BANDS)
    return basis * (1 + _LIFTER / 2 * np.sin(orders * np.pi / _LIFTER))
