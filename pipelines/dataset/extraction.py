"""Turning one video into rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from lipsync_models import audio
from lipsync_models.crops import CropSpec
from lipsync_models.timing import FPS
from pipelines.dataset.schema import pack_landmarks
from pipelines.errors import UnusableFile
from pipelines.faces.alignment import crop_transforms, landmarks_in_crops
from pipelines.faces.networks import FaceNetworks
from pipelines.faces.tracking import Track, track_faces
from pipelines.media.crop_clips import encode_crops
from pipelines.media.picture import Picture
from pipelines.media.sound import Sound
from pipelines.media.timing import at_rate
from pipelines.media.video import Video

SHORTEST_CLIP = 15
LONGEST_CLIP = 20 * FPS  # training decodes a clip whole
_KEPT_BYTES = 64 * 2**20
_FRAMES_PAST_THE_SOUND = 3  # sound tracks often end a little early


@dataclass
class _Clip:
    frames: range
    landmarks: np.ndarray
    transforms: np.ndarray
    crops: list[np.ndarray] = field(default_factory=list)


class _Replayable:
    """A video at the dataset's rate. A short one is decoded only the first time it is gone through."""

    def __init__(self, video: Video) -> None:
        self._video = video
        self._kept: list[Picture] = []

    def __iter__(self) -> Iterator[Picture]:
        if self._kept:
            yield from self._kept
            return
        kept, size = [], 0
        for picture in at_rate(self._video.pictures(), FPS):
            size += picture.nbytes
            if size <= _KEPT_BYTES:
                kept.append(picture)
            yield picture
        self._kept = kept if size <= _KEPT_BYTES else []


def extract_clips(path: Path, networks: FaceNetworks, crop: CropSpec) -> Iterator[dict[str, Any]]:
    """The columns that come from the footage, for each face track in a video."""
    video = Video.open(path)
    samples = Sound.open(path, video.start).mono(audio.SAMPLE_RATE)
    pictures = _Replayable(video)
    tracked = track_faces(pictures, networks)
    if not tracked.tracks:
        raise UnusableFile(str(path), "no face found")
    heard = len(samples) // audio.SAMPLES_PER_FRAME + _FRAMES_PAST_THE_SOUND
    waiting = [clip for track in tracked.tracks for clip in _cut(track, heard, crop)]
    if not waiting:
        raise UnusableFile(
            str(path), "too short", f"no face is seen, with sound, for {SHORTEST_CLIP / FPS} s"
        )
    waiting.sort(key=lambda clip: clip.frames.start, reverse=True)
    active: list[_Clip] = []
    for index, picture in enumerate(pictures):
        while waiting and waiting[-1].frames.start == index:
            active.append(waiting.pop())
        for clip in active:
            clip.crops.append(picture.sample(clip.transforms[len(clip.crops)], crop.size))
            if index == clip.frames[-1]:
                yield {**_columns(clip, samples, crop), "source_frames": tracked.frames}
        active = [clip for clip in active if index < clip.frames[-1]]


def _cut(track: Track, heard: int, crop: CropSpec) -> Iterator[_Clip]:
    length = min(len(track), heard - track.first)
    if length < SHORTEST_CLIP:
        return
    transforms = crop_transforms(track, crop)
    edges = np.linspace(0, length, -(-length // LONGEST_CLIP) + 1).round().astype(int)
    for start, stop in pairwise(edges):
        yield _Clip(track.frames[start:stop], track.landmarks[start:stop], transforms[start:stop])


def _columns(clip: _Clip, samples: np.ndarray, crop: CropSpec) -> dict[str, Any]:
    part = samples[clip.frames.start * audio.SAMPLES_PER_FRAME : clip.frames.stop * audio.SAMPLES_PER_FRAME]
    part = np.pad(part, (0, len(clip.frames) * audio.SAMPLES_PER_FRAME - len(part)))
    pcm = np.rint(part * 32768).clip(-32768, 32767).astype(np.int16)
    return {
        "first_frame": clip.frames.start,
        "frames": len(clip.frames),
        "crops": encode_crops(np.stack(clip.crops)),
        "audio": pcm,
        "mel": audio.mel_spectrogram(pcm / np.float32(32768)).astype(np.float16).ravel(),
        "landmarks": pack_landmarks(landmarks_in_crops(clip.landmarks, clip.transforms), crop.size),
        "transforms": clip.transforms.astype(np.float32).ravel(),
    }
