"""Checking a finished dub's lip sync from its own file, as a viewer would see and hear it."""

from array import array
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from lipsync_models.timing import SPEECH_RATE
from pipelines.dubbing.dubber import Draft
from pipelines.dubbing.speaker_activity import PredictMovements
from pipelines.faces import mouths
from pipelines.faces.networks import REGION_MARGIN, FaceNetworks, Region
from pipelines.faces.track_file import decode_landmarks
from pipelines.media.audio import AudioTrack
from pipelines.media.frame import Frame
from pipelines.media.timing import interpolate_rows
from pipelines.media.video import Video
from pipelines.speech.track import SpeechTrack
from pipelines.sync.agreement import (
    MIN_OFFSET_CONFIDENCE,
    SHAPE_STILLNESS,
    SHAPE_WEIGHTS,
    aligned_correlation,
    measure_agreement,
    weighted_shapes,
)

_STRETCH_SECONDS = 30
_MIN_SPEECH_SECONDS = 5  # a stretch with less speech is not judged
_SECONDS_BETWEEN_MEASUREMENTS = 0.065  # every other frame, at 25 and at 30 fps
_LANDMARK_BATCH = 250
_THUMBNAIL_COUNT = 8
_THUMBNAIL_PIXELS = 112
_JPEG_QUALITY = 70


@dataclass(frozen=True)
class SyncCheck:
    """How well the lips of a finished dub follow its audio."""

    sync: float
    """The agreement between the mouth and the audio in the worst stretch, from 0 to 1."""
    offset_ms: int | None
    """The largest offset that was measured with confidence in any stretch. Positive means late audio."""
    thumbnails: bytes
    """A JPEG strip from start to end: the face where it is dubbed, and elsewhere the whole frame."""


class _MouthSamples(NamedTuple):
    """The dubbed mouth, as measured in some of the frames."""

    times: np.ndarray
    shapes: np.ndarray
    """The (samples, 4) mouth shapes."""
    runs: np.ndarray
    """A number for each sample, which changes whenever another face, or none, is dubbed in between."""


def check_sync(draft: Draft, networks: FaceNetworks, predict_movements: PredictMovements) -> SyncCheck:
    """Decode a dub's own file, and compare the mouth in it with the movements that its audio predicts."""
    video = Video.open(draft.path)
    samples, thumbnails = _measure_mouth(video, draft, networks)
    steps, seen = _at_speech_steps(samples)
    audio = AudioTrack.open(draft.path, video.start)
    with ExitStack() as stack:
        # The dub's own speech track has cached predictions, so it is used unless the file differs from it.
        speech = draft.speech
        speech_in_file = stack.enter_context(closing(SpeechTrack(audio, only_speech=True)))
        if not speech.is_same_audio_as(speech_in_file):
            speech = stack.enter_context(closing(SpeechTrack(audio)))
        predicted = predict_movements(speech).take(steps, axis=0, mode="clip")
        sync, offset_ms = worst_stretch(seen, predicted, speech.voiced_at(steps / SPEECH_RATE))
    _, jpeg = cv2.imencode(
        ".jpg", np.hstack(thumbnails)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
    )
    return SyncCheck(sync, offset_ms, jpeg.tobytes())


