"""The engine that redraws the mouth with a Wav2Lip generator."""

from collections.abc import Iterable, Sequence
from functools import cache, partial

import numpy as np
import torch

from lipsync_models import audio
from lipsync_models.crops import BOX
from lipsync_models.generator import Generator
from lipsync_models.inference import FAITHFUL_DB, FastGenerator, best_device, decibels, fastest_type
from lipsync_models.layers import to_faces
from pipelines.dubbing.crops import Crops
from pipelines.dubbing.engine import Engine, LookAhead, Renderer, RendererFactory, Take, TakeFrame
from pipelines.errors import LipsyncError
from pipelines.faces.landmarks import facing, mouth_opening
from pipelines.media.frame import Frame
from pipelines.model_store.references import LoadedModel
from pipelines.speech.track import SpeechTrack

_MARGIN_COLUMNS = 3  # a column hears further than its own hop
_REFERENCE_CANDIDATES, _HIDDEN_SHARE_PER_RANK = 6, 0.003


class Wav2LipEngine(Engine):
    def __init__(self, model: LoadedModel[Generator]) -> None:
        self.name, self.lineage = f"wav2lip {model.name}", model.lineage
        self._config, device = model.network.config, best_device()
        self.crops_boxes = self._config.crop.geometry == BOX
        if device.type == "cuda":  # one batch is cut out or pasted back while the other is drawn
            self.batch_size, self.render_threads = 64, 2
        in_type = cache(partial(FastGenerator, model.network, device))
        self._exact, self._quick = in_type(torch.float32), in_type(fastest_type(device))

    def prepare_audio(self, speech: SpeechTrack) -> RendererFactory:
        return partial(self._painter, speech)

    def _painter(self, speech: SpeechTrack, take: Take, look_ahead: LookAhead) -> Renderer:
        config, has_landmarks = self._config, bool(len(take.landmarks))
        crops = Crops(take, config.crop, config.chin_pixels)
        candidates = take.clear[reference_positions(take.landmarks[take.clear])] if has_landmarks else [0]
        chosen = _least_hidden(look_ahead(sorted(candidates)), list(candidates))
        reference = self._as_input(crops.cut([chosen]))
        generator = self._fit_for(
            reference, torch.from_numpy(mel_windows(speech, take.times[[chosen.position]]))
        )

        def paint(cues: Sequence[TakeFrame]) -> list[Frame]:
            cut, times = crops.cut(cues), np.array([float(cue.frame.time) for cue in cues])
            faces, mels = self._as_input(cut), mel_windows(speech, times + config.audio_offset)
            # Without landmarks no other frame is known to have the same pose.
            references = reference.expand_as(faces) if has_landmarks else faces
            drawn = generator(faces, references, torch.from_numpy(mels), crops.top(cues))
            return crops.pasted(cues, cut, drawn)

        return paint

    def _as_input(self, crops: np.ndarray) -> torch.Tensor:
        return to_faces(torch.from_numpy(crops).to(self._exact.device))

    def _fit_for(self, face: torch.Tensor, mel: torch.Tensor) -> FastGenerator:
        """Weights come from anywhere, and some do not bear rounding to 16 bits."""
        truth = self._exact(face, face, mel)
        if truth.isnan().any():
            raise LipsyncError(f"{self.name} draws NaN: its weights are damaged, or diverged")
        if self._quick is self._exact or decibels(self._quick(face, face, mel), truth) >= FAITHFUL_DB:
            return self._quick
        return self._exact


def mel_windows(speech: SpeechTrack, starts: np.ndarray) -> np.ndarray:
    """The windows that begin at these ascending times, as a whole track's spectrogram has them."""
    first, last = (starts[[0, -1]] * audio.COLUMNS_PER_SECOND).astype(int).tolist()
    first, stop = first - _MARGIN_COLUMNS - 1, last + 1 + audio.WINDOW_COLUMNS + _MARGIN_COLUMNS
    mel = audio.mel_spectrogram(speech[first * audio.HOP : stop * audio.HOP])
    return audio.mel_windows(mel, starts - first / audio.COLUMNS_PER_SECOND)


def reference_positions(landmarks: np.ndarray) -> np.ndarray:
    """Rank candidates for a take's one reference frame: the mouth shut, and the head in its usual pose.

    The paper shows the generator each frame as its own reference, and the old mouth comes through.
    There is one candidate from each part of the take, because something may hide the face for a while.
    """
    poses = facing(landmarks)
    costs = mouth_opening(landmarks) + 0.2 * np.linalg.norm(poses - np.median(poses, axis=0), axis=1)
    parts = np.array_split(np.arange(len(costs)), min(_REFERENCE_CANDIDATES, len(costs)))
    best = np.array([part[costs[part].argmin()] for part in parts])
    return best[costs[best].argsort(kind="stable")]


def _least_hidden(cues: Iterable[TakeFrame], ranking: list[int]) -> TakeFrame:
    """Return the best ranked of the frames in which about the least lies in front of the face."""

    def cost(cue: TakeFrame) -> float:
        hidden = cue.occlusion.mask.mean() if cue.occlusion else 0
        return float(hidden + _HIDDEN_SHARE_PER_RANK * ranking.index(cue.position))

    return min(cues, key=cost)
