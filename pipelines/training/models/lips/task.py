"""Training the lips model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from lipsync_models.inference import fastest_type
from lipsync_models.lips import SPREADS, Lips, LipsConfig
from lipsync_models.lips_step import LipsBatch, lips_step
from lipsync_models.speech_encoder import SpeechEncoder
from lipsync_models.steps import Learner
from lipsync_models.timing import FPS
from lipsync_models.visemes import REST
from lipsync_models.weights import Network
from pipelines.dataset.clips import Clip
from pipelines.dataset.stream import ClipPool
from pipelines.faces.mouths import OPENING
from pipelines.speech.tts.visemes import Utterance
from pipelines.sync.lip_predictor import LipPredictor, at_times
from pipelines.training.memory import Memory, Sample
from pipelines.training.models.lips import samples
from pipelines.training.models.lips.labels import LipsLabels
from pipelines.training.models.lips.samples import Window
from pipelines.training.task import Optimisation, Validation

_SPEECHLESS_SHARE = 0.1
_FIRST_WINDOWS, _REMEMBERED_WINDOWS = 400, 3000  # 250 kB each
_PICTURED_CLIPS = 6


@dataclass(frozen=True)
class LipsRecipe:
    network: LipsConfig
    optimisation: Optimisation
    batch_size: int
    """Windows of footage. As many of speech without pictures come with them."""
    steps: int
    uses_per_window: int = 4
    """Encoding a window costs far more than learning from it, so each is drawn again."""

    def task(self, material: "LipsMaterial") -> "LipsTask":
        return LipsTask(self, material)


@dataclass(frozen=True)
class LipsMaterial:
    """What a run needs besides the dataset's rows."""

    encoder: SpeechEncoder
    labels: LipsLabels
    speech: Sequence[Utterance] = ()
    """Synthetic speech, and recordings that have no picture."""
    teacher: LipPredictor | None = None