def worst_stretch(seen: np.ndarray, predicted: np.ndarray, voiced: np.ndarray) -> tuple[float, int | None]:
    """Return the lowest sync score and the largest sure offset among stretches of about 30 seconds.

    A mean would hide a bad minute in a good hour. `seen` and `predicted` are (steps, 4), and `voiced` says
    at which steps there is speech.
    """
    if not voiced.any():
        return 0.0, None
    stretches = np.array_split(np.arange(len(seen)), max(len(seen) // (_STRETCH_SECONDS * SPEECH_RATE), 1))
    enough = min(_MIN_SPEECH_SECONDS * SPEECH_RATE, max(voiced[steps].sum() for steps in stretches))
    syncs, offsets = [], []
    for steps in stretches:
        if voiced[steps].sum() >= enough:
            both = weighted_shapes(seen[steps]), predicted[steps] * SHAPE_WEIGHTS
            syncs.append(aligned_correlation(*both, SHAPE_STILLNESS))
            best = measure_agreement(np.arange(len(steps)) / SPEECH_RATE, *both, SHAPE_STILLNESS)
            if best.confidence >= MIN_OFFSET_CONFIDENCE:
                offsets.append(best.offset_ms or 0)
    return min(syncs), max(offsets, key=abs, default=None)


def _measure_mouth(
    video: Video, draft: Draft, networks: FaceNetworks
) -> tuple[_MouthSamples, list[np.ndarray]]:
    """Measure the dubbed mouth and collect the thumbnails, in one pass over the video."""
    regions = _dubbed_regions(draft)[draft.source_indices]
    speakers = draft.selection.speakers[draft.source_indices]
    thumbnail_indices = np.linspace(0, len(regions), 2 * _THUMBNAIL_COUNT + 1)[1::2].astype(int).tolist()
    times, runs = array("d"), array("i")
    shapes = [np.zeros((0, len(SHAPE_WEIGHTS)))]
    thumbnails, pending = [], []
    run, next_time = 0, 0.0
    for index, (frame, (x, y, side, angle)) in enumerate(zip(video.frames(), regions, strict=True)):
        region = Region(np.array([x, y]), side, angle) if side else None
        thumbnails += [_thumbnail(frame, region) for wanted in thumbnail_indices if wanted == index]
        if speakers[index] != speakers[index - 1]:
            run += 1
        landmarks = networks.landmarks(frame, region) if region and frame.time >= next_time else None
        if landmarks is not None:
            next_time = float(frame.time) + _SECONDS_BETWEEN_MEASUREMENTS
            times.append(float(frame.time))
            runs.append(run)
            pending.append(landmarks)
        if pending and (len(pending) == _LANDMARK_BATCH or index == len(regions) - 1):
            shapes.append(mouths.mouth_shapes(np.array(pending)))
            pending.clear()
    return _MouthSamples(np.array(times), np.concatenate(shapes), np.array(runs)), thumbnails


def _dubbed_regions(draft: Draft) -> np.ndarray:
    """Return (source frames, 4): the dubbed face's centre x and y, side and angle, or zeros."""
    regions = np.zeros((len(draft.tracks.times), 4))
    # A face that the user gave as a box has no landmarks, so every face starts from its box.
    for face in draft.report.faces:
        corners = np.reshape(face.box, (2, 2))
        side = np.ptp(corners, axis=0).max() * REGION_MARGIN
        regions[draft.selection.speakers == face.number, :3] = *corners.mean(axis=0), side
    dubbed_track = np.full(len(regions), -1)
    for take in draft.selection.takes:
        dubbed_track[take["frame"]] = take["track"]
    for piece in draft.tracks.pieces():
        dubbed = piece[piece["track"] == dubbed_track[piece["frame"]]]
        for index, region in zip(dubbed["frame"], map(Region.around, decode_landmarks(dubbed)), strict=True):
            regions[index] = *region.centre, region.side, region.angle
    return regions


def _at_speech_steps(samples: _MouthSamples) -> tuple[np.ndarray, np.ndarray]:
    """Return the speech steps at which a mouth is in view, and its shapes then, less each run's mean."""
    steps, seen = [np.zeros(0, int)], [samples.shapes[:0]]
    for run in np.unique(samples.runs):
        span = slice(*np.searchsorted(samples.runs, [run, run + 1]))
        times, shapes = samples.times[span], samples.shapes[span]
        steps.append(np.arange(round(times[0] * SPEECH_RATE), round(times[-1] * SPEECH_RATE) + 1))
        positions = np.interp(steps[-1] / SPEECH_RATE, times, np.arange(len(times)))
        seen.append(interpolate_rows(shapes - shapes.mean(axis=0), positions))
    return np.concatenate(steps), np.concatenate(seen)


def _thumbnail(frame: Frame, face: Region | None) -> np.ndarray:
    size = np.array([frame.width, frame.height])
    view = Region(face.centre, face.side) if face else Region(size / 2, size.max())
    image = frame.sample(view.to_input(_THUMBNAIL_PIXELS), _THUMBNAIL_PIXELS)
    if not face:  # sampling smears the frame's edges to fill the square, so those parts are made black
        left, top = ((1 - size / size.max()) * _THUMBNAIL_PIXELS / 2).astype(int)
        image[:top] = image[_THUMBNAIL_PIXELS - top :] = 0
        image[:, :left] = image[:, _THUMBNAIL_PIXELS - left :] = 0
    return image
