"""Turning one video into rows, and an account of what was left out."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lipsync_models import audio
from lipsync_models.crops import CropSpec
from lipsync_models.timing import FPS
from pipelines.dataset.curation.audio_checks import SoundChecks
from pipelines.dataset.curation.config import CurationConfig, CurationResult
from pipelines.dataset.curation.frame_checks import VIDEO_DAMAGED, FrameMeasurements, check_pictures
from pipelines.dataset.curation.segments import DropLog, Segment
from pipelines.dataset.schema import pack_landmarks
from pipelines.errors import UnusableFile
from pipelines.faces.alignment import crop_transforms, landmarks_in_crops
from pipelines.faces.detectors import Detector
from pipelines.faces.lip_mesh import LipMesh
from pipelines.faces.networks import FaceNetworks
from pipelines.faces.people import people_in
from pipelines.faces.track_file import FaceTracks, landmarks_of, write_tracks
from pipelines.faces.tracking import LandmarkSequence, follow_faces
from pipelines.media.audio import AudioTrack
from pipelines.media.crop_clips import encode_crops
from pipelines.media.frame import Frame
from pipelines.media.timing import at_frame_rate
from pipelines.media.video import Video
from pipelines.speech.track import SpeechTrack
from pipelines.sync.lip_predictor import LipPredictor
from pipelines.utils.progress import format_time, heartbeat
from pipelines.utils.scratch import scratch_folder

SHORTEST_CLIP = 15
_TOO_SHORT = "too short"
_KEPT_BYTES = 64 * 2**20


class Extractor:
    """One pass over a video measures its faces, and a second crops those that passed the checks."""

    def __init__(
        self,
        crop: CropSpec,
        curation: CurationConfig,
        networks: FaceNetworks,
        lip_mesh: LipMesh,
        listener: LipPredictor,
        detector: Detector | None = None,
    ) -> None:
        self._crop, self._curation, self._networks, self._listener = crop, curation, networks, listener
        self._lip_mesh, self._detector = lip_mesh, detector

    def __call__(self, path: Path, keep: Callable[[dict[str, Any]], None]) -> CurationResult:
        """Give `keep` the columns that come from the footage, for each clip."""
        video, losses = Video.open(path), DropLog()
        sound_faults: list[float] = []
        sound = AudioTrack.open(path, video.start, lambda at: sound_faults.append(max(at - video.start, 0)))
        pictures = _Replayable(video)
        with scratch_folder() as folder:
            tracks, stretches = self._faces(path, pictures, folder / "tracks.npz", losses)
            if not (stretches := _long_enough(check_pictures(stretches, self._curation, losses), losses)):
                return CurationResult(losses.drops())
            with closing(SpeechTrack(sound)) as speech:
                checks = SoundChecks(speech, sound_faults, self._listener, self._curation, losses)
                clips, findings = checks(stretches)
                kept = _long_enough(clips, losses)
                for clip in _cropped(kept, pictures, tracks, self._crop, self._lip_mesh):
                    columns = _columns(clip, speech, findings.corrected_ms, self._crop)
                    keep({**columns, "source_frames": len(tracks.times)})
        return replace(findings, drops=losses.drops())

    def _faces(
        self, path: Path, pictures: "_Replayable", spool: Path, losses: DropLog
    ) -> tuple[FaceTracks, list[Segment]]:
        gauge = FrameMeasurements()
        write_tracks(spool, gauge.measuring(follow_faces(pictures, self._networks, self._detector)), None)
        if pictures.first_fault is not None:
            losses.note(VIDEO_DAMAGED, detail := f"first at {format_time(pictures.first_fault)}")
            if not gauge.sightings:
                raise UnusableFile(str(path), VIDEO_DAMAGED, detail)
        if not gauge.sightings:
            raise UnusableFile(str(path), "no face found")
        tracks = FaceTracks.open(spool)
        stretches = [stretch for person in people_in(tracks) for stretch in gauge.stretches(person)]
        if glimpses := gauge.sightings - sum(map(len, stretches)):
            losses.note(_TOO_SHORT, "glimpses of a face", glimpses)
        return tracks, stretches


class _Replayable:
    """A video at the dataset's rate. A short one is decoded only the first time it is gone through."""

    def __init__(self, video: Video) -> None:
        self.first_fault: float | None = None
        self._video = video
        self._kept: list[Frame] = []

    def __iter__(self) -> Iterator[Frame]:
        if self._kept:
            yield from self._kept
            return
        kept, size = [], 0
        for picture in at_frame_rate(self._video.frames(self._note), FPS):
            heartbeat()
            size += picture.nbytes
            if size <= _KEPT_BYTES:
                kept.append(picture)
            yield picture
        self._kept = kept if size <= _KEPT_BYTES else []

    def _note(self, at: float) -> None:
        if self.first_fault is None:
            self.first_fault = max(at - self._video.start, 0)


@dataclass
class _Clip:
    frames: range
    landmarks: np.ndarray
    transforms: np.ndarray
    crops: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def of(cls, stretch: Segment, tracks: FaceTracks, crop: CropSpec) -> "_Clip":
        seen = np.concatenate(
            [piece[piece["track"] == stretch.track] for piece in tracks.pieces(stretch.frames)]
        )
        landmarks = landmarks_of(seen[np.isin(seen["frame"], stretch.frames)])
        return cls(
            stretch.frames, landmarks, crop_transforms(LandmarkSequence(stretch.times, landmarks), crop)
        )


def _long_enough(stretches: list[Segment], losses: DropLog) -> list[Segment]:
    return losses.cut_out(stretches, _TOO_SHORT, lambda stretch: len(stretch) < SHORTEST_CLIP)


def _cropped(
    stretches: list[Segment],
    pictures: Iterable[Frame],
    tracks: FaceTracks,
    crop: CropSpec,
    lip_mesh: LipMesh,
) -> Iterator[_Clip]:
    """Crop each stretch and refine its lip landmarks. Clips are yielded in the order in which they end."""
    waiting = sorted(stretches, key=lambda stretch: (stretch.frames.start, stretch.track), reverse=True)
    active: list[_Clip] = []
    for index, picture in enumerate(pictures):
        while waiting and waiting[-1].frames.start == index:
            active.append(_Clip.of(waiting.pop(), tracks, crop))
        for clip in active:
            position = len(clip.crops)
            clip.crops.append(picture.sample(clip.transforms[position], crop.size))
            clip.landmarks[position] = lip_mesh.refine(picture, clip.landmarks[position])
            if index == clip.frames[-1]:
                yield clip
        active = [clip for clip in active if index < clip.frames[-1]]
        if not waiting and not active:
            return


def _columns(clip: _Clip, speech: SpeechTrack, late_ms: int, crop: CropSpec) -> dict[str, Any]:
    start = clip.frames.start * audio.SAMPLES_PER_FRAME + late_ms * audio.SAMPLE_RATE // 1000
    part = speech.recorded(start, start + len(clip.frames) * audio.SAMPLES_PER_FRAME)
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
