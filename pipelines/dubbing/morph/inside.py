"""Completing a mouth that is opened further than its donor's, or shut when its donor's is not."""

import cv2
import numpy as np
import torch

from lipsync_models.interior import Interior
from lipsync_models.lip_prediction import BITE
from pipelines.dubbing.morph.donor import Donor
from pipelines.dubbing.morph.style import roundedness
from pipelines.dubbing.morph.warp import Mesh, ease
from pipelines.faces.mouths import OPENING, SHUT
from pipelines.media.colour import LUMA
from pipelines.media.patch import Patch

# In head sizes.
_SHARPEST = 0.006
_SHOWS_TEETH = 0.05  # an opening beyond shut
_SEAM = 0.014
_HIDDEN_BY_A_BITE, _HIDDEN_BY_ROUNDING = 0.12, 0.06

_GAIN, _CONTRAST = 1.2, 1.6
_SEAM_TONE = np.array([0.48, 1.2], np.float32)
_FLESH = np.array([0.4, -0.18, -0.1], np.float32)


class Inside:
    def __init__(self, interior: Interior, eye_brightness: float) -> None:
        self._interior = interior
        # Skin may be dark in bright light. The whites of the eyes tell how teeth would look in it.
        self._teeth_light = float(np.clip(eye_brightness, 1, 2.5))

    def fill(self, mouth: Patch, mesh: Mesh, articulation: np.ndarray, donor: Donor, kept: float) -> None:
        """Draw in a warped donor's aperture, of which its own covers only the upper share `kept`."""
        if kept >= 1:
            return
        part, places, blur = _aperture(mouth, mesh)
        _, below_upper, above_lower = cv2.split(places)
        gap = below_upper + above_lower
        # A donor's upper teeth stay; a mere seam is painted over.
        start = 0.8 * kept * gap * _shows_teeth(donor.shape[OPENING])
        edges = ease((below_upper - start) / (5 * blur) + 0.5) * ease(above_lower / (5 * blur) + 0.5)
        cover = (
            edges * _between_corners(places) * ease((gap - SHUT) / (3 * SHUT) + 0.1) * min(1, 4 * (1 - kept))
        )
        # In an f or a v the lower lip hides all but the upper teeth, and rounded lips hide those.
        places[..., 2] += articulation[BITE] * _HIDDEN_BY_A_BITE
        places[..., 1] += roundedness(articulation) * _HIDDEN_BY_ROUNDING
        movement = torch.tensor(articulation[None, :BITE]).float()
        with torch.inference_mode():
            tones = self._interior(movement, torch.from_numpy(places[None]), blur)
        part.paint(self._coloured(tones[0].numpy(), donor.appearance.skin), cover)

    def seal(self, mouth: Patch, mesh: Mesh, donor: Donor, opening: float) -> None:
        """Shade the line where lips meet, in a donor whose teeth would be squeezed into it."""
        if strength := _shows_teeth(donor.shape[OPENING]) * ease(np.array(1 - (opening - SHUT) / (2 * SHUT))):
            part, places, blur = _aperture(mouth, mesh)
            seam = np.exp(-(((places[..., 1] - places[..., 2]) / 2 / max(_SEAM, 2 * blur)) ** 2))
            colour = self._coloured(_SEAM_TONE, donor.appearance.skin)
            part.paint(colour, strength * seam * _between_corners(places))

    def _coloured(self, tones: np.ndarray, skin: np.ndarray) -> np.ndarray:
        # The blur of small training crops lightens shadows and dims teeth.
        brightness, colourfulness = _GAIN * tones[..., :1] ** _CONTRAST, tones[..., 1:]
        tint = skin / (skin @ LUMA) - 1
        # Flesh is redder than skin, unless the picture has no colour.
        flesh = _FLESH * min(np.linalg.norm(tint) / 0.15, 1) * (colourfulness - 0.6).clip(min=0)
        light = skin @ LUMA * self._teeth_light ** brightness.clip(0, 1)
        return (light * brightness * (1 + colourfulness.clip(max=1) * tint + flesh)).clip(0, 245)


def _aperture(mouth: Patch, mesh: Mesh) -> tuple[Patch, np.ndarray, float]:
    """The pixels round the aperture, their places in it, and how soft an edge should be there."""
    part = mouth.part(mesh.aperture_box())
    return part, mesh.onto(part, mesh.aperture()), max(_SHARPEST, 0.3 / part.pixels_per_unit)


def _between_corners(places: np.ndarray) -> np.ndarray:
    return ease((0.5 - abs(places[..., 0] - 0.5)) / 0.1 + 0.2)


def _shows_teeth(opening: float) -> float:
    return float(ease(np.array((opening - SHUT) / _SHOWS_TEETH - 0.5)))
