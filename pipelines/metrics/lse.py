"""LSE-D and LSE-C, the figures that papers on lip sync report, by the public SyncNet."""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from lipsync_models import syncnet
from lipsync_models.audio import SAMPLES_PER_FRAME
from lipsync_models.timing import FPS, FRAME_MS
from lipsync_models.torch_files import BadWeights
from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.faces.boxes import face_boxes
from pipelines.faces.tracking import FaceTrack
from pipelines.media.frame import Frame
from pipelines.media.timing import at_frame_rate
from pipelines.media.video import Video
from pipelines.utils import affine
from pipelines.utils.progress import with_heartbeat

_MEDIAN_FRAMES = 13
_CROP = np.array([-1.4, -1.0, 1.4, 1.8])  # about the centre of a box, in halves of its longer side
_GREY = 110
_SAME_MOMENT = 1e-6  # of a frame


@dataclass(frozen=True)
class Lse:
    distance: float
    """LSE-D: lower is better."""
    confidence: float
    """LSE-C: higher is better."""
    offset_ms: int
    """Positive when the sound is late. Both figures forgive it."""


class LseScorer:
    """`speech` is mono 16 kHz from the video's time zero. What is too short to score gets None."""

    def __init__(self, network: torch.nn.Module, sha256: str) -> None:
        self._network = network
        caveat = "" if sha256 == syncnet.PUBLISHED_SHA256 else " (not the published weights)"
        self.name = f"syncnet sha256:{sha256[:12]}{caveat}"

    def of_faces(self, video: Video, tracks: Sequence[FaceTrack], speech: np.ndarray) -> list[Lse | None]:
        """Each track, cropped, against the sound of its own time."""
        network, spans = self._on_best_device(), [_ticks(track, speech) for track in tracks]
        scores: list[Lse | None] = [None] * len(tracks)
        active: dict[int, tuple[syncnet.Comparison, np.ndarray]] = {}
        for tick, picture in enumerate(_pictures(video, max((span.stop for span in spans), default=0))):
            for number, span in enumerate(spans):
                if tick not in span:
                    continue
                if tick == span.start:
                    sound = speech[span.start * SAMPLES_PER_FRAME : span.stop * SAMPLES_PER_FRAME]
                    active[number] = syncnet.Comparison(network, sound), _crop_boxes(tracks[number], span)
                comparison, boxes = active[number]
                comparison.show(_view(picture, *boxes[tick - span.start].tolist()))
                if tick == span[-1]:
                    scores[number] = _figures(active.pop(number)[0])
        for number, (comparison, _) in active.items():  # a last frame may be too brief to get its tick
            scores[number] = _figures(comparison)
        return scores

    def of_whole_frame(self, video: Video, speech: np.ndarray) -> Lse | None:
        """For clips that are crops of a face already, as those of LRS2, LRS3 and LRW are."""
        comparison = syncnet.Comparison(self._on_best_device(), speech)
        for picture in _pictures(video, len(speech) // SAMPLES_PER_FRAME):
            comparison.show(_view(picture, 0, 0, round(picture.width), picture.height))
        return _figures(comparison)

    def _on_best_device(self) -> torch.nn.Module:
        # A copy, so that the scorer can still be sent to a machine without a GPU.
        return deepcopy(self._network).cuda() if torch.cuda.is_available() else self._network


def load_syncnet(location: str) -> LseScorer:
    with storage.local_copy(location) as path:
        try:
            return LseScorer(syncnet.load(path), storage.digest(str(path)))
        except BadWeights as error:
            raise UnusableFile(location, "not a usable SyncNet", str(error)) from error


def _figures(comparison: syncnet.Comparison) -> Lse | None:
    if (distances := comparison.distances()) is None:
        return None
    least, frames_late = float(distances.min()), int(distances.argmin()) - syncnet.FURTHEST_SHIFT
    return Lse(least, float(np.median(distances)) - least, frames_late * FRAME_MS)


def _pictures(video: Video, count: int) -> Iterator[Frame]:
    return with_heartbeat(islice(at_frame_rate(video.frames(), FPS), count))


def _ticks(track: FaceTrack, speech: np.ndarray) -> range:
    """The frames at 25 fps from a track's first sighting to its last, as far as there is sound."""
    first, last = track.times[[0, -1]] * FPS
    stop = min(math.floor(last + _SAME_MOMENT) + 1, len(speech) // SAMPLES_PER_FRAME)
    return range(math.ceil(first - _SAME_MOMENT), stop)


def _crop_boxes(track: FaceTrack, ticks: range) -> np.ndarray:
    """Left, top, right and bottom for each tick, in whole pixels."""
    changes = (track.times[:-1] + track.times[1:]) / 2 * FPS
    shown = np.searchsorted(changes + _SAME_MOMENT, ticks)
    low, high = np.hsplit(face_boxes(track.landmarks)[shown], 2)
    boxes = np.column_stack([(low + high) / 2, (high - low).max(axis=1) / 2])
    padded = np.pad(boxes, ((_MEDIAN_FRAMES // 2,) * 2, (0, 0)))  # with zeros, as published
    x, y, half = np.median(sliding_window_view(padded, _MEDIAN_FRAMES, axis=0), axis=-1).T
    return np.floor(np.column_stack([x, y, x, y]) + np.outer(half, _CROP)).astype(int)


def _view(picture: Frame, left: int, top: int, right: int, bottom: int) -> np.ndarray:
    """A box as SyncNet takes it: BGR, grey beyond the picture, and resized without smoothing."""
    width, height = max(right - left, 1), max(bottom - top, 1)
    rgb = picture.sample(affine.translation(-left, -top), max(width, height), sharp=False)[:height, :width]
    rows, columns = top + np.arange(height), left + np.arange(width)
    rgb[(rows < 0) | (rows >= picture.height)] = _GREY
    rgb[:, (columns < 0) | (columns >= round(picture.width))] = _GREY
    return cv2.resize(rgb, (syncnet.SIZE, syncnet.SIZE))[..., ::-1]
