"""The WORLD vocoder, which converts between speech and the acoustic frames that the `Reader` predicts.

A frame holds a coded spectral envelope, the logarithm of the pitch, the aperiodicity and a voicing flag.
"""

import numpy as np
import pyworld

from lipsync_models.audio import SAMPLE_RATE
from lipsync_models.reader import APERIODICITY, ENVELOPE, FRAME_COLUMNS, FRAME_RATE, PITCH, VOICING

_FRAME_MS = 1000 / FRAME_RATE
_MIN_PITCH_HZ = 60.0
_MAX_PITCH_HZ = 600.0
_DEFAULT_PITCH_HZ = 150.0
_FFT_SIZE = 1024
_DITHER_LEVEL = 3e-5  # digital silence has no level on a logarithmic scale


def analyse(samples: np.ndarray) -> np.ndarray:
    """Return the (frames, FRAME_COLUMNS) float32 frames of 16 kHz mono samples in -1..1.

    The pitch is interpolated through unvoiced frames.
    """
    dithered = samples + np.random.default_rng(0).normal(0, _DITHER_LEVEL, len(samples))
    pitch, times = pyworld.dio(
        dithered,
        SAMPLE_RATE,
        _MIN_PITCH_HZ,
        _MAX_PITCH_HZ,
        frame_period=_FRAME_MS,
        speed=4,
        allowed_range=0.2,
    )
    pitch = pyworld.stonemask(dithered, pitch, times, SAMPLE_RATE)
    envelope = pyworld.cheaptrick(dithered, pitch, times, SAMPLE_RATE, fft_size=_FFT_SIZE)
    aperiodicity = pyworld.d4c(dithered, pitch, times, SAMPLE_RATE, fft_size=_FFT_SIZE)
    voiced = pitch > 0
    frames = np.empty((len(times), FRAME_COLUMNS), np.float32)
    frames[:, ENVELOPE] = pyworld.code_spectral_envelope(envelope, SAMPLE_RATE, ENVELOPE.stop)
    frames[:, PITCH] = np.log(
        np.interp(times, times[voiced], pitch[voiced]) if voiced.any() else _DEFAULT_PITCH_HZ
    )
    frames[:, APERIODICITY] = pyworld.code_aperiodicity(aperiodicity, SAMPLE_RATE)[:, 0]
    frames[:, VOICING] = voiced
    return frames


def synthesise(frames: np.ndarray, pace: float = 1.0) -> np.ndarray:
    """Return the float32 16 kHz mono samples of frames. A `pace` above 1 is faster, at the same pitch."""
    frames = frames.astype(np.float64)
    pitch = np.exp(frames[:, PITCH]).clip(_MIN_PITCH_HZ, _MAX_PITCH_HZ) * (frames[:, VOICING] > 0.5)
    aperiodicity = pyworld.decode_aperiodicity(frames[:, [APERIODICITY]].clip(max=0), SAMPLE_RATE, _FFT_SIZE)
    samples = pyworld.synthesize(
        pitch, spectral_envelopes(frames), aperiodicity, SAMPLE_RATE, _FRAME_MS / pace
    )
    return samples.astype(np.float32)


def spectral_envelopes(frames: np.ndarray) -> np.ndarray:
    """Return the spectral envelopes of frames, as (frames, 513) power spectra."""
    cepstra = np.ascontiguousarray(frames[:, ENVELOPE], np.float64)
    return pyworld.decode_spectral_envelope(cepstra, SAMPLE_RATE, _FFT_SIZE)
