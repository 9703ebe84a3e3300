"""A speech-like signal, for tests that must run without footage or a voice."""

import numpy as np


def synthetic_vowels(seconds):
    """Return 16 kHz float32 syllables with gliding pitch and formants, and pauses of faint noise."""
    times = np.arange(round(seconds * 16_000)) / 16_000
    pitch = 120 + 30 * np.sin(2 * np.pi * 1.3 * times)
    phase = 2 * np.pi * np.cumsum(pitch) / 16_000
    formants = (550 + 250 * np.sin(2 * np.pi * 3 * times), 1500 + 500 * np.sin(2 * np.pi * 2.1 * times), 2600)
    voice = sum(
        np.sin(harmonic * phase) * sum(1 / (1 + ((harmonic * pitch - hz) / 90) ** 2) for hz in formants)
        for harmonic in range(1, 30)
    )
    envelope = np.sin(2 * np.pi * 2 * times) ** 2 * (abs(times % 3 - 1.4) < 0.9)
    noise = np.random.default_rng(0).normal(0, 0.002, len(times))
    return (0.1 * voice * envelope + noise).astype(np.float32)
