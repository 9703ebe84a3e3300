"""Training the reader on one speaker's transcribed lines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import cv2
import numpy as np
import torch
from torch import Tensor

from lipsync_models import audio
from lipsync_models.reader import ENVELOPE, FRAME_RATE, Reader, ReaderConfig
from lipsync_models.reader_step import ReaderBatch, reader_step, reader_terms
from lipsync_models.steps import Learner
from lipsync_models.timing import FPS
from lipsync_models.weights import Network
from pipelines.dataset.clips import Clip
from pipelines.dataset.stream import ClipPool
from pipelines.speech.track import loudness
from pipelines.speech.tts import vocoder
from pipelines.training.task import Optimisation, Validation, to_device

COLUMNS = ("audio", "transcript")

_LOUDNESS = 0.12
_FAINTEST_WORD = 0.12  # of the loudness
_MARGIN_FRAMES = 12  # for the consonants that are fainter still
_LENGTHS = 4
_PICTURED_LINES = 4


@dataclass(frozen=True)
class VoiceRecipe:
    network: ReaderConfig
    optimisation: Optimisation
    batch_size: int
    steps: int

    def task(self, means: np.ndarray, spreads: np.ndarray) -> "VoiceTask":
        return VoiceTask(self, means, spreads)


class VoiceTask:
    def __init__(self, recipe: VoiceRecipe, means: np.ndarray, spreads: np.ndarray) -> None:
        self._reader = Reader(recipe.network)
        self._reader.means.copy_(torch.from_numpy(means))
        self._reader.spreads.copy_(torch.from_numpy(spreads))
        self._analysed: WeakKeyDictionary[Clip, Tensor] = WeakKeyDictionary()
        self.networks: Mapping[str, Network] = {"voice": self._reader}
        self.optimisation: Mapping[str, Optimisation] = {"voice": recipe.optimisation}
        self.columns: Sequence[str] = COLUMNS
        # Analysing a line costs more than learning from it, so it stays in the pool for many draws.
        self.frames_per_sample = FPS // 2

    def to(self, device: torch.device) -> None:
        self._reader.to(device)

    def sample(self, pool: ClipPool, count: int, rng: np.random.Generator) -> ReaderBatch:
        """A batch costs as much as its longest line, so its lines are of about one length.

        Each starts up to a step late, so that steps do not always hold the same frames.
        """
        clips = sorted(pool.draw(_LENGTHS * count, rng), key=len)[count * rng.integers(_LENGTHS) :][:count]
        return self._batch(clips, rng.integers(self._reader.config.frames_per_step, size=count))

    def step(self, learners: Mapping[str, Learner], batch: ReaderBatch, progress: float) -> dict[str, Tensor]:
        return reader_step(learners["voice"], batch)

    def validate(self, clips: Sequence[Clip], device: torch.device) -> Validation:
        """`length_error` is of lines read with no help. The picture has each real line, then its reading."""
        reader, batch = self._reader, to_device(self._batch(clips, np.zeros(len(clips), int)), device)
        terms = reader_terms(reader, reader(batch.texts, reader.standardised(batch.frames)), batch)
        pairs = [(self._frames(clip), reader.read(clip.transcript).cpu()) for clip in clips]
        metrics = {name: float(term) for name, term in terms.items()}
        metrics["length_error"] = float(np.mean([abs(len(read) / len(real) - 1) for real, read in pairs]))
        rows = [np.hstack([_spectrogram(each.numpy()) for each in pair]) for pair in pairs[:_PICTURED_LINES]]
        return Validation(metrics, metrics["loss"], np.vstack(rows))

    def _batch(self, clips: Sequence[Clip], skipped: np.ndarray) -> ReaderBatch:
        frames = [self._frames(clip)[first:] for clip, first in zip(clips, skipped, strict=True)]
        return ReaderBatch.of(self._reader.config, [clip.transcript for clip in clips], frames)

    def _frames(self, clip: Clip) -> Tensor:
        if clip not in self._analysed:
            self._analysed[clip] = torch.from_numpy(spoken_frames(clip.pcm))
        return self._analysed[clip]


def spoken_frames(pcm: np.ndarray) -> np.ndarray:
    """A line from its first word to its last, at the level that all lines are given."""
    hop = audio.SAMPLE_RATE // FRAME_RATE
    rows = pcm[: len(pcm) // hop * hop].reshape(-1, hop) / np.float32(32768)
    level = loudness(levels := rows.std(axis=1))
    lasting = cv2.medianBlur(levels[None], 5)[0]  # a click of the lips is no word
    first, last = np.flatnonzero(lasting >= min(_FAINTEST_WORD * level, lasting.max()))[[0, -1]]
    words = rows[max(first - _MARGIN_FRAMES, 0) : last + _MARGIN_FRAMES]
    return vocoder.analyse(words.ravel() * (_LOUDNESS / max(level, 1e-4)))


def usual_frame(lines: Sequence[Clip]) -> tuple[np.ndarray, np.ndarray]:
    """The means and the spreads by which frames are standardised.

    The envelope's fine ripples are mostly noise, so they are raised only part of the way to its slopes.
    """
    frames = np.concatenate([spoken_frames(line.pcm) for line in lines])
    spreads = frames.std(axis=0).clip(min=0.01)
    spreads[ENVELOPE] = 0.6 * np.sqrt(spreads[ENVELOPE])
    return frames.mean(axis=0), spreads


def _spectrogram(frames: np.ndarray, size: tuple[int, int] = (500, 160)) -> np.ndarray:
    decibels = 10 * np.log10(vocoder.envelopes(frames).T[::-1])
    shades = np.interp(decibels, (-75, 5), (255, 0)).astype(np.uint8)
    return cv2.cvtColor(cv2.resize(shades, size, interpolation=cv2.INTER_AREA), cv2.COLOR_GRAY2RGB)
