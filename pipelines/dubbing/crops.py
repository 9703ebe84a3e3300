"""A take's face crops, for the engines that redraw them with a network."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from torch import Tensor

from lipsync_models.crops import CropSpec
from pipelines.dubbing.engine import Take, TakeFrame
from pipelines.faces.alignment import crop_transforms
from pipelines.faces.paste import lower_half_mask, match_colour, mouth_and_jaw_mask
from pipelines.media.frame import Frame
from pipelines.utils import affine


class Crops:
    def __init__(self, take: Take, crop: CropSpec, chin_pixels: int = 0) -> None:
        boxing = replace(take.box_options, pads=take.box_options.pads or (0, 0, 0, chin_pixels))
        self.transforms = crop_transforms(take, crop, boxing)
        self._landmarks, self._size = take.landmarks, crop.size

    def cut(self, cues: Sequence[TakeFrame]) -> np.ndarray:
        """Return their crops, with whatever hides the face painted out, so that no network copies it."""
        crops = []
        for cue in cues:
            crop = cue.frame.sample(self.transforms[cue.position], self._size)
            if (visible := self._visibility(cue)) is not None:
                crop = cv2.inpaint(crop, (visible < 0.5).astype(np.uint8), 2, cv2.INPAINT_NS)
            crops.append(crop)
        return np.stack(crops)

    def top(self, cues: Sequence[TakeFrame]) -> int:
        """The first row of their crops that pasting reads. It moves in steps, so networks meet few sizes."""
        masked = np.any([self._mask(cue.position) for cue in cues], axis=(0, 2))
        step = self._size // 24  # as far as resampling and colour matching reach
        return max(int(masked.argmax()) // step - 1, 0) * step

    def pasted(self, cues: Sequence[TakeFrame], crops: np.ndarray, redrawn: Tensor) -> list[Frame]:
        """The pictures, with the mouths and jaws of what a network made of their crops."""
        painted, faces = [], _as_crops(redrawn)
        for cue, crop, face in zip(cues, crops, faces, strict=True):
            mask, visible = self._mask(cue.position), self._visibility(cue)
            matched = match_colour(face, crop, mask, visible)
            opacity = mask if visible is None else mask * visible
            painted.append(cue.frame.blend(matched, opacity, self.transforms[cue.position]))
        return painted

    def unlikeness(self, cues: Sequence[TakeFrame], crops: np.ndarray, redrawn: Tensor) -> float:
        """Compare the part of redrawn crops that would be pasted with the real part, apart from its light.

        The result is the median error as a share of the real part's own contrast: 0 is a perfect copy.
        """
        shares = []
        for cue, crop, face in zip(cues, crops, _as_crops(redrawn), strict=True):
            mask = self._mask(cue.position)
            real, drawn = crop[mask > 0.5].astype(np.float32), match_colour(face, crop, mask)[mask > 0.5]
            shares.append(abs(drawn - real).mean() / max(abs(real - real.mean(axis=0)).mean(), 1))
        return float(np.median(shares))

    def _visibility(self, cue: TakeFrame) -> np.ndarray | None:
        if not cue.occlusion:
            return None
        return cue.occlusion.visibility(self.transforms[cue.position], (self._size, self._size))

    def _mask(self, position: int) -> np.ndarray:
        if not len(self._landmarks):
            return lower_half_mask(self._size)
        return mouth_and_jaw_mask(
            affine.apply(self.transforms[position], self._landmarks[position]), self._size
        )


def _as_crops(faces: Tensor) -> np.ndarray:
    return (faces * 255).permute(0, 2, 3, 1).cpu().numpy()
