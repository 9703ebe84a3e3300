"""A mouth cut from one of a person's own frames, with where its lips lie."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from pipelines.dubbing.engine import TakeFrame
from pipelines.dubbing.morph.appearance import Appearance
from pipelines.dubbing.morph.seam import seam_shifts
from pipelines.dubbing.morph.warp import mouth_box
from pipelines.faces import mouths
from pipelines.faces.face import StabilisedFace
from pipelines.faces.lip_mesh import LipMesh
from pipelines.media.patch import Patch
from pipelines.utils import affine

# In head sizes.
_SPARE = 0.15  # round the mouth, for warps to draw on
_NEARLY_SHUT = 0.03

_TRUST_IN_THE_LIP_MESH = 0.8  # it takes a slit for shut, where the face mesh still sees one


@dataclass(frozen=True, eq=False)
class Donor:
    position: int
    """The position in the take of the frame that it was cut from."""
    patch: Patch
    outline: np.ndarray
    projection: np.ndarray
    """The (3, 2) map from the head's axes into the view."""
    appearance: Appearance
    cut_off: float
    """How far the mouth's surroundings reach out of the picture."""
    hidden_lips: float = 0.0
    """The share of the lips that something hides."""
    visible: np.ndarray | None = None
    """For each pixel of the patch, 0 where something hides the face. It is None if nothing does."""

    @classmethod
    def cut(cls, cue: TakeFrame, face: StabilisedFace, lip_mesh: LipMesh) -> "Donor":
        picture, position, occlusion = cue
        to_view, projection = face.to_views[position], face.projections[position]
        outline, rough = face.outlines[position].copy(), face.outline_in_view(position)
        lips = affine.apply(to_view, lip_mesh.lips(picture, face.landmarks[position]))
        corrections = (lips - rough[: mouths.JAW]) @ np.linalg.pinv(projection[:2], 0.3)
        outline[: mouths.JAW, :, :2] += _TRUST_IN_THE_LIP_MESH * corrections
        patch, shape = Patch.cut(picture, to_view, mouth_box(rough, _SPARE)), mouths.measure(outline)
        if shape[mouths.OPENING] < _NEARLY_SHUT:
            outline[..., 1] += seam_shifts(patch, outline @ projection)
        corners = affine.apply(affine.invert(to_view), np.array(list(product(*mouth_box(rough).T))))
        outside = np.maximum(-corners, corners - (picture.width, picture.height)).max()
        cut_off = max(float(outside), 0) * affine.magnification(to_view)
        in_view, stored = outline @ projection, patch.holding(patch.rgb.astype(np.float16))
        visible = occlusion.visibility(patch.from_picture(to_view), patch.size) if occlusion else None
        donor = cls(position, stored, outline, projection, Appearance.of(patch, in_view, visible), cut_off)
        if not occlusion or visible is None or visible.min() == 1:
            return donor
        hidden_lips = occlusion.share_of_lips(face.landmarks[position])
        return replace(donor, hidden_lips=hidden_lips, visible=visible.astype(np.float16))

    @cached_property
    def outline_in_view(self) -> np.ndarray:
        return self.outline @ self.projection

    @cached_property
    def shape(self) -> np.ndarray:
        return mouths.measure(self.outline)

    def with_heights(self, heights: np.ndarray) -> "Donor":
        """Return the same mouth, with the points of its outline at these heights."""
        outline = self.outline.copy()
        outline[..., 1] = heights
        patch = self.patch.holding(self.patch.rgb.astype(np.float32))
        return replace(
            self, outline=outline, appearance=Appearance.of(patch, outline @ self.projection, self.visible)
        )

    @property
    def hidden_share(self) -> float:
        return 0.0 if self.visible is None else 1 - float(self.visible.mean(dtype=np.float32))

    @staticmethod
    def most_bytes(face: StabilisedFace) -> float:
        box = mouth_box(face.outline_in_view(int(face.shapes[:, mouths.OPENING].argmax())), _SPARE)
        pixels = np.ptp(box, axis=0).prod() / np.linalg.det(face.to_views[:, :, :2]).min()
        return float(pixels * 3 * np.float16().nbytes)
