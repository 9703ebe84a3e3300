"""A catalog's worker. It fetches and stores; whatever decodes a file is left to its isolated studio."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pipelines import storage
from pipelines.catalog import records
from pipelines.catalog.manifest import Item
from pipelines.catalog.records import Figures, Order, Record
from pipelines.errors import LipsyncError, one_line
from pipelines.isolation import Isolated
from pipelines.scratch import scratch_folder
from pipelines.stamps import Stamps
from pipelines.storage import patiently

TRACKS = ".tracks"


@dataclass(frozen=True)
class Measure:
    """Gives a video's length in seconds."""

    video: str


@dataclass(frozen=True)
class Track:
    """Saves a video's face tracks, so that all its rows can then start at once."""

    video: str


Job = Measure | Track | Item


@dataclass(frozen=True)
class Assignment:
    folder: str
    model: str
    redo_stale: bool
    run: str
    studio: bytes
    """What makes one, pickled: this process has no use for torch."""
    time_limit: float


@dataclass(frozen=True)
class Made:
    """What a studio says of a dub."""

    figures: Figures
    review: list[tuple[float, float, str]]
    strip: str
    tracked: bool
    """Whether the face tracks are new."""


class Worker:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self._folder = assignment, assignment.folder
        self._studio = Isolated(assignment.studio, assignment.time_limit)
        self._studio.start()

    def __call__(self, job: Job) -> float | Record | LipsyncError | None:
        """A failure is a result, not an exception."""
        try:
            if isinstance(job, Measure):
                return self._studio.call("measure", job.video)
            with _desk() as desk:
                return self._dub(job, desk) if isinstance(job, Item) else self._track(job.video, desk)
        except Exception as error:  # each storage client has errors of its own
            return LipsyncError(one_line(error))

    def _track(self, location: str, desk: "_Desk") -> Any:
        video = desk.fetch(location)
        saved = self._tracks_location(storage.digest(str(video)))
        if not patiently(storage.exists, saved):
            self._studio.call("track", video, tracks := desk.place_for(saved))
            patiently(storage.upload, tracks, saved)

    def _dub(self, item: Item, desk: "_Desk") -> Record:
        # The plan may be hours old. Stamps are taken first, so that a file that changes meanwhile is noticed.
        stamps = Stamps(item.inputs)
        if problem := stamps.problem(item.inputs):
            raise LipsyncError(problem)
        order = Order(item, stamps, self.assignment.model, self.assignment.redo_stale)
        present = patiently(records.records_of_output, self._folder, item.id)
        if record := order.met_by(present):
            return replace(record, strip="")
        inputs = [desk.fetch(location) for location in item.inputs]
        digests = [storage.digest(str(path)) for path in inputs]
        order = replace(order, contents=storage.fingerprint(digests))
        if record := order.met_by(present):
            record = patiently(
                records.write_record, self._folder, item.id, replace(record, stamps=order.fingerprint)
            )
            self._forget(present, but=record)
        else:
            record = self._make(order, inputs, self._tracks_location(digests[0]), desk)
        return replace(record, strip="")

    def _make(self, order: Order, inputs: list[Path], saved_tracks: str, desk: "_Desk") -> Record:
        id, output = order.item.id, records.output_location(self._folder, order.item.id)
        video, audio, speech, *_ = *inputs, None
        tracks, draft = desk.place_for(saved_tracks), desk.place_for(output)
        if patiently(storage.exists, saved_tracks):
            patiently(storage.download, saved_tracks, tracks)
        options = replace(order.item.options, speech=speech, tracks=tracks)
        made = self._studio.call("dub", video, audio, draft, options)
        if made.tracked:
            patiently(storage.upload, tracks, saved_tracks)
        replaced = patiently(records.records_of_output, self._folder, id, True)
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
        )
        record = patiently(records.write_record, self._folder, id, record)
        # The video comes last: until it is there the row counts as not done, and all this is written again.
        patiently(storage.upload, Path(f"{draft}.report.json"), f"{output}.report.json")
        patiently(storage.upload, draft, output)
        self._forget(replaced, but=record)
        return record

    def _forget(self, superseded: list[Record], but: Record) -> None:
        with suppress(Exception):  # they do no harm, and the row is done
            records.remove_records(self._folder, (old for old in superseded if old.name != but.name))

    def _tracks_location(self, digest: str) -> str:
        return storage.join(self._folder, TRACKS, f"{digest}.npz")


class _Desk:
    """The local files of one job, and the locations that they stand for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.locations: dict[Path, str] = {}

    def place_for(self, location: str) -> Path:
        path = self._folder / f"{len(self.locations)}{Path(location).suffix}"
        self.locations[path] = location
        return path

    def fetch(self, location: str) -> Path:
        if storage.is_local(location):
            return Path(location)
        patiently(storage.download, location, path := self.place_for(location))
        return path


@contextmanager
def _desk() -> Iterator[_Desk]:
    with scratch_folder() as folder:
        desk = _Desk(folder)
        try:
            yield desk
        except LipsyncError as error:
            message = str(error)
            for path, location in desk.locations.items():
                message = message.replace(str(path), location)
            raise LipsyncError(message) from error
