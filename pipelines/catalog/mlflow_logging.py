"""A catalog's run in MLflow. It is logged once all is stored, so no server can cost any work."""

import posixpath
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import median

from pipelines import storage
from pipelines.catalog.results import STATUSES, RowResult
from pipelines.errors import one_line
from pipelines.media.excerpt import opening_seconds
from pipelines.model_store import runs

EXPERIMENT = "lipsync-catalogs"

_SAMPLES_OF_A_KIND, _SAMPLE_SECONDS = 3, 10


def log_run(
    results: Sequence[RowResult], parameters: Mapping[str, object], files: Mapping[str, bytes], started: float
) -> str | None:
    """The run's id, if the store could be reached."""
    name, metrics = posixpath.basename(str(parameters["out"])), _metrics(results, time.time() - started)
    new = [row for row in results if row.status == "dubbed"]
    samples = {"flagged": [row for row in new if row.flags], "fine": [row for row in new if not row.flags]}
    try:
        with runs.tracked_run(EXPERIMENT, name, parameters, started) as run:
            run.log_metrics(metrics)
            for file, content in files.items():
                run.log_file(file, content)
            for kind, rows in samples.items():
                for number, row in enumerate(rows[:_SAMPLES_OF_A_KIND], start=1):
                    with suppress(Exception), storage.open_file(str(row.output), block_size=2**22) as video:
                        # MLflow refuses some names that are fine as ids.
                        plain = "".join(letter if letter.isalnum() else "-" for letter in row.item.id)
                        clip = opening_seconds(video, _SAMPLE_SECONDS)
                        run.log_file(f"samples/{kind}-{number}-{plain}.mp4", clip)
    except Exception as error:  # from MLflow, or from whichever client it stores with
        print(f"The results are stored, but this run is not in MLflow: {one_line(error)}", file=sys.stderr)
        return None
    return run.id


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
