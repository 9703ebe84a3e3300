"""Measuring each face as it is tracked, and cutting out the frames that are not fit to learn from."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import pairwise

import cv2
import numpy as np

from pipelines.dataset.curation.config import CurationConfig
from pipelines.dataset.curation.segments import DropLog, Fault, Segment
from pipelines.faces import landmarks as mesh
from pipelines.faces.networks import MARGIN, Region
from pipelines.faces.people import Person
from pipelines.faces.tracking import TrackedFrame
from pipelines.media.frame import Frame
from pipelines.utils.spans import dilate, sustained_runs

VIDEO_DAMAGED = "video is damaged"

_MEASURES = ("damaged", "held", "height", "degrees", "contrast", "streaks", "sharpness")
_VIEW_SIZE = 64
_FEATURES, _MOUTH = np.s_[8:60, 14:50], np.s_[38:60, 18:46]  # of the view
_GREY, _FAINT = 0.06, 0.09
_SMEARED, _STREAKY = 1.7, 1.3
_BLURRED = 0.7
# In frames.
_SHOWN_EARLIER = 4  # than the faulty frame that they are predicted from
_LONGEST_HELD = 5
_MOMENT = 5


class FrameMeasurements:
    """Takes the measures that need the picture. It keeps a few numbers for each sighting."""

    def __init__(self) -> None:
        self.sightings = 0
        self._tracks: dict[int, tuple[int, array[float]]] = {}

    def measuring(self, moments: Iterable[TrackedFrame]) -> Iterator[TrackedFrame]:
        planes, held = None, 0
        for frame, moment in enumerate(moments):
            picture = moment.frame
            planes, held = picture.planes, held + 1 if picture.planes is planes else 0
            for track, landmarks in moment.faces.items():
                values = (picture.damaged, held, *_pose(landmarks), *_texture(picture, landmarks))
                self._tracks.setdefault(track, (frame, array("f")))[1].extend(values)
                self.sightings += 1
            yield moment

    def stretches(self, person: Person) -> Iterator[Segment]:
        edges = np.flatnonzero(np.diff(person.seen["track"], prepend=-1, append=-1))
        for seen in (person.seen[start:stop] for start, stop in pairwise(edges)):
            track, frames = int(seen["track"][0]), range(seen["frame"][0], seen["frame"][-1] + 1)
            first, values = self._tracks[track]
            rows = np.frombuffer(values, np.float32).reshape(-1, len(_MEASURES))[seen["frame"] - first]
            measures = dict(zip(_MEASURES, rows.T, strict=True))
            yield Segment(
                track, frames, measures | {name: seen[name] for name in ("shape", "covered", "blended")}
            )


def check_pictures(stretches: list[Segment], curation: CurationConfig, losses: DropLog) -> list[Segment]:
    checks: list[tuple[str, str, Fault, str | None]] = [
        ("corrupt", VIDEO_DAMAGED, lambda s: dilate(s.measures["damaged"] > 0, _SHOWN_EARLIER, 0), None),
        ("corrupt", "picture is frozen", _frozen, None),
        ("corrupt", "picture is grey", _grey, "contrast"),
        ("corrupt", "picture is smeared", _smeared, "streaks"),
        ("dissolve", "between shots", lambda s: s.measures["blended"], None),
        (
            "small",
            "face too small",
            lambda s: _lasting(s.measures["height"] < curation.smallest_face),
            "height",
        ),
        (
            "turned",
            "face too turned",
            lambda s: _lasting(s.measures["degrees"] > curation.furthest_turn),
            "degrees",
        ),
        ("blurred", "face is blurred", lambda s: _lasting(s.measures["sharpness"] < _BLURRED), "sharpness"),
        ("covered", "mouth is covered", lambda s: s.measures["covered"], None),
    ]
    for check, reason, fault, measure in checks:
        if curation.checks(check):
            stretches = losses.cut_out(stretches, reason, fault, measure)
    return stretches


def _pose(landmarks: np.ndarray) -> tuple[float, float]:
    return float(mesh.face_height(landmarks)), float(mesh.turn(landmarks))


def _texture(picture: Frame, landmarks: np.ndarray) -> tuple[float, float, float]:
    """Contrast, streaks and sharpness. They are ratios, which neither light nor the face's size changes."""
    around = Region.around(landmarks)
    to_view = Region(around.centre, around.side / MARGIN, around.angle).to_input(_VIEW_SIZE)
    view = picture.brightness(to_view, _VIEW_SIZE)
    soft = cv2.GaussianBlur(view, (0, 0), 1)
    down, across = (cv2.norm(np.diff(soft, 2, axis)[_MOUTH], cv2.NORM_L1) + 1 for axis in (0, 1))
    # Movement blurs in one direction only.
    sharpness = min(_spread(np.diff(view, 2, axis)) / _spread(np.diff(soft, 1, axis)) for axis in (0, 1))
    return _spread(view) / max(cv2.mean(view[_FEATURES])[0], 1), across / down, sharpness


def _spread(view: np.ndarray) -> float:
    return float(cv2.meanStdDev(view[_FEATURES])[1].item()) + 1e-3


def _frozen(stretch: Segment) -> np.ndarray:
    return dilate(stretch.measures["held"] > _LONGEST_HELD, _LONGEST_HELD + 1, 0)


def _grey(stretch: Segment) -> np.ndarray:
    """A lost key frame leaves only the changes, on grey. The mesh finds a face even in those."""
    contrast = stretch.measures["contrast"]
    return sustained_runs(contrast < _FAINT, contrast < _GREY)


def _smeared(stretch: Segment) -> np.ndarray:
    """Decoders fill lost rows from those above. The edges of a real mouth run across the face."""
    streaks = stretch.measures["streaks"]
    return sustained_runs(streaks > _STREAKY, streaks > _SMEARED)


def _lasting(bad: np.ndarray) -> np.ndarray:
    """Faults that last more than a moment, with a frame to each side, which also joins those that flicker."""
    return sustained_runs(dilate(bad, 1, 1), bad, min(_MOMENT, len(bad)))
