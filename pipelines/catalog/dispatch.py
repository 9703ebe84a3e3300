"""The order of a catalog's work: each video is assessed, then tracked once, then dubbed in every language."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from pipelines.catalog.manifest import ManifestRow
from pipelines.catalog.planning import CatalogPlan
from pipelines.catalog.records import Record
from pipelines.catalog.worker import Assess, Assessment, Assignment, Job, Track, Worker
from pipelines.errors import LipsyncError
from pipelines.runtime.batch import BatchRunner
from pipelines.runtime.pool import Backlog


def dub_items(
    items: Sequence[ManifestRow], plan: CatalogPlan, assignment: Assignment, runner: BatchRunner
) -> Iterator[tuple[ManifestRow, Record | LipsyncError]]:
    """Long videos start first, or one of them would be all that keeps the run from ending."""
    rows: dict[str, list[ManifestRow]] = defaultdict(list)
    for item in items:
        rows[item.video].append(item)
    first_jobs = (Assess(video, [row for row in rows[video] if row.id in plan.to_read]) for video in rows)
    backlog, seconds = Backlog[Job](first_jobs, math.inf), dict[str, float]()
    for job, result in runner.run(partial(Worker, assignment), backlog):
        if isinstance(job, Assess):
            seconds[job.video], settled = result if isinstance(result, Assessment) else (0, {})
            yield from ((row, settled[row.id]) for row in job.doubtful if row.id in settled)
            left = [row for row in rows[job.video] if row.id in plan.todo and row.id not in settled]
            for group in _sharing_tracks(left):
                backlog.add(Track(group) if len(group) > 1 else group[0], seconds[job.video])
        elif isinstance(job, Track):
            for item in job.rows:
                if isinstance(result, LipsyncError):
                    yield item, result
                else:
                    backlog.add(item, seconds[item.video])
        else:
            assert isinstance(result, Record | LipsyncError)
            yield job, result


def _sharing_tracks(rows: Sequence[ManifestRow]) -> list[list[ManifestRow]]:
    """A row with a box may need no tracks, and must not fail for want of a face."""
    groups: dict[tuple[str, str], list[ManifestRow]] = defaultdict(list)
    for row in rows:
        groups[row.options.tracking, row.id if row.options.box else ""].append(row)
    return list(groups.values())
