"""The order of a catalog's work: each video is measured, then tracked once, then dubbed in every language."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from pipelines.catalog.manifest import Item
from pipelines.catalog.records import Record
from pipelines.catalog.worker import Assignment, Job, Measure, Track, Worker
from pipelines.errors import LipsyncError
from pipelines.workers import Backlog, Slot, run_on_workers


def dub_items(
    items: Sequence[Item], assignment: Assignment, places: Sequence[Slot]
) -> Iterator[tuple[Item, Record | LipsyncError]]:
    """Long videos start first, or one of them would be all that keeps the run from ending."""
    rows: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        rows[item.video].append(item)
    backlog, seconds = Backlog[Job](map(Measure, rows), math.inf), dict[str, float]()
    for job, result in run_on_workers(partial(Worker, assignment), backlog, places):
        if isinstance(job, Measure):
            seconds[job.video] = result if isinstance(result, float) else 0  # its rows will meet the error
            first, *others = rows[job.video]
            backlog.add(Track(job.video) if others else first, seconds[job.video])
        elif isinstance(job, Track):
            for item in rows[job.video]:
                if isinstance(result, LipsyncError):
                    yield item, result
                else:
                    backlog.add(item, seconds[job.video])
        else:
            assert isinstance(result, Record | LipsyncError)
            yield job, result
