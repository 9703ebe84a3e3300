"""Choosing, from a person's own frames, the mouths to show."""

from dataclasses import dataclass

import cv2
import numpy as np

from pipelines import affine
from pipelines.dubbing.engine import LookAhead
from pipelines.dubbing.morph.face import Face
from pipelines.dubbing.morph.seam import seam_shifts
from pipelines.dubbing.morph.viterbi import cheapest_path
from pipelines.dubbing.morph.warp import mouth_box
from pipelines.media.colour import LUMA
from pipelines.media.patch import Patch
from pipelines.media.picture import Picture

MOST_DONORS, MOST_BYTES = 128, 96 * 2**20
_NEARLY_SHUT = 0.04
_DONORS_PER_LOOK_AT_THE_EYES = 16
_SPARE = 0.15  # round a donor's mouth, in head sizes, for warps to draw on

# Differences that count the same against a donor: opening, width, jaw, fullness, yaw and pitch.
_TOLERANCES = np.array([0.03, 0.06, 0.15, 0.04, 0.12, 0.1])
_HOLDING_COST, _JUMPING_COST = 0.1, 0.7
_MOST_CANDIDATES = 4096
_CLUSTERING_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Donor:
    patch: Patch
    outline: np.ndarray
    outline_in_view: np.ndarray
    shape: np.ndarray

    @classmethod
    def cut(cls, picture: Picture, face: Face, position: int) -> "Donor":
        outline, shape = face.outlines[position].copy(), face.shapes[position]
        patch = Patch.cut(picture, face.to_views[position], mouth_box(face.outline_in_view(position), _SPARE))
        if shape[0] < _NEARLY_SHUT:
            outline[..., 1] += seam_shifts(patch, face.outline_in_view(position))
        return cls(
            patch.holding(patch.rgb.astype(np.float16)), outline, outline @ face.projections[position], shape
        )


class Bank:
    """A face's mouths: as varied as they come, and bounded in number and bytes however long it is seen."""

    def __init__(self, face: Face, look_ahead: LookAhead) -> None:
        widest = face.outline_in_view(int(face.shapes[:, 0].argmax()))
        pixels = (
            np.ptp(mouth_box(widest, _SPARE), axis=0).prod() / np.linalg.det(face.to_views[:, :, :2]).min()
        )
        self._positions = representatives(face, int(np.clip(MOST_BYTES / (6 * pixels), 2, MOST_DONORS)))
        self._traits = traits(face.shapes, face.turns)[self._positions]
        self._previous: int | None = None
        apart = np.abs(self._positions[:, None] - self._positions)
        self._changes = np.select([apart == 0, apart == 1], [_HOLDING_COST, 0], _JUMPING_COST)
        self.donors: list[Donor] = []
        brightnesses = []
        for position, picture in zip(self._positions, look_ahead(self._positions.tolist()), strict=True):
            self.donors.append(donor := Donor.cut(picture, face, position))
            if len(self.donors) % _DONORS_PER_LOOK_AT_THE_EYES == 1:
                skin = donor.patch.rgb.mean(axis=(0, 1), dtype=np.float32) @ LUMA
                brightnesses.append(_whites(picture, face, position) / max(skin, 1))
        self.eye_brightness = float(np.median(brightnesses))
        """Of their whites, as a multiple of the skin's."""

    def choose(self, shapes: np.ndarray, turns: np.ndarray) -> list[Donor]:
        """Donors for the next frames, which want these shapes in these poses."""
        path = cheapest_path(distances(traits(shapes, turns), self._traits), self._changes, self._previous)
        self._previous = path[-1]
        return [self.donors[index] for index in path]


def _whites(picture: Picture, face: Face, position: int) -> float:
    eyes = affine.apply(face.to_views[position], face.eyes[position].reshape(-1, 2))
    patch = Patch.cut(picture, face.to_views[position], np.array([eyes.min(axis=0), eyes.max(axis=0)]))
    lids = affine.apply(affine.invert(patch.to_view), eyes).reshape(2, -1, 2).round().astype(np.int32)
    within = cv2.fillPoly(np.zeros(patch.rgb.shape[:2], np.uint8), list(lids), (1,)) > 0
    return float(np.quantile(patch.rgb[within] @ LUMA, 0.9)) if within.any() else 0.0


def traits(shapes: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Mouths as points whose squared distances are the cost of showing one for another."""
    return np.hstack([shapes, turns]) / _TOLERANCES


def representatives(face: Face, most: int) -> np.ndarray:
    """The ascending positions of at most so many frames, which between them have every shape and pose."""
    if len(face.shapes) <= most:
        return np.arange(len(face.shapes))
    stride = -(-len(face.shapes) // _MOST_CANDIDATES)
    points = traits(face.shapes, face.turns)[::stride]
    chosen, gaps = [int(points[:, 0].argmin())], np.full(len(points), np.inf)
    while len(chosen) < most:
        gaps = np.minimum(gaps, distances(points, points[chosen[-1:]])[:, 0])
        chosen.append(int(gaps.argmax()))
    # The furthest points reach every corner, but are often oddities: settle on their typical neighbours.
    positions = np.unique(chosen)
    for _ in range(_CLUSTERING_ROUNDS):
        nearest = distances(points, points[positions]).argmin(axis=1)
        centres = np.stack([points[nearest == group].mean(axis=0) for group in np.unique(nearest)])
        positions = np.unique(distances(points, centres).argmin(axis=0))
    return positions * stride


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Squared, from each of the first points to each of the second."""
    return (first**2).sum(axis=1)[:, None] - 2 * first @ second.T + (second**2).sum(axis=1)
