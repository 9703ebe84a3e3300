"""From a folder of videos to the next version of a dataset, on Ray."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lipsync_models.crops import GEOMETRIES, CropSpec
from pipelines import storage
from pipelines.dataset import fingerprints, migration, store
from pipelines.dataset.build import packing, parts
from pipelines.dataset.build.parts import Part, VideoResult
from pipelines.dataset.build.publishing import publish
from pipelines.dataset.build.revision import revised, without_shards
from pipelines.dataset.curation.config import TIME_LIMIT
from pipelines.dataset.schema import SPLITS, Reject
from pipelines.dataset.source_index import (
    TRANSCRIPT_FAULT,
    ExtractedVideo,
    is_source_index,
    rejects_beside,
)
from pipelines.dataset.sources import Source, find_sources, hashed_split
from pipelines.dataset.store import Dataset
from pipelines.errors import LipsyncError, log_traceback
from pipelines.faces.detectors import DEFAULT_DETECTOR
from pipelines.runtime import cluster
from pipelines.runtime.batch import BatchConfig, batch_runner
from pipelines.runtime.pool import Backlog, WorkerLost
from pipelines.storage import guard
from pipelines.utils.progress import progress_bar
from pipelines.utils.redaction import redact

# The most that a kill can undo on each worker, unless one video is larger.
_VIDEOS_PER_PART, _BYTES_PER_PART = 32, 16 * 2**20
_PARTS_PER_WORKER = 24  # at least, so that workers finish close together
_WORKERS_PER_GPU = 8  # only the detector uses it, and most of the time only once for each second of video


@dataclass(frozen=True)
class ShardingConfig:
    videos: str
    dataset: str
    splits: str | None = None
    crop_size: int | None = None
    workers: int | None = None
    face_models: str | None = None
    prune: bool = False
    retry: bool = False
    time_limit: float = TIME_LIMIT
    curation: dict[str, Any] = field(default_factory=dict)
    """Changes to the dataset's settings. With any, videos that were done under others are done again."""
    geometry: str | None = None


@dataclass(frozen=True)
class ShardingSummary:
    dataset: Dataset
    new_videos: int
    new_frames: int
    gone: int
    """Videos of this folder that are no longer there, or no longer listed."""
    unread: list[Reject]

    @property
    def transcript_faults(self) -> list[Reject]:
        return [reject for reject in self.dataset.rejects() if reject.reason.startswith(TRANSCRIPT_FAULT)]


def shard(request: ShardingConfig) -> ShardingSummary:
    return ShardingRun(request).run()


