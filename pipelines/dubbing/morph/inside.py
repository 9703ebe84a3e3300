"""Completing a mouth that is opened further than its donor's, or shut when its donor's is not."""

import cv2
import numpy as np
import torch

from lipsync_models.interior import Interior
from pipelines.dubbing.morph.warp import Mesh, ease
from pipelines.faces.mouths import SHUT
from pipelines.media.colour import LUMA
from pipelines.media.patch import Patch

# In head sizes.
_SHARPEST = 0.004
_SHOWS_TEETH = 0.05  # an opening beyond shut
_SEAM = 0.014


class Inside:
    def __init__(self, interior: Interior, eye_brightness: float) -> None:
        self._interior, self._eye_brightness = interior, eye_brightness

    def complete(
        self, mouth: Patch, mesh: Mesh, movement: np.ndarray, kept: float, had: float, opening: float
    ) -> None:
        """Paint on a donor's mouth, which `had` one opening and is warped to another.

        Its own aperture covers the upper share `kept`.
        """
        sealing = float(
            ease(np.array((had - SHUT) / _SHOWS_TEETH - 0.5)) * ease(np.array(1 - (opening - SHUT) / 0.03))
        )
        if kept >= 1 and not sealing:
            return
        face_colour = np.array(cv2.mean(mouth.rgb)[:3], np.float32).clip(min=1)
        part = mouth.part(mesh.aperture_box())
        places = mesh.onto(part, mesh.aperture())
        blur = max(_SHARPEST, 0.3 / part.pixels_per_unit)
        across, below_upper, above_lower = cv2.split(places)
        within = ease(np.minimum(across, 1 - across) / 0.1 + 0.2)
        if kept < 1:
            gap = below_upper + above_lower
            # A donor's upper teeth stay, and the model's are left out; a mere seam is painted over.
            own_teeth = float(ease(np.array((had - SHUT) / _SHOWS_TEETH - 0.5)))
            start = own_teeth * 0.8 * kept * gap
            edges = ease((below_upper - start) / (5 * blur) + 0.5) * ease(above_lower / (5 * blur) + 0.5)
            cover = edges * within * ease((gap - SHUT) / (2 * SHUT)) * min(1, 4 * (1 - kept))
            drawn = self._drawn(movement, places, blur, face_colour)
            part.rgb[:] += cover[..., None] * (drawn - part.rgb)
        if sealing:
            seam = np.exp(-(((below_upper - above_lower) / 2 / max(_SEAM, 2 * blur)) ** 2)) * within
            shadow = 0.4 * face_colour * (face_colour / (face_colour @ LUMA))
            part.rgb[:] += (sealing * seam)[..., None] * (shadow - part.rgb)

    @torch.inference_mode()
    def _drawn(self, movement: np.ndarray, places: np.ndarray, blur: float, colour: np.ndarray) -> np.ndarray:
        tones = self._interior(torch.tensor(movement[None]).float(), torch.from_numpy(places[None]), blur)
        brightness, colourfulness = np.split(tones[0].numpy(), 2, axis=2)
        luma = colour @ LUMA
        # Skin may be dark in bright light, and the whites of the eyes tell how teeth would look in it.
        light = luma * np.clip(self._eye_brightness, 1, 2.5) ** brightness.clip(0, 1)
        return (light * brightness * (1 + colourfulness * (colour / luma - 1))).clip(0, 245)
