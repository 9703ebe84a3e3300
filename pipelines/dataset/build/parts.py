"""The workers' side of sharding: a few videos become a part, which no version lists yet.

A part's footer says what went into it, so the work and the record of it appear together.
"""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import TypeAdapter

from lipsync_models.crops import CropSpec
from pipelines import storage
from pipelines.dataset import fingerprints, schema, store, tables
from pipelines.dataset.build.transcripts import words_of
from pipelines.dataset.curation.config import CurationConfig, CurationResult, Drop
from pipelines.dataset.schema import Reject
from pipelines.dataset.source_index import ExtractedVideo, RowRange
from pipelines.dataset.sources import Source
from pipelines.dataset.store import Dataset
from pipelines.errors import LipsyncError, LostResource, UnusableFile, one_line
from pipelines.faces.detectors import Detector, load_detector
from pipelines.media.cues import SubtitleLine
from pipelines.runtime.isolation import IsolatedProcess, ProcessCrashed
from pipelines.storage.workspace import Workspace, temporary_workspace
from pipelines.utils.scratch import scratch_folder
from pipelines.utils.threads import map_in_threads

BROKE_THE_DECODER, UNREAD = "hung or crashed its decoder", "could not be read"
BLAMED_FOR_A_BUG = "cannot be processed"
"""Datasets of 0.7.0 give this reason for videos that met a bug or a shortage of memory."""
_UNLABELLED = dict.fromkeys(("id", "source", "speaker", "split"), "")  # packing fills these in


@dataclass(frozen=True, slots=True)
class VideoResult:
    location: str
    stamp: str
    transcript: str | None
    transcript_fault: str | None
    digest: str
    footage: ExtractedVideo | None = None
    """None if the dataset already has this content."""
    lines: tuple[SubtitleLine, ...] = ()


@dataclass(frozen=True)
class Part:
    name: str
    crop: CropSpec
    visits: list[VideoResult] = field(default_factory=list)
    unread: list[Reject] = field(default_factory=list)
    """No fault of their content, so the next run tries them again."""


_PART = TypeAdapter(Part)


def read_parts(dataset: Dataset) -> list[Part]:
    """What an interrupted run left. One that cannot be read is as good as not made."""

    def read(name: str) -> Part | None:
        try:
            return _PART.validate_json(tables.footer_of(dataset.path(store.PARTS, name), "part") or b"")
        except (UnusableFile, ValueError):
            return None

    return [
        part
        for part in map_in_threads(read, dataset.files_in(store.PARTS))
        if part and part.crop == dataset.crop
    ]


def pickled_examiner(crop: CropSpec, curation: CurationConfig, face_models: str | None) -> bytes:
    """With the models in it, so that no worker needs a network."""
    from pipelines.faces.model_files import load_face_models, load_lip_mesh
    from pipelines.sync.lip_predictor import load_lip_predictor

    detector = load_detector(curation.detector, face_models)
    models = (
        load_face_models(face_models),
        load_lip_mesh(face_models),
        load_lip_predictor(face_models),
        detector,
    )
    return pickle.dumps(partial(_Examiner, crop, curation, *models))


class PartMaker:
    def __init__(self, dataset: Dataset, known: frozenset[str], examiner: bytes, time_limit: float) -> None:
        """Content whose digest is `known` is not examined again."""
        self._dataset, self._known = dataset, known
        self._curation = fingerprints.curation_fingerprint(dataset.curation)
        self._examiner = IsolatedProcess(examiner, time_limit)

    def __call__(self, sources: Sequence[Source]) -> tuple[Part, dict[str, LipsyncError]]:
        """Return the stored part, and the failures that were no fault of their videos, by name."""
        stamps = [(source.location, source.stamp) for source in sources]
        name = fingerprints.part_name(self._dataset.crop, self._curation, stamps)
        part, failures = Part(name, self._dataset.crop), {}
        with scratch_folder() as scratch:
            writer = tables.ClipWriter(scratch / name)
            for source in sources:
                with temporary_workspace() as desk:
                    spool = desk.local_path_for("rows.arrow")
                    try:
                        visit = self._visit(source, desk, spool)
                    except Exception as error:
                        failures[source.name] = desk.failure(error)
                        part.unread.append(Reject(source.name, UNREAD, str(failures[source.name])))
                    else:
                        part.visits.append(_with_rows(visit, spool, writer, name))
            writer.finish(part=_PART.dump_json(part))
            storage.upload(scratch / name, self._dataset.path(store.PARTS, name))
        return part, failures

    def _visit(self, source: Source, desk: Workspace, spool: Path) -> VideoResult:
        """Rows wait in `spool` until the whole video has been got through."""
        digest = desk.digest(source.location)
        transcript, lines, fault = words_of(source)
        visit = VideoResult(source.location, source.stamp, transcript, fault, digest, lines=lines)
        if digest in self._known:
            return visit
        findings = self._examine(desk.fetch(source.location), spool)
        desk.require_unchanged()
        return replace(visit, footage=ExtractedVideo(digest, self._curation, **vars(findings)))

    def _examine(self, video: Path, spool: Path) -> CurationResult:
        """Only these two errors are the video's own fault, and so reject it for good."""
        try:
            return self._examiner.call("examine", video, spool)
        except UnusableFile as error:
            drop = Drop(error.reason, error.detail, 0)
        except ProcessCrashed as error:
            # If the disk is what hangs, this hangs too, and the worker is replaced.
            storage.digest(str(video))
            drop = Drop(BROKE_THE_DECODER, str(error), 0)
        spool.unlink(missing_ok=True)
        return CurationResult((drop,))


def _with_rows(visit: VideoResult, spool: Path, writer: tables.ClipWriter, part: str) -> VideoResult:
    """Move a video's rows from its spool into the part."""
    first, frames_before = writer.clips, writer.frames
    for rows in _spooled(spool) if spool.exists() else ():
        writer.add(rows)
    if not visit.footage or writer.clips == first:
        return visit
    stored = RowRange(part, first, writer.clips - first)
    return replace(
        visit, footage=replace(visit.footage, rows=(stored,), frames=writer.frames - frames_before)
    )


def _spooled(path: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(path)) as file:
        yield from (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(file))


class _Examiner:
    """Runs in a process of its own."""

    def __init__(
        self,
        crop: CropSpec,
        curation: CurationConfig,
        face_models: Any,
        lip_mesh: bytes,
        listener: Any,
        detector: Detector | None,
    ) -> None:
        from pipelines.dataset.build.extraction import Extractor
        from pipelines.faces.lip_mesh import LipMesh
        from pipelines.faces.networks import FaceNetworks

        networks = FaceNetworks(face_models)
        self._extract = Extractor(crop, curation, networks, LipMesh(lip_mesh), listener, detector)

    def examine(self, video: Path, spool: Path) -> CurationResult:
        import torch

        try:
            with pa.ipc.new_stream(str(spool), schema.CLIPS) as rows:
                return self._extract(
                    video, lambda row: rows.write(pa.Table.from_pylist([_UNLABELLED | row], schema.CLIPS))
                )
        except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
            raise LostResource(
                f"the GPU failed; if it is full, give fewer --workers ({one_line(error)})"
            ) from error
