"""The speech in an audio track, as every engine gets it: 16 kHz mono, at one loudness, and nothing else.

The track is measured in *steps*: the short, equal intervals for which the voice activity detector (Silero)
gives a probability of speech. Each step has a level, a flag for speech and a gain, which is zero away from
speech. The samples stay in a temporary file, so that a long track takes little memory.
"""

import math
from functools import cache
from importlib import metadata
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import numpy as np

from lipsync_models.audio import SAMPLE_RATE
from lipsync_models.timing import VAD_HOP_SAMPLES as _STEP_SAMPLES
from pipelines.media.audio import AudioTrack
from pipelines.utils.progress import heartbeat
from pipelines.utils.spans import dilate, sustained_runs

if TYPE_CHECKING:
    from lipsync_models.pretrained.voice_activity import VoiceActivity

STEPS_PER_SECOND = SAMPLE_RATE / _STEP_SAMPLES

_BYTES_PER_SAMPLE = 4  # float32
_TARGET_LOUDNESS = 0.18
_MAX_GAIN = 300.0
_MIN_VOICED_LEVEL = 0.05  # a share of the track's loudness
_MAX_CODING_ERROR = 0.12  # a share of the levels; a shift by one step changes them by more
_SURE_PROBABILITY = 0.5
_POSSIBLE_PROBABILITY = 0.2
_MIN_WORD_STEPS = 3
_STEPS_BEFORE_SPEECH = 25  # room for a breath
_STEPS_AFTER_SPEECH = 12  # room for the last phoneme to die away
_BLOCK_STEPS = 1024
_WARM_UP_STEPS = 64


class SpeechTrack:
    """The normalised speech of an audio track. Slice it like an array of float32 samples, and close it."""

    def __init__(self, audio: AudioTrack, only_speech: bool = False) -> None:
        """Decode the track, and silence music and effects wherever nobody speaks.

        `only_speech` says that there are none. Nothing is silenced then, and speech is found by level alone.
        """
        self._file = TemporaryFile(prefix="lipsync-")  # noqa: SIM115
        for block in audio.mono_blocks(SAMPLE_RATE):
            self._file.write(np.nan_to_num(block).tobytes())
        self._length = self._file.tell() // _BYTES_PER_SAMPLE
        self._step_count = math.ceil(self._length / _STEP_SAMPLES)
        self.articulation_cache: dict[object, np.ndarray] = {}
        """What `LipPredictor.articulation` has returned for this track, by predictor."""
        block_starts = range(0, self._step_count, _BLOCK_STEPS)
        self._levels = np.concatenate(
            [_step_levels(self._read_steps(first, _BLOCK_STEPS)) for first in block_starts]
        )
        if only_speech:
            self.voiced = self._levels > _MIN_VOICED_LEVEL * loudness(self._levels)
            """(steps,) bool: whether somebody speaks."""
            self._gains = np.ones_like(self._levels)
        else:
            probabilities = np.concatenate([self._speech_probabilities(first) for first in block_starts])
            self.voiced = sustained_runs(
                probabilities > _POSSIBLE_PROBABILITY, probabilities > _SURE_PROBABILITY, _MIN_WORD_STEPS
            )
            self._gains = dilate(self.voiced, _STEPS_BEFORE_SPEECH, _STEPS_AFTER_SPEECH).astype(np.float32)
        self._gains *= _normalising_gain(self._levels[self.voiced])

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, span: slice) -> np.ndarray:
        """Return samples. Both ends must be given; before zero and after the track's end is silence."""
        steps = np.arange(span.start // _STEP_SAMPLES - 1, span.stop // _STEP_SAMPLES + 2)
        step_centres = (steps + 0.5) * _STEP_SAMPLES
        gains = np.interp(
            np.arange(span.start, span.stop), step_centres, self._gains.take(steps, mode="clip")
        )
        return self.raw_samples(span.start, span.stop) * gains.astype(np.float32)

    @property
    def seconds(self) -> float:
        """The duration of the track."""
        return self._length / SAMPLE_RATE

    def voiced_at(self, times: np.ndarray) -> np.ndarray:
        """Return whether somebody speaks at each of these times in seconds. Nobody does after the end."""
        return np.append(self.voiced, False).take((times * STEPS_PER_SECOND).astype(int), mode="clip")

    def level_at(self, times: np.ndarray) -> np.ndarray:
        """Return the RMS level of the raw samples at each of these times in seconds."""
        return self._levels.take((times * STEPS_PER_SECOND).astype(int), mode="clip")

    def is_same_audio_as(self, other: "SpeechTrack") -> bool:
        """Return whether another track is this one, unshifted, apart from lossy coding and final silence."""
        steps = max(len(self._levels), len(other._levels))
        ours, theirs = (np.pad(track._levels, (0, steps - len(track._levels))) for track in (self, other))
        block_starts = range(0, steps, _BLOCK_STEPS)
        errors = np.add.reduceat(abs(ours - theirs), block_starts)
        totals = np.add.reduceat(ours, block_starts)
        return bool((errors <= _MAX_CODING_ERROR * totals).all())

    def raw_samples(self, start: int, stop: int) -> np.ndarray:
        """Return float32 samples as they were decoded, neither silenced nor normalised."""
        heartbeat()
        samples = np.zeros(stop - start, np.float32)
        self._file.seek(_BYTES_PER_SAMPLE * max(start, 0))
        self._file.readinto(samples[max(-start, 0) :].data)
        return samples

    def close(self) -> None:
        """Delete the temporary file."""
        self._file.close()

    def _read_steps(self, first: int, count: int) -> np.ndarray:
        return self.raw_samples(first * _STEP_SAMPLES, min(first + count, self._step_count) * _STEP_SAMPLES)

    def _speech_probabilities(self, first: int) -> np.ndarray:
        """Run the detector on the block that begins at this step."""
        # A detector that starts cold takes music for speech. The first block warms it up with its own start.
        warm_up = self._read_steps(max(first - _WARM_UP_STEPS, 0), _WARM_UP_STEPS)
        samples = np.concatenate([warm_up, self._read_steps(first, _BLOCK_STEPS)])
        probabilities = _load_detector().speech_probabilities(normalise_loudness(samples))
        return probabilities[len(warm_up) // _STEP_SAMPLES :]


def normalise_loudness(samples: np.ndarray) -> np.ndarray:
    """Return 16 kHz mono samples scaled to the loudness that the engines expect."""
    return samples * _normalising_gain(_step_levels(samples))


def loudness(levels: np.ndarray) -> float:
    """Return the mean of RMS levels, each weighted by itself so that silence counts for nothing."""
    return float(levels @ levels) / max(float(levels.sum()), 1e-9)


def _step_levels(samples: np.ndarray) -> np.ndarray:
    return samples[: len(samples) // _STEP_SAMPLES * _STEP_SAMPLES].reshape(-1, _STEP_SAMPLES).std(axis=1)


def _normalising_gain(levels: np.ndarray) -> float:
    return _TARGET_LOUDNESS / max(loudness(levels), _TARGET_LOUDNESS / _MAX_GAIN)


@cache
def _load_detector() -> "VoiceActivity":
    from safetensors.torch import load_file

    from lipsync_models.pretrained.voice_activity import VoiceActivity

    # Only the weights of Silero's package are read. Importing it would limit torch to one thread.
    weights = metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    return VoiceActivity(load_file(str(weights)))
