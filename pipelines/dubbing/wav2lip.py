"""The engine that redraws the mouth with a Wav2Lip generator."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from lipsync_models import audio
from lipsync_models.generator import Generator
from lipsync_models.layers import to_faces
from pipelines.dubbing.crops import Crops
from pipelines.dubbing.engine import Cue, LookAhead, Painter, Prepare, Take
from pipelines.faces.landmarks import facing, mouth_opening
from pipelines.media.picture import Picture
from pipelines.references import Model
from pipelines.speech.spoken import Speech

_MARGIN_COLUMNS = 3  # a column hears further than its own hop


class Wav2LipEngine:
    def __init__(self, model: Model[Generator]) -> None:
        self.name, self.lineage = f"wav2lip {model.name}", model.lineage
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._generator = model.network.to(self._device).eval()

    def listen(self, speech: Speech) -> Prepare:
        return partial(self._painter, speech)

    def _painter(self, speech: Speech, take: Take, look_ahead: LookAhead) -> Painter:
        config = self._generator.config
        crops = Crops(take, config.crop)
        chosen = int(take.clear[reference_position(take.landmarks[take.clear])])
        reference = crops.cut([Cue(next(look_ahead([chosen])), chosen)])

        def paint(cues: Sequence[Cue]) -> list[Picture]:
            faces, times = crops.cut(cues), np.array([float(cue.picture.time) for cue in cues])
            redrawn = self._redraw(faces, reference, mel_windows(speech, times + config.audio_offset))
            return crops.pasted(cues, faces, redrawn)

        return paint

    @torch.inference_mode()
    def _redraw(self, crops: np.ndarray, reference: np.ndarray, mels: np.ndarray) -> torch.Tensor:
        faces, references = (to_faces(torch.from_numpy(x).to(self._device)) for x in (crops, reference))
        return self._generator(faces, references.expand_as(faces), torch.from_numpy(mels).to(self._device))


def mel_windows(speech: Speech, starts: np.ndarray) -> np.ndarray:
    """The windows that begin at these ascending times, as a whole track's spectrogram has them."""
    first, last = (starts[[0, -1]] * audio.COLUMNS_PER_SECOND).astype(int).tolist()
    first, stop = first - _MARGIN_COLUMNS - 1, last + 1 + audio.WINDOW_COLUMNS + _MARGIN_COLUMNS
    mel = audio.mel_spectrogram(speech[first * audio.HOP : stop * audio.HOP])
    return audio.mel_windows(mel, starts - first / audio.COLUMNS_PER_SECOND)


def reference_position(landmarks: np.ndarray) -> int:
    """One frame for the whole take: the mouth shut, and the head in its usual pose.

    The paper shows the generator each frame as its own reference, and the old mouth comes through.
    """
    poses = facing(landmarks)
    unusual = np.linalg.norm(poses - np.median(poses, axis=0), axis=1)
    return int(np.argmin(mouth_opening(landmarks) + 0.2 * unusual))
