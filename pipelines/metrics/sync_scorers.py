"""Two ways to describe a mouth and a sound in the same terms, so that they can be compared."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from lipsync_models import audio
from lipsync_models.expert import Expert
from lipsync_models.layers import to_faces
from lipsync_models.lips import Lips
from lipsync_models.speech_encoder import HOP, RATE
from lipsync_models.timing import FPS
from pipelines.faces import mouths
from pipelines.faces.alignment import crop_transforms
from pipelines.faces.tracking import FaceTrack
from pipelines.media.video import Video
from pipelines.model_store.references import BUILT_IN, LoadedModel, load_model
from pipelines.sync.agreement import SHAPE_STILLNESS, SHAPE_WEIGHTS, weighted_shapes
from pipelines.sync.lip_predictor import LipPredictor
from pipelines.utils.progress import with_heartbeat

_AT_ONCE = 128


class SyncScorer(Protocol):
    name: str
    lineage: frozenset[str]
    stillness: float
    """Changes smaller than this are noise."""

    def prepare_audio(self, speech: np.ndarray) -> np.ndarray:
        """A row for each step of a mono 16 kHz track."""

    def watch(self, video: Video, tracks: Sequence[FaceTrack]) -> list[np.ndarray]:
        """For each track, a row for each frame."""


def load_sync_scorer(expert: str | None = None, face_models: str | None = None) -> SyncScorer:
    return ExpertSyncScorer(load_model(expert, Expert)) if expert else load_lips_scorer(face_models)


def load_lips_scorer(face_models: str | None = None) -> "LipsSyncScorer":
    return LipsSyncScorer(load_model(BUILT_IN, Lips), face_models)


class LipsSyncScorer:
    """The shapes that a mouth has, and those that the lips model expects."""

    stillness = SHAPE_STILLNESS

    def __init__(self, lips: LoadedModel[Lips], face_models: str | None = None) -> None:
        self.predictor = LipPredictor.of(lips.network, face_models)
        self.name, self.lineage = f"lips {lips.name}", lips.lineage

    def prepare_audio(self, speech: np.ndarray) -> np.ndarray:
        return self.predictor(speech) * SHAPE_WEIGHTS

    def watch(self, video: Video, tracks: Sequence[FaceTrack]) -> list[np.ndarray]:
        return [weighted_shapes(mouths.shapes_of(track.landmarks)) for track in tracks]


class ExpertSyncScorer:
    """An expert's embeddings, of windows centred on each moment."""

    stillness = 0.02

    def __init__(self, expert: LoadedModel[Expert]) -> None:
        self._expert = expert.network
        self.name, self.lineage = f"expert {expert.name}", expert.lineage

    @torch.inference_mode()
    def prepare_audio(self, speech: np.ndarray) -> np.ndarray:
        config, mel = self._expert.config, audio.mel_spectrogram(speech)
        starts = (
            np.arange(len(speech) // HOP + 1) / RATE - (config.window - 1) / 2 / FPS + config.audio_offset
        )
        windows = (torch.from_numpy(audio.mel_windows(mel, part)) for part in _batches(starts))
        return torch.cat([self._expert.embed_mels(part) for part in windows]).numpy()

    def watch(self, video: Video, tracks: Sequence[FaceTrack]) -> list[np.ndarray]:
        crop = self._expert.config.crop
        transforms = [crop_transforms(track, crop) for track in tracks]
        halves: list[list[np.ndarray]] = [[] for _ in tracks]
        rows: dict[FaceTrack, np.ndarray] = {}
        for index, picture in enumerate(with_heartbeat(video.frames())):
            for track, to_crops, seen in zip(tracks, transforms, halves, strict=True):
                if index in track.frames:
                    seen.append(picture.sample(to_crops[len(seen)], crop.size)[crop.size // 2 :].copy())
                    if len(seen) == len(track):
                        rows[track] = self._embedded(track.times, np.stack(seen))
                        seen.clear()
        return [rows[track] for track in tracks]

    @torch.inference_mode()
    def _embedded(self, times: np.ndarray, halves: np.ndarray) -> np.ndarray:
        window = self._expert.config.window
        moments = times[:, None] + (np.arange(window) - (window - 1) / 2) / FPS
        frames = np.interp(moments, times, np.arange(len(times))).round().astype(int)
        windows = (to_faces(torch.from_numpy(halves[part])) for part in _batches(frames))
        return torch.cat([self._expert.embed_mouths(part) for part in windows]).numpy()


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_AT_ONCE, len(rows), _AT_ONCE))
