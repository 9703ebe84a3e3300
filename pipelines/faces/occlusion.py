"""Masks of what lies in front of a face, such as a caption, a microphone or a hand."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from pipelines.faces.mouths import BOTTOM, OUTLINE, TOP
from pipelines.utils import affine

# In pixels of the mask, of which a mouth is about 32 wide.
MARGIN, FEATHER = 1.0, 1.0
"""The picture is kept as it is for `MARGIN` round an occluder, and painting fades in over `FEATHER`."""

_SURE, _POSSIBLE = 1.5, -0.5  # logits
_FEWEST_SURE_PIXELS = 8
_WITHIN_THE_LIPS = 0.8  # a share of a region


@dataclass(frozen=True, eq=False)
class Occlusion:
    """What hides part of one face in one picture."""

    mask: np.ndarray
    """True where the face is hidden."""
    to_mask: np.ndarray
    """The (2, 3) map from the picture onto the mask."""

    @classmethod
    def of(cls, logits: np.ndarray, to_mask: np.ndarray, landmarks: np.ndarray) -> "Occlusion | None":
        """Keep the regions that have some sure pixels. Return None if there is none.

        A region that lies within the lips is teeth or a tongue, since whatever hides them comes from outside.
        """
        sure = logits > _SURE
        if sure.sum() < _FEWEST_SURE_PIXELS:
            return None
        count, regions = cv2.connectedComponents((logits > _POSSIBLE).astype(np.uint8))
        everywhere, surely, in_mouth = (
            np.bincount(labels, minlength=count)
            for labels in (regions.ravel(), regions[sure], regions[_mouth(landmarks, to_mask, logits.shape)])
        )
        is_kept = (surely >= _FEWEST_SURE_PIXELS) & (in_mouth < _WITHIN_THE_LIPS * everywhere)
        return cls(is_kept[regions.astype(int)], to_mask) if is_kept.any() else None

    def clearance(self, to_view: np.ndarray, size: Sequence[int]) -> np.ndarray:
        """Return each pixel's distance from the occluder's margin, in pixels of a view of the picture."""
        view_to_mask = affine.compose(self.to_mask, affine.invert(to_view))
        distances = cv2.warpAffine(
            self._distances,
            view_to_mask,
            size,
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return (distances - MARGIN).clip(min=0) / affine.magnification(view_to_mask)

    def visibility(self, to_view: np.ndarray, size: Sequence[int]) -> np.ndarray:
        """Return 0 for each pixel of a view that is hidden, rising to 1 a little way off."""
        feather = FEATHER * affine.magnification(to_view) / affine.magnification(self.to_mask)
        return (self.clearance(to_view, size) / feather).clip(max=1)

    def share_of_lips(self, landmarks: np.ndarray) -> float:
        """Return how much of a face's mouth is hidden, from 0 to 1."""
        mouth = _mouth(landmarks, self.to_mask, self.mask.shape)
        return float(self.mask[mouth].mean()) if mouth.any() else 0.0

    @cached_property
    def _distances(self) -> np.ndarray:
        return cv2.distanceTransform((~self.mask).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def _mouth(landmarks: np.ndarray, to_mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    curves = affine.apply(to_mask, landmarks[OUTLINE, :2])
    outline = np.rint(np.vstack([curves[TOP], curves[BOTTOM][::-1]])).astype(np.int32)
    return cv2.fillPoly(np.zeros(shape, np.uint8), [outline], (1,)) > 0
