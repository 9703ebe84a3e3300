"""Collecting donors: the mouths, cut from a person's own frames, that a dub can show."""

from itertools import compress

import numpy as np

from pipelines.dubbing.engine import LookAhead
from pipelines.dubbing.morph.donor import Donor
from pipelines.dubbing.morph.moustache import without_moustache_errors
from pipelines.faces.face import StabilisedFace
from pipelines.faces.lip_mesh import LipMesh
from pipelines.media.colour import LUMA

MOST_DONORS, MOST_BYTES = 128, 96 * 2**20
_DONORS_PER_LOOK_AT_THE_EYES = 16
_CUT_OFF_TOLERATED = 0.05
_HIDDEN_TOLERATED = 0.03  # a share of a donor's pixels
_ENOUGH_CLEAR, _LEAST_SHARE_KEPT = 0.6, 0.25  # shares of the donors

# Differences that count the same between two mouths: opening, width, jaw, fullness, yaw and pitch.
_TOLERANCES = np.array([0.03, 0.08, 0.2, 0.08, 0.12, 0.1])
_MOST_CANDIDATES = 4096
_CLUSTERING_ROUNDS = 3


class Bank:
    """A face's mouths: as varied as they come, and bounded in number and bytes however long it is seen."""

    def __init__(
        self, face: StabilisedFace, clear: np.ndarray, look_ahead: LookAhead, lip_mesh: LipMesh
    ) -> None:
        rough = _traits(face.shapes, face.turns)
        most = int(np.clip(MOST_BYTES / Donor.most_bytes(face), 2, MOST_DONORS))
        positions = clear[representatives(rough[clear], most)]
        self.donors: list[Donor] = []
        brightnesses = []
        for cue in look_ahead(positions.tolist()):
            self.donors.append(donor := Donor.cut(cue, face, lip_mesh))
            if len(self.donors) % _DONORS_PER_LOOK_AT_THE_EYES == 1:
                skin = donor.appearance.skin @ LUMA
                brightnesses.append(face.whites_of_eyes(cue.frame, cue.position) / max(skin, 1))
        self.eye_brightness = float(np.median(brightnesses))
        """Of their whites, as a multiple of the skin's."""
        # A mouth that has left the picture would wipe out those that it is pasted over.
        cut_offs = np.array([donor.cut_off for donor in self.donors])
        whole = cut_offs <= cut_offs.min() + _CUT_OFF_TOLERATED
        whole[whole] = _least_hidden(list(compress(self.donors, whole)))
        self.donors = without_moustache_errors(list(compress(self.donors, whole)))
        positions = positions[whole]
        shapes = np.stack([donor.shape for donor in self.donors])
        self.shapes = shapes[squared_distances(rough, rough[positions]).argmin(axis=1)]
        """For each frame of the face, the shape of the donor that stands for it."""


def _least_hidden(donors: list[Donor]) -> np.ndarray:
    """Tell which donors to keep. An object that is always there must not cost the bank its variety."""
    clear = np.array([donor.hidden_share for donor in donors]) <= _HIDDEN_TOLERATED
    if clear.mean() >= _ENOUGH_CLEAR:  # a mask may miss the edge of a hand, so the others are not risked
        return clear
    hidden_lips = np.array([donor.hidden_lips for donor in donors])  # such lips are outlined wrongly
    return hidden_lips <= np.quantile(hidden_lips, _LEAST_SHARE_KEPT) + _HIDDEN_TOLERATED


def _traits(shapes: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Mouths as points whose squared distances are the cost of showing one for another."""
    return np.hstack([shapes, turns]) / _TOLERANCES


def representatives(frames: np.ndarray, most: int) -> np.ndarray:
    """The ascending positions of at most so many frames, which between them have every shape and pose."""
    if len(frames) <= most:
        return np.arange(len(frames))
    stride = -(-len(frames) // _MOST_CANDIDATES)
    points = frames[::stride]
    chosen, gaps = [int(points[:, 0].argmin())], np.full(len(points), np.inf)
    while len(chosen) < most:
        gaps = np.minimum(gaps, squared_distances(points, points[chosen[-1:]])[:, 0])
        chosen.append(int(gaps.argmax()))
    # The furthest points reach every corner, but are often oddities: settle on their typical neighbours.
    positions = np.unique(chosen)
    for _ in range(_CLUSTERING_ROUNDS):
        nearest = squared_distances(points, points[positions]).argmin(axis=1)
        centres = np.stack([points[nearest == group].mean(axis=0) for group in np.unique(nearest)])
        positions = np.unique(squared_distances(points, centres).argmin(axis=0))
    return positions * stride


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the squared distance from each of the first points to each of the second."""
    return (first**2).sum(axis=1)[:, None] - 2 * first @ second.T + (second**2).sum(axis=1)
