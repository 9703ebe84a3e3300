"""Turning one video into clips: track its faces, curate them, then crop what is left."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lipsync_models import audio
from lipsync_models.crops import CropSpec
from lipsync_models.timing import FPS
from pipelines.dataset.curation.audio_checks import check_audio
from pipelines.dataset.curation.config import CurationConfig, CurationResult
from pipelines.dataset.curation.frame_checks import FRAME_CHECKS, VIDEO_DAMAGED, FrameMeasurements
from pipelines.dataset.curation.segments import CurationCheck, DropLog, Segment
from pipelines.dataset.schema import pack_landmarks
from pipelines.errors import UnusableFile
from pipelines.faces.alignment import crop_transforms, landmarks_in_crops
from pipelines.faces.detectors import Detector
from pipelines.faces.lip_mesh import LipMesh
from pipelines.faces.networks import FaceNetworks
from pipelines.faces.people import find_people
from pipelines.faces.track_file import TrackFile, decode_landmarks, write_tracks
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

MIN_CLIP_FRAMES = 15
"""The fewest frames that a stored clip has."""

_TOO_SHORT = CurationCheck[object](None, "too short", lambda segment, _: len(segment) < MIN_CLIP_FRAMES)
_MAX_CACHED_BYTES = 64 * 2**20


class _VideoFrames:
    """A video's frames at 25 fps, to iterate more than once. A short video is decoded only once."""

    def __init__(self, video: Video) -> None:
        self.first_fault_seconds: float | None = None
        self._video = video
        self._cache: list[Frame] = []

    def __iter__(self) -> Iterator[Frame]:
        if self._cache:
            yield from self._cache
            return
        frames, total_bytes = [], 0
        for frame in at_frame_rate(self._video.frames(self._record_fault), FPS):
            heartbeat()
            total_bytes += frame.nbytes
            if total_bytes <= _MAX_CACHED_BYTES:
                frames.append(frame)
            yield frame
        self._cache = frames if total_bytes <= _MAX_CACHED_BYTES else []

    def _record_fault(self, time: float) -> None:
        if self.first_fault_seconds is None:
            self.first_fault_seconds = max(time - self._video.start, 0)


@dataclass
class _CroppedClip:
    """A clip whose crops are being collected. Its landmarks are in pixels of the source."""

    frames: range
    landmarks: np.ndarray
    transforms: np.ndarray
    crops: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True)
class ClipExtractor:
    """Extracts a video's clips in two passes: one tracks and measures its faces, and one crops them."""

    crop: CropSpec
    curation: CurationConfig
    networks: FaceNetworks
    lip_mesh: LipMesh
    lip_predictor: LipPredictor
    detector: Detector | None = None

    def __call__(self, path: Path, write_row: Callable[[dict[str, Any]], None]) -> CurationResult:
        """Call `write_row` with each clip's columns, all but its labels, and return what curation found.

        Raise `UnusableFile` if the file cannot be decoded or shows no face.
        """
        video = Video.open(path)
        audio_faults: list[float] = []
        audio_track = AudioTrack.open(
            path, video.start, lambda time: audio_faults.append(max(time - video.start, 0))
        )
        frames = _VideoFrames(video)
        drop_log = DropLog(self.curation)
        with scratch_folder() as folder:
            tracks, segments = self._track_faces(path, frames, folder / "tracks.npz", drop_log)
            segments = drop_log.run_checks(FRAME_CHECKS, segments, self.curation)
            segments = drop_log.run_checks([_TOO_SHORT], segments, None)
            if not segments:
                return CurationResult(drop_log.drops())
            with closing(SpeechTrack(audio_track)) as speech:
                segments, result = check_audio(
                    segments, speech, audio_faults, self.lip_predictor, self.curation, drop_log
                )
                segments = drop_log.run_checks([_TOO_SHORT], segments, None)
                for clip in self._crop_clips(segments, frames, tracks):
                    write_row(self._encode_row(clip, speech, result.corrected_ms, len(tracks.times)))
        return replace(result, drops=drop_log.drops())

    def _track_faces(
        self, path: Path, frames: _VideoFrames, tracks_file: Path, drop_log: DropLog
    ) -> tuple[TrackFile, list[Segment]]:
        """Make the first pass. The landmarks go to `tracks_file`, and the measurements into the segments."""
        measurements = FrameMeasurements()
        write_tracks(
            tracks_file, measurements.measure(follow_faces(frames, self.networks, self.detector)), None
        )
        if frames.first_fault_seconds is not None:
            detail = f"first at {format_time(frames.first_fault_seconds)}"
            if not measurements.face_frames:
                raise UnusableFile(str(path), VIDEO_DAMAGED, detail)
            drop_log.record(VIDEO_DAMAGED, detail)
        if not measurements.face_frames:
            raise UnusableFile(str(path), "no face found")
        tracks = TrackFile.open(tracks_file)
        segments = [segment for person in find_people(tracks) for segment in measurements.segments(person)]
        if glimpsed_frames := measurements.face_frames - sum(map(len, segments)):
            drop_log.record(_TOO_SHORT.reason, "glimpses of a face", glimpsed_frames)
        return tracks, segments

    def _crop_clips(
        self, segments: list[Segment], frames: Iterable[Frame], tracks: TrackFile
    ) -> Iterator[_CroppedClip]:
        """Make the second pass: crop each segment and refine its lip landmarks. Yield clips as they end."""
        waiting = sorted(segments, key=lambda segment: (segment.frames.start, segment.track), reverse=True)
        active: list[_CroppedClip] = []
        for frame_index, frame in enumerate(frames):
            while waiting and waiting[-1].frames.start == frame_index:
                active.append(self._start_clip(waiting.pop(), tracks))
            for clip in active:
                position = len(clip.crops)
                clip.crops.append(frame.sample(clip.transforms[position], self.crop.size))
                clip.landmarks[position] = self.lip_mesh.refine(frame, clip.landmarks[position])
                if frame_index == clip.frames[-1]:
                    yield clip
            active = [clip for clip in active if frame_index < clip.frames[-1]]
            if not waiting and not active:
                return

    def _start_clip(self, segment: Segment, tracks: TrackFile) -> _CroppedClip:
        rows = np.concatenate(
            [piece[piece["track"] == segment.track] for piece in tracks.pieces(segment.frames)]
        )
        landmarks = decode_landmarks(rows[np.isin(rows["frame"], segment.frames)])
        transforms = crop_transforms(LandmarkSequence(segment.times, landmarks), self.crop)
        return _CroppedClip(segment.frames, landmarks, transforms)

    def _encode_row(
        self, clip: _CroppedClip, speech: SpeechTrack, corrected_ms: int, source_frames: int
    ) -> dict[str, Any]:
        start = clip.frames.start * audio.SAMPLES_PER_FRAME + corrected_ms * audio.SAMPLE_RATE // 1000
        samples = speech.raw_samples(start, start + len(clip.frames) * audio.SAMPLES_PER_FRAME)
        pcm = np.rint(samples * 32768).clip(-32768, 32767).astype(np.int16)
        return {
            "first_frame": clip.frames.start,
            "frames": len(clip.frames),
            "source_frames": source_frames,
            "crops": encode_crops(np.stack(clip.crops)),
            "audio": pcm,
            "mel": audio.mel_spectrogram(pcm / np.float32(32768)).astype(np.float16).ravel(),
            "landmarks": pack_landmarks(landmarks_in_crops(clip.landmarks, clip.transforms), self.crop.size),
            "transforms": clip.transforms.astype(np.float32).ravel(),
        }
