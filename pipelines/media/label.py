"""A line of text in the corner of a picture."""

from functools import lru_cache

import cv2
import numpy as np

from pipelines.errors import LipsyncError
from pipelines.media.frame import Frame
from pipelines.media.patch import Patch
from pipelines.utils import affine

_HEIGHT, _LEAST_PIXELS = 1 / 28, 11  # of the letters; the first is a share of the picture's shorter side
_SHADE = 0.6
_WHITES = {16: 148, 18: 191}  # by transfer code: in PQ and HLG, full white would dazzle


def labelled(picture: Frame, text: str) -> Frame:
    """White on a dark plate at the top left, clear of subtitles."""
    size = max(round(min(picture.width, picture.height) * _HEIGHT), _LEAST_PIXELS)
    ink = _lettering(text, size)
    scale = min((picture.width - 2 * size) / ink.shape[1], 1)
    to_ink = affine.compose(affine.resizing(1 / scale, 1 / scale), affine.translation(-size, -size))
    patch = Patch.cut(picture, to_ink, np.array([(0, 0), ink.shape[::-1]]))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    plate, letters = (
        cv2.warpAffine(layer, patch.to_view, patch.size, flags=flags) for layer in (np.ones_like(ink), ink)
    )
    drawn = patch.holding(patch.rgb.copy())
    drawn.paint(np.zeros(3, np.float32), _SHADE * plate)
    drawn.paint(np.full(3, _WHITES.get(picture.colour.transfer, 255), np.float32), letters)
    return patch.pasted(picture, drawn.rgb)


def refuse_undrawable(text: str) -> None:
    """The font draws a question mark for whatever it lacks."""
    question = _lettering("?", _LEAST_PIXELS)
    for letter in text.replace("?", ""):
        if np.array_equal(_lettering(letter, _LEAST_PIXELS), question):
            raise LipsyncError(f"the label's font has no {letter!r}; write it in Latin or Cyrillic letters")


@lru_cache(maxsize=4)
def _lettering(text: str, size: int) -> np.ndarray:
    font, margin = cv2.FontFace("sans"), size // 2
    _, _, width, _ = cv2.getTextSize((0, 0), text, (0, size), font, size)
    canvas = np.zeros((size * 7 // 4, width + 2 * margin), np.uint8)
    cv2.putText(canvas, text, (margin, size * 5 // 4), (255,), font, size)
    return canvas / np.float32(255)
