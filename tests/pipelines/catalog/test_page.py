from html.parser import HTMLParser

from pipelines.catalog.manifest import ManifestRow
from pipelines.catalog.page import page_bytes
from pipelines.catalog.records import DubMetrics, Record, write_record
from pipelines.catalog.results import RowResult

HOSTILE = "javascript:\"'><script>#?{{7*7}}"


class Page(HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(content.decode())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, text):
        self.texts.append(text)


def test_failures_and_flags_come_first_and_the_manifests_text_stays_text(tmp_path):
    record = Record("", "", {}, "m", 0, "", 0, DubMetrics(10, 10, 0, 1, 0.7), [(1.5, 2, "no face")], "AAAA")

    def row(id, **how):
        return RowResult(
            ManifestRow(id, HOSTILE, "a.wav"), "dubbed", "", write_record(str(tmp_path), id, record), **how
        )

    bad = RowResult(ManifestRow("bad", "", "", text=HOSTILE), "failed", error=HOSTILE)
    rows = [row("fine"), row(HOSTILE, flags=["late"]), bad]
    page = Page(page_bytes(rows, str(tmp_path), {"Folder": HOSTILE}))
    assert "script" not in page.tags
    assert [text for text in page.texts if text in ("bad", "fine", "Late")] == ["bad", "Late", "fine"]
    assert page.texts.count(HOSTILE) == 6
    assert all(address.startswith(("#", "./", "data:image/jpeg;base64,AAAA")) for address in page.addresses)
    assert "./javascript%3A%22%27%3E%3Cscript%3E%23%3F%7B%7B7%2A7%7D%7D.mp4#t=1.5" in page.addresses
    served = Page(page_bytes(rows, str(tmp_path), {}, "https://example.com/dubs/"))
    assert "https://example.com/dubs/fine.mp4" in served.addresses
