"""A catalog's worker. It fetches and stores; whatever decodes a file is left to its isolated studio."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pipelines import storage
from pipelines.catalog import records
from pipelines.catalog.manifest import ManifestRow
from pipelines.catalog.records import DubMetrics, Order, Record
from pipelines.dubbing.options import report_location
from pipelines.errors import LipsyncError
from pipelines.runtime.isolation import IsolatedProcess
from pipelines.speech.script import Script
from pipelines.storage.stamps import Stamps
from pipelines.storage.workspace import Workspace, temporary_workspace

TRACKS = ".tracks"
_TRACKER = "2"  # part of the names of saved tracks: an earlier tracker missed small faces beside large ones


@dataclass(frozen=True)
class Assess:
    """Measures a video, and finds out which of its doubtful rows need no dub after all."""

    video: str
    doubtful: list[ManifestRow]


class Assessment(NamedTuple):
    seconds: float
    settled: dict[str, Record]


@dataclass(frozen=True)
class Track:
    """Saves a video's face tracks, so that all the rows that share them can then start at once."""

    rows: list[ManifestRow]


Job = Assess | Track | ManifestRow


@dataclass(frozen=True)
class Assignment:
    folder: str
    model: str
    redo_stale: bool
    run: float
    studio: bytes
    """What makes one, pickled: this process has no use for torch."""
    time_limit: float


@dataclass(frozen=True)
class Made:
    """What a studio says of a dub."""

    figures: DubMetrics
    review: list[tuple[float, float, str]]
    strip: str
    tracked: bool
    """Whether the face tracks are new."""


class Worker:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self._folder = assignment, assignment.folder
        self._studio = IsolatedProcess(assignment.studio, assignment.time_limit)
        self._studio.start()

    def __call__(self, job: Job) -> Assessment | Record | LipsyncError | None:
        """A failure is a result, not an exception."""
        with temporary_workspace() as desk:
            try:
                if isinstance(job, Assess):
                    return self._assess(job, desk)
                return (
                    self._dub(job, desk) if isinstance(job, ManifestRow) else self._track(job.rows[0], desk)
                )
            except Exception as error:
                return desk.failure(error)

    def _assess(self, job: Assess, desk: Workspace) -> Assessment:
        """Whatever goes wrong here does so again when the row is dubbed, and is reported then."""
        settled, seconds = {}, 0.0
        for item in job.doubtful:
            with suppress(Exception):
                if record := self._look_up(item, desk)[1]:
                    settled[item.id] = record
        with suppress(LipsyncError):
            seconds = self._studio.call("measure", job.video)
        return Assessment(seconds, settled)

    def _track(self, item: ManifestRow, desk: Workspace) -> Any:
        if not storage.exists(saved := self._tracks_location(item, desk)):
            options = replace(item.options, tracks=(tracks := desk.local_path_for(saved)))
            self._studio.call("track", desk.fetch(item.video), options)
            desk.require_unchanged()
            storage.upload(tracks, saved)

    def _dub(self, item: ManifestRow, desk: Workspace) -> Record:
        order, record = self._look_up(item, desk)  # the plan may be hours old
        return record or replace(self._make(order, desk), strip="")

    def _look_up(self, item: ManifestRow, desk: Workspace) -> tuple[Order, Record | None]:
        """What a row asks for, and the record of an output that is just that. It is brought up to date."""
        stamps = Stamps(item.inputs)  # first, so that a file that changes from now on is noticed
        if problem := stamps.problem(item.inputs):
            raise LipsyncError(problem)
        order = Order(item, stamps, self.assignment.model, self.assignment.redo_stale, self.assignment.run)
        present = records.records_of_output(self._folder, item.id)
        if (record := order.met_by(present)) and record.contents:
            return order, replace(record, strip="")
        order = replace(order, contents=storage.fingerprint([desk.digest(each) for each in item.inputs]))
        if not (record := order.met_by(present)):
            if present and (conflict := order.conflict(present[0])):
                raise LipsyncError(conflict)
            return order, None
        record = replace(
            record,
            stamps=order.fingerprint,
            contents=order.contents,
            settings=order.settings,
            digest=record.digest or storage.digest(records.output_location(self._folder, item.id)),
        )
        record = records.write_record(self._folder, item.id, record)
        self._forget(present, but=record)
        return order, replace(record, strip="")

    def _make(self, order: Order, desk: Workspace) -> Record:
        item, id, output = order.item, order.item.id, records.output_location(self._folder, order.item.id)
        video, audio, text_file, speech = (
            desk.fetch(str(each)) if each else None
            for each in (item.video, item.audio, item.text_file, item.options.speech)
        )
        heard = audio or Script(item.text or None, file=text_file, voice=item.voice_name)
        saved_tracks = self._tracks_location(item, desk)
        tracks, draft = desk.local_path_for(saved_tracks), desk.local_path_for(output)
        if storage.exists(saved_tracks):
            storage.download(saved_tracks, tracks)
        options = replace(item.options, speech=speech, tracks=tracks)
        made = self._studio.call("dub", video, heard, draft, options)
        desk.require_unchanged()
        if made.tracked:
            storage.upload(tracks, saved_tracks)
        replaced = records.records_of_output(self._folder, id, certain=True)
        if record := order.met_by(replaced):  # another run was quicker
            return record
        record = Record(
            stamps=order.fingerprint,
            contents=order.contents,
            settings=order.settings,
            model=order.model,
            size=draft.stat().st_size,
            digest=storage.digest(str(draft)),
            run=self.assignment.run,
            figures=made.figures,
            review=made.review,
            strip=made.strip,
            voice=item.voice_name or None,
        )
        record = self._publish(draft, id, record)
        self._forget(replaced, but=record)
        return record

    def _publish(self, draft: Path, id: str, record: Record) -> Record:
        """The video comes last: until it is there the row is not done, and all this is written again."""
        output = records.output_location(self._folder, id)
        report = report_location(output)
        old_report = storage.read_bytes(report) if storage.exists(report) else b""
        if old_report and b'"frames_dubbed"' not in old_report:
            raise records.foreign(report)
        record = records.write_record(self._folder, id, record)
        storage.upload(Path(report_location(draft)), report)
        try:
            storage.upload(draft, output)
        except Exception:
            if old_report:
                storage.write_bytes(report, old_report)
            raise
        return record

    def _forget(self, superseded: list[Record], but: Record) -> None:
        with suppress(Exception):  # they do no harm, and the row is done
            records.remove_records(self._folder, (old for old in superseded if old.name != but.name))

    def _tracks_location(self, item: ManifestRow, desk: Workspace) -> str:
        variant = f"-{storage.fingerprint(settings)}" if (settings := item.options.tracking) else ""
        return storage.join(self._folder, TRACKS, f"{desk.digest(item.video)}{variant}.{_TRACKER}.npz")
