"""The part of a catalog's worker that decodes users' files. It runs in an isolated process."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pipelines import storage
from pipelines.catalog.records import DubMetrics
from pipelines.catalog.sync_check import check_sync
from pipelines.catalog.worker import DubOutcome
from pipelines.dubbing.dubber import Dubber
from pipelines.dubbing.engine import Engine
from pipelines.dubbing.options import Options
from pipelines.dubbing.report import ANNOTATION_REASON, NOT_CARRIED_REASON, UNFIT_LINE_REASON, Review
from pipelines.dubbing.speaker_activity import PredictMovements
from pipelines.errors import UnusableFile
from pipelines.faces.detectors import Detector
from pipelines.faces.model_files import FaceModels
from pipelines.faces.networks import FaceNetworks
from pipelines.faces.track_file import TrackFile
from pipelines.media.container import open_media
from pipelines.speech.script import Script
from pipelines.speech.tts.voices import Voice
from pipelines.utils.scratch import temporary_files_beside

_REVIEWS_KEPT = 3
_USUAL_BYTES_PER_SECOND = 500_000


class CatalogProcessor:
    """Holds the models, and tracks, dubs and checks local files."""

    def __init__(
        self,
        load_engine: Callable[[], Engine],
        face_models: FaceModels,
        predict_movements: PredictMovements,
        voices: Sequence[Voice] = (),
        detectors: Mapping[str, Detector | None] | None = None,
    ) -> None:
        self._voices = {voice.name: voice for voice in voices}
        engine = load_engine()  # now, when no time limit applies
        self._dubber = Dubber(
            lambda: engine,
            face_models,
            predict_movements=predict_movements,
            load_detector=(detectors or {}).get,
        )
        self._networks, self._predict_movements = FaceNetworks(face_models), predict_movements

    def duration(self, location: str) -> float:
        """Return a video's length in seconds, or a guess from its size. Only the file's header is fetched."""
        with (
            storage.open_file(location, block_size=2**18) as file,
            open_media(Path(storage.name_of(location)), file) as media,
        ):
            return (media.duration or 0) / 1e6 or (media.size or 0) / _USUAL_BYTES_PER_SECOND

    def track(self, video: Path, options: Options) -> None:
        """Write a video's face tracks to `options.tracks`."""
        with temporary_files_beside(Path(str(options.tracks))):
            self._dubber.track(video, options)

    def dub(self, video: Path, audio: Path | Script, outfile: Path, options: Options) -> DubOutcome:
        """Dub a video and check the result. A script names one of this processor's voices."""
        if isinstance(audio, Script):
            audio = replace(audio, voice=self._voices[str(audio.voice)])
        tracks = Path(str(options.tracks))
        try:
            TrackFile.open(tracks)
        except (UnusableFile, FileNotFoundError):
            tracks.unlink(missing_ok=True)  # they can be made again
        with temporary_files_beside(outfile), self._dubber.drafting(video, audio, outfile, options) as draft:
            check = check_sync(draft, self._networks, self._predict_movements)
        report = draft.report
        metrics = DubMetrics(
            report.frames,
            report.frames_dubbed,
            report.frames_added,
            report.seconds,
            check.sync,
            check.offset_ms,
            report.video_seconds,
            report.sound_seconds,
            report.unfit_lines if report.voice else None,
            report.annotations_skipped if report.voice else None,
        )
        review = sorted(
            (review.start, review.end, review.reason) for review in _most_important(report.review)
        )
        if report.not_carried:
            review.append(
                (0, report.video_seconds or 0, f"{NOT_CARRIED_REASON}: {'; '.join(report.not_carried)}")
            )
        return DubOutcome(
            metrics,
            review,
            base64.b64encode(check.thumbnails).decode(),
            has_new_tracks=tracks.exists() and not report.tracks_reused,
        )


def _most_important(reviews: Sequence[Review]) -> set[Review]:
    """Return the longest few, and the longest of each kind, so that every kind can flag its row."""
    longest_last = sorted(reviews, key=lambda review: review.end - review.start)
    longest_by_kind = {}
    for review in longest_last:
        # These two reasons end in details, which do not make a kind of their own.
        prefixes = (
            prefix for prefix in (UNFIT_LINE_REASON, ANNOTATION_REASON) if review.reason.startswith(prefix)
        )
        longest_by_kind[next(prefixes, review.reason)] = review
    return {*longest_last[-_REVIEWS_KEPT:], *longest_by_kind.values()}
