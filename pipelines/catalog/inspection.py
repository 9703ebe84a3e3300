"""Watching and hearing a finished dub, from its own file, as a viewer would."""

from array import array
from contextlib import ExitStack, closing
from dataclasses import dataclass

import cv2
import numpy as np

from lipsync_models.timing import SPEECH_RATE
from pipelines.dubbing.dubber import Draft
from pipelines.dubbing.speaker_activity import PredictMovements
from pipelines.faces import mouths
from pipelines.faces.networks import MARGIN, FaceNetworks, Region
from pipelines.faces.track_file import landmarks_of
from pipelines.media.audio import AudioTrack
from pipelines.media.frame import Frame
from pipelines.media.timing import interpolate_rows
from pipelines.media.video import Video
from pipelines.speech.track import SpeechTrack
from pipelines.sync.agreement import (
    MIN_OFFSET_CONFIDENCE,
    SHAPE_STILLNESS,
    SHAPE_WEIGHTS,
    agreement,
    correlation_in_step,
    weighted_shapes,
)

_STRETCH_SECONDS, _LEAST_SPEECH_SECONDS = 30, 5
_SECONDS_BETWEEN_LOOKS = 0.065  # every other frame, at 25 and at 30 fps
_MEASURED_AT_ONCE = 250
_TILES, _TILE_PIXELS, _JPEG_QUALITY = 8, 112, 70


@dataclass(frozen=True)
class Inspection:
    sync: float
    """How well the mouth agrees with the sound in the worst stretch, from 0 to 1."""
    offset_ms: int | None
    """The largest that some stretch is sure of."""
    strip: bytes
    """A JPEG of frames from start to end: the face where it is dubbed, and elsewhere the whole picture."""


def inspect(draft: Draft, networks: FaceNetworks, hear: PredictMovements) -> Inspection:
    video = Video.open(draft.path)
    tiles: list[np.ndarray] = []
    steps, seen = _at_steps(*_watch(video, draft, networks, tiles))
    sound = AudioTrack.open(draft.path, video.start)
    with ExitStack() as stack:
        speech = draft.speech  # which has been listened to already, as a rule
        if not speech.is_in_step_with(stack.enter_context(closing(SpeechTrack(sound, only_speech=True)))):
            speech = stack.enter_context(closing(SpeechTrack(sound)))
        heard = hear(speech).take(steps, axis=0, mode="clip")
        sync, offset_ms = worst_stretch(seen, heard, speech.voiced_at(steps / SPEECH_RATE))
    _, strip = cv2.imencode(".jpg", np.hstack(tiles)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return Inspection(sync, offset_ms, strip.tobytes())


def _watch(
    video: Video, draft: Draft, networks: FaceNetworks, tiles: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Moments at which a dubbed mouth is measured, its shapes, and numbers for its unbroken showings."""
    places, speakers = _dubbed_places(draft)[draft.frames], draft.cast.speakers[draft.frames]
    pictured = np.linspace(0, len(places), 2 * _TILES + 1)[1::2].astype(int).tolist()
    times, showings, shapes, waiting = array("d"), array("i"), [np.zeros((0, len(SHAPE_WEIGHTS)))], []
    showing, due = 0, 0.0
    for index, (picture, (x, y, side, angle)) in enumerate(zip(video.frames(), places, strict=True)):
        region = Region(np.array([x, y]), side, angle) if side else None
        tiles += [_tile(picture, region) for _ in range(pictured.count(index))]
        showing += speakers[index] != speakers[index - 1]
        if region and picture.time >= due and (landmarks := networks.landmarks(picture, region)) is not None:
            due = float(picture.time) + _SECONDS_BETWEEN_LOOKS
            times.append(float(picture.time))
            showings.append(showing)
            waiting.append(landmarks)
        if waiting and (len(waiting) == _MEASURED_AT_ONCE or index == len(places) - 1):
            shapes.append(mouths.shapes_of(np.array(waiting)))
            waiting.clear()
    return np.array(times), np.concatenate(shapes), np.array(showings)


def _dubbed_places(draft: Draft) -> np.ndarray:
    """For each frame of the source: the centre, side and angle of the dubbed face, or zeros."""
    places, dubbed_track = np.zeros((len(draft.tracks.times), 4)), np.full(len(draft.tracks.times), -1)
    # A face that was only said to be in a box has no sightings.
    for face in draft.report.faces:
        corners = np.reshape(face.box, (2, 2))
        places[draft.cast.speakers == face.number, :3] = (
            *corners.mean(axis=0),
            np.ptp(corners, axis=0).max() * MARGIN,
        )
    for take in draft.cast.takes:
        dubbed_track[take["frame"]] = take["track"]
    for piece in draft.tracks.pieces():
        piece = piece[piece["track"] == dubbed_track[piece["frame"]]]
        for frame, region in zip(piece["frame"], map(Region.around, landmarks_of(piece)), strict=True):
            places[frame] = *region.centre, region.side, region.angle
    return places


def _at_steps(times: np.ndarray, shapes: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps of the sound at which a mouth is seen, and its shapes then. Gaps are left out."""
    steps, seen = [np.zeros(0, int)], [shapes[:0]]
    for run in np.split(np.arange(len(runs)), np.flatnonzero(np.diff(runs)) + 1) if len(runs) else ():
        steps.append(np.arange(round(times[run[0]] * SPEECH_RATE), round(times[run[-1]] * SPEECH_RATE) + 1))
        positions = np.interp(steps[-1] / SPEECH_RATE, times[run], np.arange(len(run)))
        seen.append(interpolate_rows(shapes[run] - shapes[run].mean(axis=0), positions))
    return np.concatenate(steps), np.concatenate(seen)


def worst_stretch(seen: np.ndarray, heard: np.ndarray, voiced: np.ndarray) -> tuple[float, int | None]:
    """A mean would hide a bad minute in a good hour."""
    if not voiced.any():
        return 0.0, None
    stretches = np.array_split(np.arange(len(seen)), max(len(seen) // (_STRETCH_SECONDS * SPEECH_RATE), 1))
    enough = min(_LEAST_SPEECH_SECONDS * SPEECH_RATE, max(voiced[steps].sum() for steps in stretches))
    syncs, offsets = [], []
    for steps in stretches:
        if voiced[steps].sum() >= enough:
            rows = weighted_shapes(seen[steps]), heard[steps] * SHAPE_WEIGHTS
            syncs.append(correlation_in_step(*rows, SHAPE_STILLNESS))
            best = agreement(np.arange(len(steps)) / SPEECH_RATE, *rows, SHAPE_STILLNESS)
            offsets += [best.offset_ms or 0] * (best.confidence >= MIN_OFFSET_CONFIDENCE)
    return min(syncs), max(offsets, key=abs, default=None)


def _tile(picture: Frame, face: Region | None) -> np.ndarray:
    size = np.array([picture.width, picture.height])
    view = Region(face.centre, face.side) if face else Region(size / 2, size.max())
    tile = picture.sample(view.to_input(_TILE_PIXELS), _TILE_PIXELS)
    if not face:  # or the edges would be smeared to fill the square
        across, down = ((1 - size / size.max()) * _TILE_PIXELS / 2).astype(int)
        tile[:down] = tile[_TILE_PIXELS - down :] = tile[:, :across] = tile[:, _TILE_PIXELS - across :] = 0
    return tile
