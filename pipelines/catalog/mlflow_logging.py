"""A catalog's run in MLflow. It is logged once all is stored, so no server can cost any work."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from statistics import median

from pipelines import storage
from pipelines.catalog.results import STATUSES, RowResult
from pipelines.media.excerpt import opening_seconds
from pipelines.model_store import runs

EXPERIMENT = "lipsync-catalogs"

_SAMPLES_OF_A_KIND, _SAMPLE_SECONDS = 3, 10


def log_run(
    results: Sequence[RowResult], parameters: Mapping[str, object], files: Mapping[str, bytes], started: float
) -> str | None:
    """Log a catalog run with some sample clips. Return the run's id, or None if the store failed."""
    metrics = _metrics(results, time.time() - started)
    return runs.log_finished_run(
        EXPERIMENT, parameters, metrics, chain(files.items(), _samples(results)), started
    )


def _samples(results: Sequence[RowResult]) -> Iterator[tuple[str, bytes]]:
    """Yield the names and the opening seconds of a few new dubs, some flagged and some not."""
    new = [row for row in results if row.status == "dubbed"]
    kinds = {"flagged": [row for row in new if row.flags], "fine": [row for row in new if not row.flags]}
    for kind, rows in kinds.items():
        for number, row in enumerate(rows[:_SAMPLES_OF_A_KIND], start=1):
            # MLflow refuses some names that are fine as ids.
            plain = "".join(letter if letter.isalnum() else "-" for letter in row.item.id)
            with suppress(Exception), storage.open_file(str(row.output), block_size=2**22) as video:
                yield f"samples/{kind}-{number}-{plain}.mp4", opening_seconds(video, _SAMPLE_SECONDS)


def _metrics(results: Sequence[RowResult], seconds: float) -> dict[str, float]:
    counts = Counter(row.status for row in results)
    new = [row.record.figures for row in results if row.record and row.status == "dubbed"]
    frames = sum(figures.frames for figures in new)
    return {
        **{status: counts[status] for status in STATUSES},
        **({"median_sync": median(figures.sync or 0 for figures in new)} if new else {}),
        "flagged": sum(bool(row.flags) for row in results),
        "frames": frames,
        "seconds": seconds,
        "frames_per_second": frames / seconds,
        "videos_per_hour": 3600 * len(new) / seconds,
    }