class ShardingRun:
    """Making one plans the work, and changes nothing."""

    def __init__(self, request: ShardingConfig) -> None:
        self._request, self._folder = request, storage.resolved(request.videos)
        self._dataset = dataset = _destination(request)
        self._curation = fingerprints.curation_fingerprint(dataset.curation)
        self._shards, self._stored = migration.contents_of(dataset)
        self._sources, self._unlisted = self._find_sources()
        self._held = without_shards(migration.located(self._stored, self._sources), dataset.lost_shards())
        entries = self._held.values()
        self._known = frozenset(entry.footage.digest for entry in entries if self._will_do(entry.footage))
        found = parts.read_parts(dataset)  # those of another folder wait for its next run
        self._parts = [part for part in found if all(self._is_in_folder(v.location) for v in part.visits)]
        self._visits: dict[str, VideoResult] = {}
        stale = {source.location: source for source in self._sources if not self._is_held(source)}
        for visit in (visit for part in self._parts for visit in part.visits):
            if (source := stale.get(visit.location)) and self._is_done(source, visit):
                self._visits[visit.location] = visit
        self.todo = [source for location, source in stale.items() if location not in self._visits]

    def run(self) -> ShardingSummary:
        dataset, unread, frames = self._dataset, [], 0
        with ExitStack() as stack:
            for part in self._new_parts(stack) if self.todo else ():
                self._parts.append(part)
                self._visits |= {visit.location: visit for visit in part.visits}
                unread += part.unread
                frames += sum(visit.footage.frames for visit in part.visits if visit.footage)
            absent = self._absent()
            pruned = absent if self._request.prune else set()
            ledger = revised(self._held, self._sources, self._visits, pruned)
            rejects = self._unlisted + unread
            is_new = not dataset.fingerprint or dataset.version < store.VERSION or self._visits or unread
            if is_new or ledger != self._stored or rejects != rejects_beside(dataset, ledger):
                outdated = packing.outdated_shards(self._stored, ledger)
                dataset = publish(dataset, self._shards, outdated, ledger, rejects, self._request.workers)
            else:
                dataset.tidy()  # the last run may have been killed just before this
        dataset.remove(store.PARTS, [part.name for part in self._parts if part.name])
        gone = len(pruned) if self._request.prune else len(absent & ledger.keys())
        return ShardingSummary(dataset, len(self.todo) - len(unread), frames, gone, unread)

    def _find_sources(self) -> tuple[list[Source], list[Reject]]:
        """A folder may be empty or gone only if it is being pruned."""
        may_be_empty = self._request.prune and any(map(self._is_in_folder, self._stored))
        return find_sources(self._folder, self._request.splits, may_be_empty)

    def _will_do(self, footage: ExtractedVideo) -> bool:
        if self._request.retry and not footage.rows:
            return False
        if any(drop.reason == parts.BLAMED_FOR_A_BUG for drop in footage.drops):
            return False
        return footage.curation == self._curation or not self._request.curation

    def _is_held(self, source: Source) -> bool:
        entry = self._held.get(source.location)
        return bool(entry and entry.stamp == source.stamp and self._will_do(entry.footage))

    def _is_done(self, source: Source, visit: VideoResult) -> bool:
        found = visit.footage.curation == self._curation if visit.footage else visit.digest in self._known
        return found and visit.stamp == source.stamp

    def _is_in_folder(self, location: str) -> bool:
        return location.startswith(storage.join(self._folder, ""))

    def _absent(self) -> set[str]:
        of_version_1 = migration.is_their_folder(self._held, self._sources)
        here = (
            location
            for location, entry in self._held.items()
            if self._is_in_folder(location) or (of_version_1 and not migration.is_located(entry))
        )
        return set(here) - {source.location for source in self._sources}

    def _new_parts(self, stack: ExitStack) -> Iterator[Part]:
        """Ray is left running in `stack`, for packing."""
        request, dataset = self._request, self._dataset
        examiner = parts.pickled_examiner(dataset.crop, dataset.curation, request.face_models)
        stack.enter_context(cluster.connect())
        config = BatchConfig(
            job_count=len(self.todo),
            durable_folders=[dataset.location],
            draft_folders=[dataset.path(store.PARTS)],
            sample_input=self.todo[0].location,
            workers=request.workers,
            workers_per_gpu=0 if dataset.curation.detector == DEFAULT_DETECTOR else _WORKERS_PER_GPU,
            time_limit=request.time_limit,
        )
        make_worker = partial(parts.PartMaker, dataset, self._known, examiner, request.time_limit)
        total_bytes = sum(source.size for source in self.todo)
        with batch_runner(config) as runner, progress_bar("Sharding", total_bytes, "%") as bar:
            backlog = Backlog[list[Source]]()
            for unit in _units(self.todo, len(runner.workers)):
                backlog.add(unit, weight=sum(source.size for source in unit))
            for unit, outcome in runner.run(make_worker, backlog):
                if isinstance(outcome, WorkerLost):
                    yield Part(
                        "", dataset.crop, [], [Reject(each.name, parts.UNREAD, str(outcome)) for each in unit]
                    )
                else:
                    part, failures = outcome
                    for name, failure in failures.items():
                        log_traceback(failure, name)
                    yield part
                bar.update(sum(source.size for source in unit))


def _destination(request: ShardingConfig) -> Dataset:
    """As it is now, with the settings for this run."""
    location = storage.absolute(request.dataset)
    cluster.refuse_disposable(location)
    if redact(request.videos) != request.videos and not storage.is_local(request.videos):
        raise LipsyncError(
            f"{request.videos}: a dataset records where its videos lie, so their URL may hold no password "
            "or signature; give the credentials in the environment"
        )
    if request.crop_size is not None and (not 32 <= request.crop_size <= 1024 or request.crop_size % 2):
        raise LipsyncError(f"the crop size must be an even number from 32 to 1024, not {request.crop_size}")
    exists = storage.exists(storage.join(location, store.INDEX))
    dataset = Dataset.open(location) if exists else Dataset(location, CropSpec())
    geometry = GEOMETRIES[request.geometry] if request.geometry else dataset.crop.geometry
    crop = CropSpec(request.crop_size or dataset.crop.size, geometry)
    if exists and dataset.crop != crop:
        raise LipsyncError(f"{location} holds {dataset.crop}, not {crop}; shard into a new folder")
    guard.check_output_folder(location, {store.SOURCES: is_source_index}, "DATASET")
    return replace(dataset, crop=crop, curation=replace(dataset.curation, **request.curation))


def _units(sources: Sequence[Source], workers: int) -> Iterator[list[Source]]:
    """In the order of packing, which then reads each part once."""
    most = min(_VIDEOS_PER_PART, -(-len(sources) // (workers * _PARTS_PER_WORKER)))
    ordered = sorted(sources, key=lambda source: packing.shuffled(source.name))
    for split in SPLITS:
        unit, size = list[Source](), 0
        for source in ordered:
            if (source.split or hashed_split(source.name)) == split:
                unit.append(source)
                size += source.size
                if len(unit) == most or size > _BYTES_PER_PART:
                    yield unit
                    unit, size = [], 0
        yield from [unit] * bool(unit)
