"""Rooms, microphones, codecs, noise and music, made at random, so that a model hears past them."""

import io

import av
import numpy as np

from lipsync_models.audio import SAMPLE_RATE, stretched

_CODEC_SETTINGS = ((8_000, 8_000), (8_000, 16_000), (16_000, 16_000), (16_000, 24_000))  # Hz, and bit/s


def as_recorded(speech: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Speech in some room, over some background, through some microphone and codec."""
    speech = _unit(speech)
    if rng.random() < 0.5:
        speech = speech + _unit(_echoes(speech, rng)) * _gain(-22, -3, rng)
    if rng.random() < 0.7:
        speech = speech + _noise(len(speech), rng) * _gain(-50, -10, rng)
    if rng.random() < 0.25:
        speech = speech + _music(len(speech), rng) * _gain(-22, 0, rng)
    speech = _coloured(speech, rng)
    return _compressed(speech, rng) if rng.random() < 0.3 else speech


def no_speech(length: int, rng: np.random.Generator) -> np.ndarray:
    background = _noise(length, rng) * _gain(-60, 0, rng) + _music(length, rng) * (rng.random() < 0.7)
    start, stop = np.sort(rng.integers(-length, 2 * length, 2).clip(0, length))
    background[start:stop] *= rng.random() < 0.7
    return _coloured(background, rng)


def _echoes(sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    times = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    response = rng.normal(size=len(times)) * 1000 ** (-times / rng.uniform(0.1, 0.7)) * (times > 0.005)
    size = 1 << (len(sound) + len(times)).bit_length()
    return np.fft.irfft(np.fft.rfft(sound, size) * np.fft.rfft(response, size))[: len(sound)]


def _coloured(sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    hertz = np.fft.rfftfreq(len(sound), 1 / SAMPLE_RATE) + 1
    gains = 10 ** (np.interp(np.log(hertz), np.log(np.geomspace(80, 8000, 7)), rng.normal(0, 4, 7)) / 20)
    if rng.random() < 0.2:  # a telephone, or a mean codec
        gains /= (1 + (hertz / rng.uniform(3200, 7000)) ** 30) * (1 + (rng.uniform(50, 320) / hertz) ** 6)
    return np.fft.irfft(np.fft.rfft(sound) * gains, len(sound)).astype(np.float32)


def _compressed(sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pass a sound through MP3 at a low bit rate. The decoder takes out the codec's delay."""
    rate, bit_rate = _CODEC_SETTINGS[rng.integers(len(_CODEC_SETTINGS))]
    frame = av.AudioFrame.from_ndarray(sound[None] / (abs(sound).max() + 1e-9) * 0.9, "flt", "mono")
    frame.rate, frame.pts = SAMPLE_RATE, 0
    with av.open(content := io.BytesIO(), "w", format="mp3") as file:
        stream = file.add_stream("libmp3lame", rate, layout="mono", bit_rate=bit_rate)
        file.mux(stream.encode(frame) + stream.encode(None))
    with av.open(io.BytesIO(content.getvalue()), "r", format="mp3") as file:
        decoded = np.concatenate([block.to_ndarray()[0] for block in file.decode(audio=0)])
    return np.pad(stretched(decoded, SAMPLE_RATE / rate), (0, len(sound)))[: len(sound)]


def _noise(length: int, rng: np.random.Generator) -> np.ndarray:
    spectrum = np.fft.rfft(rng.normal(size=length))
    return _unit(np.fft.irfft(spectrum / (np.arange(len(spectrum)) + 100) ** rng.uniform(0, 1.2), length))


def _music(length: int, rng: np.random.Generator) -> np.ndarray:
    """Up to four instruments, held or plucked, and sometimes a drum."""
    times = np.arange(length, dtype=np.float32) / SAMPLE_RATE + np.float32(rng.uniform(0, 1))
    music, beat = np.zeros(length, np.float32), rng.uniform(0.12, 0.6)
    for _ in range(rng.integers(1, 5)):
        notes, age = np.divmod(times, np.float32(beat * rng.choice([1, 2, 4, 40])))
        pitches = 55 * 2 ** (rng.integers(0, 4) + rng.integers(0, 14, int(notes[-1]) + 1) / 12)
        vibrato = 1 + rng.choice([0, 0.006]) * np.sin(35 * times)
        cycles = np.cumsum(pitches[notes.astype(int)] * vibrato) / SAMPLE_RATE
        harmonics = rng.random(rng.integers(1, 9))
        harmonics /= np.arange(1, len(harmonics) + 1) ** rng.uniform(0, 2)
        wave = np.fft.irfft(np.append(0, harmonics), 1024)[(cycles * 1024).astype(int) % 1024]
        music += _unit(wave * np.exp(-age * rng.choice([0, 3, 10])) * (age / 0.01).clip(max=1))
    if rng.random() < 0.4:
        music += _unit(_noise(length, rng) * np.exp(-(times % beat) * rng.uniform(10, 60))) * rng.random()
    return _unit(music)


def _unit(sound: np.ndarray) -> np.ndarray:
    return sound / (sound.std() + 1e-9)


def _gain(low_decibels: float, high_decibels: float, rng: np.random.Generator) -> float:
    return float(10 ** (rng.uniform(low_decibels, high_decibels) / 20))