class LipsTask:
    def __init__(self, recipe: LipsRecipe, material: LipsMaterial) -> None:
        self._recipe, self._encoder, self._labels = recipe, material.encoder, material.labels
        self._speech, self._teacher = material.speech, material.teacher
        lengths = np.array([len(utterance.pcm) for utterance in self._speech], float)
        self._speech_shares = lengths / lengths.sum()
        # Recordings alone would show the viseme network nothing but silence, and it would never move again.
        self._learns_visemes = any((utterance.visemes > REST).any() for utterance in self._speech)
        self._lips = Lips(recipe.network)
        self._filmed, self._spoken = Memory(_REMEMBERED_WINDOWS), Memory(_REMEMBERED_WINDOWS)
        self.networks: Mapping[str, Network] = {"lips": self._lips}
        self.optimisation: Mapping[str, Optimisation] = {"lips": recipe.optimisation}
        self.columns: Sequence[str] = ("source", "speaker", "crops", "audio", "landmarks")
        self.frames_per_sample = FPS // 2

    def to(self, device: torch.device) -> None:
        self._lips.to(device)
        self._encoder.to(device, fastest_type(device))  # encoding is most of a run's work
        if self._teacher:
            self._teacher.lips.to(device)
            self._teacher.encoder.to(device, fastest_type(device))
        torch.set_num_threads(max(torch.get_num_threads() // 2, 1))  # encoding runs beside the step

    def pass_over(self, pool: ClipPool, count: int, rng: np.random.Generator) -> list[Clip]:
        # The first windows would otherwise be drawn so often that they are learnt by heart.
        fresh = count if len(self._filmed) < _FIRST_WINDOWS else -(-count // self._recipe.uses_per_window)
        clips = pool.draw_by_weight(count, rng, self._labels.weight)
        for_filmed, for_spoken = rng.spawn(2)
        self._filmed.add(fresh, partial(self._film, clips, fresh, for_filmed))
        if self._speech:
            self._spoken.add(fresh, partial(self._speak, fresh, for_spoken))
        return clips

    def sample(self, pool: ClipPool, count: int, rng: np.random.Generator) -> LipsBatch:
        clips = self.pass_over(pool, count, rng)
        features, teacher_movements, movements, seen, visemes = self._filmed.draw(count, rng)
        spoken, visemes = features[:0], visemes[:0]
        if self._speech:
            spoken, for_spoken, _, _, visemes = self._spoken.draw(count, rng)
            teacher_movements = torch.cat([teacher_movements, for_spoken])
        mouths = [samples.widest_mouth(clip, self._labels.movements(clip), rng) for clip in clips]
        pictured = (torch.from_numpy(np.stack(column)).float() for column in zip(*mouths, strict=True))
        return LipsBatch(
            features.float(),
            movements.float(),
            seen,
            spoken.float(),
            visemes if self._learns_visemes else visemes[:0],
            teacher_movements if self._teacher else teacher_movements[:0],
            *pictured,
        )

    def step(self, learners: Mapping[str, Learner], batch: LipsBatch, progress: float) -> dict[str, Tensor]:
        return lips_step(learners["lips"], batch)

    def validate(self, clips: Sequence[Clip], device: torch.device) -> Validation:
        """Whole clips, heard as a dub hears them. The picture has measured openings dark, predicted red."""
        listen = LipPredictor(self._lips, self._encoder)
        measured = [self._labels.movements(clip) for clip in clips]
        predicted = [
            at_times(listen(clip.pcm / np.float32(32768)), np.arange(len(clip)) / FPS) for clip in clips
        ]
        truth, guess = np.concatenate(measured), np.concatenate(predicted)
        metrics = {
            f"{name}_correlation": _correlation(truth[:, index], guess[:, index])
            for index, name in enumerate(("opening", "width", "jaw"))
        }
        plots = [_plot(*pair) for pair in zip(measured[:_PICTURED_CLIPS], predicted, strict=False)]
        error = float(abs(truth - guess)[:, OPENING].mean())
        return Validation({"opening_error": error, **metrics}, error, np.vstack(plots))

    def _film(self, clips: Sequence[Clip], count: int, rng: np.random.Generator) -> list[Sample]:
        filmed = []
        for clip in clips[:count]:
            own = [clip, *(other for other in clips if other.speaker == clip.speaker and other is not clip)]
            filmed.append(samples.filmed([(each.pcm, self._labels.movements(each)) for each in own], rng))
        # Movements that are taught to rest in noise miss the breath, so the visemes learn that if they can.
        return self._encoded(filmed if self._learns_visemes else _some_speechless(filmed, rng))

    def _speak(self, count: int, rng: np.random.Generator) -> list[Sample]:
        chosen = rng.choice(len(self._speech), count, p=self._speech_shares)
        windows = [samples.spoken(self._speech[index], rng) for index in chosen]
        return self._encoded(_some_speechless(windows, rng))

    @torch.no_grad()
    def _encoded(self, windows: list[Window]) -> list[Sample]:
        """Return each window's features, the teacher's movements (zeros without one), and its labels."""
        mels, clean_mels, *labels = zip(*windows, strict=True)
        features = self._encoder.encode(torch.stack(mels)).half().cpu()
        taught = torch.zeros(*features.shape[:2], len(SPREADS))
        if self._teacher:
            heard = self._teacher.lips(self._teacher.encoder.encode(torch.stack(clean_mels)))
            taught = heard.movements.mean(dim=0).cpu()
        movements, seen, visemes = (torch.from_numpy(np.stack(column)) for column in labels)
        return list(zip(features, taught, movements, seen, visemes.long(), strict=True))


def _some_speechless(windows: list[Window], rng: np.random.Generator) -> list[Window]:
    return [samples.speechless(rng) if rng.random() < _SPEECHLESS_SHARE else each for each in windows]


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if first.std() and second.std() else 0.0


def _plot(measured: np.ndarray, predicted: np.ndarray, width: int = 800, height: int = 120) -> np.ndarray:
    picture = np.full((height, width, 3), 255, np.uint8)
    for movements, colour in ((measured, (40, 40, 40)), (predicted, (220, 40, 40))):
        points = np.c_[np.linspace(0, width, len(movements)), height * (0.9 - 2.5 * movements[:, 0])]
        cv2.polylines(picture, [points.astype(np.int32)], False, colour, 2, cv2.LINE_AA)
    return picture
