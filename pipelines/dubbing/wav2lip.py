"""The engine that redraws the mouth with a Wav2Lip generator."""

from collections.abc import Sequence

import numpy as np
import torch

from lipsync_models import audio
from lipsync_models.generator import Generator
from lipsync_models.layers import to_faces
from pipelines import affine
from pipelines.dubbing.engine import Cue, LookAhead, Painter
from pipelines.faces.alignment import crop_transforms
from pipelines.faces.landmarks import facing, mouth_opening
from pipelines.faces.paste import match_colour, mouth_and_jaw_mask
from pipelines.faces.tracking import Track
from pipelines.media.picture import Picture


class Wav2LipEngine:
    def __init__(self, generator: Generator, model_name: str) -> None:
        self.name = f"wav2lip {model_name}"
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._generator = generator.to(self._device).eval()

    def listen(self, speech: np.ndarray) -> np.ndarray:
        return audio.mel_spectrogram(speech)

    def painter(self, track: Track, heard: np.ndarray, look_ahead: LookAhead) -> Painter:
        config = self._generator.config
        size = config.crop.size
        transforms = crop_transforms(track, config.crop)
        chosen = reference_position(track.landmarks)
        reference = next(look_ahead([chosen])).sample(transforms[chosen], size)

        def paint(cues: Sequence[Cue]) -> list[Picture]:
            crops = np.stack([picture.sample(transforms[position], size) for picture, position in cues])
            times = np.array([float(cue.picture.time) for cue in cues])
            redrawn = self._redraw(crops, reference, audio.mel_windows(heard, times + config.audio_offset))
            painted = []
            for (picture, position), crop, drawn in zip(cues, crops, redrawn, strict=True):
                mask = mouth_and_jaw_mask(affine.apply(transforms[position], track.landmarks[position]), size)
                painted.append(picture.blend(match_colour(drawn, crop, mask), mask, transforms[position]))
            return painted

        return paint

    @torch.inference_mode()
    def _redraw(self, crops: np.ndarray, reference: np.ndarray, mels: np.ndarray) -> np.ndarray:
        faces, references = (to_faces(torch.from_numpy(x).to(self._device)) for x in (crops, reference))
        drawn = self._generator(faces, references.expand_as(faces), torch.from_numpy(mels).to(self._device))
        return (drawn * 255).permute(0, 2, 3, 1).cpu().numpy()


def reference_position(landmarks: np.ndarray) -> int:
    """One frame for the whole track: the mouth shut, and the head in its usual pose.

    The paper shows the generator each frame as its own reference, and the old mouth comes through.
    """
    poses = facing(landmarks)
    unusual = np.linalg.norm(poses - np.median(poses, axis=0), axis=1)
    return int(np.argmin(mouth_opening(landmarks) + 0.2 * unusual))
