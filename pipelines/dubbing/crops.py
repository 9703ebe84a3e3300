"""A take's face crops, for the engines that redraw them with a network."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from lipsync_models.crops import CropSpec
from pipelines import affine
from pipelines.dubbing.engine import Cue, Take
from pipelines.faces.alignment import crop_transforms
from pipelines.faces.paste import lower_half_mask, match_colour, mouth_and_jaw_mask
from pipelines.media.picture import Picture


class Crops:
    def __init__(self, take: Take, crop: CropSpec, chin_pixels: int = 0) -> None:
        boxing = replace(take.boxing, pads=take.boxing.pads or (0, 0, 0, chin_pixels))
        self.transforms = crop_transforms(take, crop, boxing)
        self._landmarks, self._size = take.landmarks, crop.size

    def cut(self, cues: Sequence[Cue]) -> np.ndarray:
        return np.stack([picture.sample(self.transforms[position], self._size) for picture, position in cues])

    def top(self, cues: Sequence[Cue]) -> int:
        """The first row of their crops that pasting reads. It moves in steps, so networks meet few sizes."""
        masked = np.any([self._mask(position) for _, position in cues], axis=(0, 2))
        step = self._size // 24  # as far as resampling and colour matching reach
        return max(int(masked.argmax()) // step - 1, 0) * step

    def pasted(self, cues: Sequence[Cue], crops: np.ndarray, redrawn: Tensor) -> list[Picture]:
        """The pictures, with the mouths and jaws of what a network made of their crops."""
        painted, faces = [], (redrawn * 255).permute(0, 2, 3, 1).cpu().numpy()
        for (picture, position), crop, face in zip(cues, crops, faces, strict=True):
            mask = self._mask(position)
            painted.append(picture.blend(match_colour(face, crop, mask), mask, self.transforms[position]))
        return painted

    def _mask(self, position: int) -> np.ndarray:
        if not len(self._landmarks):
            return lower_half_mask(self._size)
        return mouth_and_jaw_mask(
            affine.apply(self.transforms[position], self._landmarks[position]), self._size
        )
