"""What is said in a sound track, as every engine hears it: in mono, at one level, and with nothing else."""

from functools import cache
from importlib import metadata
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import numpy as np

from lipsync_models.audio import SAMPLE_RATE
from lipsync_models.timing import VOICE_HOP as _HOP
from pipelines.media.audio import AudioTrack
from pipelines.utils.progress import heartbeat
from pipelines.utils.spans import dilate, sustained_runs

if TYPE_CHECKING:
    from lipsync_models.voice_activity import VoiceActivity

STEPS_PER_SECOND = SAMPLE_RATE / _HOP

_LOUDNESS, _MOST_GAIN = 0.18, 300.0
_FAINTEST = 0.05  # of the loudness
_CODING_NOISE = 0.12  # of the levels; a shift by one step changes them by more
_SURE, _POSSIBLE = 0.5, 0.2
# In steps.
_SHORTEST_WORD = 3
_BEFORE_SPEECH, _AFTER_SPEECH = 25, 12  # a breath, and a last sound dying away
_AT_ONCE, _LEAD_IN = 1024, 64


class SpeechTrack:
    """16 kHz samples, which lie in a temporary file. Slice it as an array; beyond its ends is silence."""

    def __init__(self, sound: AudioTrack, only_speech: bool = False) -> None:
        """Music and effects are silenced wherever nobody speaks, unless the track is `only_speech`."""
        self._file = TemporaryFile(prefix="lipsync-")  # noqa: SIM115
        for block in sound.mono_blocks(SAMPLE_RATE):
            self._file.write(np.nan_to_num(block).tobytes())
        self._length = self._file.tell() // 4
        self.movements: dict[object, np.ndarray] = {}
        """What each listener made of it, which is worth keeping."""
        firsts = range(0, -(-self._length // _HOP), _AT_ONCE)
        self._levels = levels = np.concatenate([_levels(self._steps(first, _AT_ONCE)) for first in firsts])
        if only_speech:
            self.voiced = levels > _FAINTEST * loudness(levels)
            self._gains = np.ones_like(levels)
        else:
            chances = np.concatenate([self._chances_of_speech(first) for first in firsts])
            self.voiced = sustained_runs(chances > _POSSIBLE, chances > _SURE, _SHORTEST_WORD)
            self._gains = dilate(self.voiced, _BEFORE_SPEECH, _AFTER_SPEECH).astype(np.float32)
        self._gains *= _gain(levels[self.voiced])

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, span: slice) -> np.ndarray:
        steps = np.arange(span.start // _HOP - 1, span.stop // _HOP + 2)
        middles, gains = (steps + 0.5) * _HOP, self._gains.take(steps, mode="clip")
        gains = np.interp(np.arange(span.start, span.stop), middles, gains).astype(np.float32)
        return self.recorded(span.start, span.stop) * gains

    @property
    def seconds(self) -> float:
        return self._length / SAMPLE_RATE

    def voiced_at(self, times: np.ndarray) -> np.ndarray:
        return np.append(self.voiced, False).take((times * STEPS_PER_SECOND).astype(int), mode="clip")

    def level_at(self, times: np.ndarray) -> np.ndarray:
        return self._levels.take((times * STEPS_PER_SECOND).astype(int), mode="clip")

    def is_in_step_with(self, other: "SpeechTrack") -> bool:
        """Whether another is the same track, but for lossy coding and silence at its end."""
        steps = max(len(self._levels), len(other._levels))
        own, its = (np.pad(each._levels, (0, steps - len(each._levels))) for each in (self, other))
        differences, sums = np.add.reduceat([abs(own - its), own], range(0, steps, _AT_ONCE), axis=1)
        return bool((differences <= _CODING_NOISE * sums).all())

    def close(self) -> None:
        self._file.close()

    def recorded(self, start: int, stop: int) -> np.ndarray:
        """The track's own samples, at their own level."""
        heartbeat()
        samples = np.zeros(stop - start, np.float32)
        self._file.seek(4 * max(start, 0))
        self._file.readinto(samples[max(-start, 0) :].data)
        return samples

    def _steps(self, first: int, count: int) -> np.ndarray:
        return self.recorded(first * _HOP, min(first + count, -(-self._length // _HOP)) * _HOP)

    def _chances_of_speech(self, first: int) -> np.ndarray:
        # A detector that starts cold takes music for speech. The first block is its own lead-in.
        lead_in, block = self._steps(max(first - _LEAD_IN, 0), _LEAD_IN), self._steps(first, _AT_ONCE)
        samples = np.concatenate([lead_in, block])
        return _detector().chances(normalise_loudness(samples))[len(lead_in) // _HOP :]


def normalise_loudness(samples: np.ndarray) -> np.ndarray:
    return samples * _gain(_levels(samples))


def _levels(samples: np.ndarray) -> np.ndarray:
    return samples[: len(samples) // _HOP * _HOP].reshape(-1, _HOP).std(axis=1)


def loudness(levels: np.ndarray) -> float:
    """Each moment is weighted by its own level, so that silence counts for nothing."""
    return float(levels @ levels) / max(float(levels.sum()), 1e-9)


def _gain(levels: np.ndarray) -> float:
    return _LOUDNESS / max(loudness(levels), _LOUDNESS / _MOST_GAIN)


@cache
def _detector() -> "VoiceActivity":
    from safetensors.torch import load_file

    from lipsync_models.voice_activity import VoiceActivity

    # Its package is not imported, which would limit torch to one thread.
    weights = metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    return VoiceActivity(load_file(str(weights)))
