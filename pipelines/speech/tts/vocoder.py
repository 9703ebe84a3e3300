"""The WORLD vocoder: speech as the reader's frames, and those frames as speech."""

import numpy as np
import pyworld

from lipsync_models.audio import SAMPLE_RATE
from lipsync_models.reader import APERIODICITY, ENVELOPE, FRAME_RATE, PITCH, VOICING, WIDTH

_FRAME_MS = 1000 / FRAME_RATE
_LOWEST_HZ, _HIGHEST_HZ, _USUAL_HZ = 60.0, 600.0, 150.0
_FFT_SIZE = 1024
_HISS = 3e-5  # digital silence has no level on a logarithmic scale


def analyse(samples: np.ndarray) -> np.ndarray:
    """Mono 16 kHz samples in -1..1 as (frames, WIDTH). The pitch runs on through unvoiced sounds."""
    wave = samples + np.random.default_rng(0).normal(0, _HISS, len(samples))
    pitch, times = pyworld.dio(
        wave, SAMPLE_RATE, _LOWEST_HZ, _HIGHEST_HZ, frame_period=_FRAME_MS, speed=4, allowed_range=0.2
    )
    pitch = pyworld.stonemask(wave, pitch, times, SAMPLE_RATE)
    envelope = pyworld.cheaptrick(wave, pitch, times, SAMPLE_RATE, fft_size=_FFT_SIZE)
    aperiodicity = pyworld.d4c(wave, pitch, times, SAMPLE_RATE, fft_size=_FFT_SIZE)
    frames, voiced = np.empty((len(times), WIDTH), np.float32), pitch > 0
    frames[:, ENVELOPE] = pyworld.code_spectral_envelope(envelope, SAMPLE_RATE, ENVELOPE.stop)
    frames[:, PITCH] = np.log(np.interp(times, times[voiced], pitch[voiced]) if voiced.any() else _USUAL_HZ)
    frames[:, APERIODICITY] = pyworld.code_aperiodicity(aperiodicity, SAMPLE_RATE)[:, 0]
    frames[:, VOICING] = voiced
    return frames


def synthesise(frames: np.ndarray, pace: float = 1.0) -> np.ndarray:
    """Mono 16 kHz samples. A `pace` above 1 is faster, at the same pitch."""
    frames = frames.astype(np.float64)
    pitch = np.exp(frames[:, PITCH]).clip(_LOWEST_HZ, _HIGHEST_HZ) * (frames[:, VOICING] > 0.5)
    aperiodicity = pyworld.decode_aperiodicity(frames[:, [APERIODICITY]].clip(max=0), SAMPLE_RATE, _FFT_SIZE)
    samples = pyworld.synthesize(pitch, envelopes(frames), aperiodicity, SAMPLE_RATE, _FRAME_MS / pace)
    return samples.astype(np.float32)


def envelopes(frames: np.ndarray) -> np.ndarray:
    """The (frames, 513) power spectra."""
    cepstra = np.ascontiguousarray(frames[:, ENVELOPE], np.float64)
    return pyworld.decode_spectral_envelope(cepstra, SAMPLE_RATE, _FFT_SIZE)
