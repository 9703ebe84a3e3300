"""The one page that says what needs a look."""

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

# A browser gives up on much more.
_MOST_STRIPS, _MOST_IN_A_SECTION = 300, 2000


def page_bytes(
    results: Sequence[RowResult], folder: str, facts: dict[str, str], link_base: str | None = None
) -> bytes:
    new_first = sorted(results, key=lambda row: row.status != "dubbed")
    failed = [row for row in results if row.error]
    flagged = [row for row in new_first if row.flags]
    dubbed = [row for row in results if row.status == "dubbed" and not row.flags]
    earlier = [row for row in results if row.status in ("kept", "stale") and not row.flags]
    pictured = (flagged + dubbed + earlier)[:_MOST_STRIPS]

    def strip(row: RowResult) -> str:
        with suppress(Exception):  # a picture less is better than no page
            return records.read_records(folder, row.record.name)[0].strip if row.record else ""
        return ""

    def link(row: RowResult) -> str:
        return f"{(link_base or '.').rstrip('/')}/{quote(row.item.id, safe='')}.mp4"

    return pages.render(
        "catalog/page.html",
        "catalog",
        facts={**facts, "Finished": time.strftime("%Y-%m-%d %H:%M %Z")},
        counts=Counter(row.status for row in results),
        failed=failed,
        flagged=flagged,
        dubbed=dubbed,
        earlier=earlier,
        most=_MOST_IN_A_SECTION,
        strips=dict(zip((row.item.id for row in pictured), map_in_threads(strip, pictured), strict=True)),
        link=link,
        clock=format_time,
    )
