"""The report: tables with intervals, their plots, failures, and clips side by side."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from pipelines import storage
from pipelines.dubbing.overwriting import SYNTHETIC
from pipelines.evaluation.pairs import Category
from pipelines.evaluation.results import Results, Row, Summary
from pipelines.evaluation.systems import REAL
from pipelines.media.preview import preview
from pipelines.utils import pages
from pipelines.utils.scratch import scratch_folder

PAGE, CLIPS = "report.html", "clips"

_CLIPS_BY_LOT, _HARDEST_CLIPS = 3, 2
_CLIP_HEIGHT, _CLIP_SECONDS = 360, 10
_MOST_FAILURES = 200


def page_files(
    results: Results, categories: Sequence[Category], folder: str, fingerprint: str
) -> dict[str, bytes]:
    """The page, and the clips that it plays."""
    files, sections = dict[str, bytes](), list[dict[str, Any]]()
    for category in categories:
        clips = []
        for why, rows in _shown_pairs(results, category.name):
            name = f"{CLIPS}/{storage.fingerprint([row.dub for row in rows])}.mp4"
            files[name] = _clip(folder, name, rows)
            clips.append({"file": name, "why": why, "rows": rows})
        table = [(figure, cells, _axis(cells)) for figure, cells in results.table(category.name)]
        failed = (row for row in results.rows if row.error and row.category == category.name)
        failures = Counter((row.system, row.error) for row in failed)
        sections.append(
            {"category": category, "table": table, "clips": clips, "failures": failures.most_common()}
        )
    values = {"results": results, "sections": sections, "fingerprint": fingerprint, "most": _MOST_FAILURES}
    return files | {PAGE: pages.render("evaluation/page.html", "benchmark", **values)}


def _shown_pairs(results: Results, category: str) -> list[tuple[str, list[Row]]]:
    """Some that nobody chose, and those that some model follows least."""
    columns = (results.of(category, system.label) for system in results.systems if system.label != REAL)
    pairs = [
        dubbed for rows in zip(*columns, strict=True) if len(dubbed := [row for row in rows if row.dub]) > 1
    ]
    pairs.sort(key=lambda rows: storage.fingerprint(rows[0].video, rows[0].audio))
    others = [rows for rows in pairs[_CLIPS_BY_LOT:] if all("follow" in row.figures for row in rows)]
    others.sort(key=lambda rows: min(row.figures["follow"] for row in rows if row.model))
    return [
        *(("drawn by lot", rows) for rows in pairs[:_CLIPS_BY_LOT]),
        *(("among the worst followed", rows) for rows in others[:_HARDEST_CLIPS]),
    ]


def _clip(folder: str, name: str, rows: Sequence[Row]) -> bytes:
    if storage.exists(earlier := storage.join(folder, name)):
        return storage.read_bytes(earlier)
    with ExitStack() as stack:
        dubs = [stack.enter_context(storage.local_copy(storage.join(folder, str(row.dub)))) for row in rows]
        target = stack.enter_context(scratch_folder()) / "clip.mp4"
        preview(dubs, target, SYNTHETIC, _CLIP_HEIGHT, _CLIP_SECONDS)
        return target.read_bytes()


def _axis(cells: Sequence[Summary | None]) -> tuple[float, float] | None:
    ends = [end for cell in cells if cell for end in (cell.value, cell.low, cell.high) if end is not None]
    return (min(ends), max(ends)) if ends and max(ends) > min(ends) else None
