"""The report page, which says which rows need a look."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

from pipelines.catalog import records
from pipelines.catalog.results import RowResult
from pipelines.utils import pages
from pipelines.utils.progress import format_time
from pipelines.utils.threads import map_in_threads

PAGE = "report.html"

# Browsers cannot cope with much more than this.
_MAX_ROWS_WITH_THUMBNAILS = 300
_MAX_ROWS_PER_SECTION = 2000


def page_bytes(
    results: Sequence[RowResult], folder: str, facts: dict[str, str], link_base: str | None = None
) -> bytes:
    """Return the page's HTML. `facts` are listed at its top; `link_base` is where the folder is served."""
    new_first = sorted(results, key=lambda result: result.status != "dubbed")
    failed = [result for result in results if result.error]
    flagged = [result for result in new_first if result.flags]
    dubbed = [result for result in results if result.status == "dubbed" and not result.flags]
    earlier = [result for result in results if result.status in ("kept", "stale") and not result.flags]
    illustrated = (flagged + dubbed + earlier)[:_MAX_ROWS_WITH_THUMBNAILS]

    def read_thumbnails(result: RowResult) -> str:
        with suppress(Exception):  # a missing image is better than no page
            return records.read_records(folder, result.record.name)[0].thumbnails if result.record else ""
        return ""

    def link(result: RowResult) -> str:
        return f"{(link_base or '.').rstrip('/')}/{quote(result.row.id, safe='')}.mp4"

    return pages.render(
        "catalog/page.html",
        "catalog",
        facts={**facts, "Finished": time.strftime("%Y-%m-%d %H:%M %Z")},
        counts=Counter(result.status for result in results),
        failed=failed,
        flagged=flagged,
        dubbed=dubbed,
        earlier=earlier,
        max_rows=_MAX_ROWS_PER_SECTION,
        thumbnails=dict(
            zip(
                (result.row.id for result in illustrated),
                map_in_threads(read_thumbnails, illustrated),
                strict=True,
            )
        ),
        link=link,
        format_time=format_time,
    )
