import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from jobs.cli import main
from tests.browser import browser_page
from tests.pipelines.evaluation.study.evaluations import MODEL, system_seen_in

GRADES = {"undubbed": (1, 5, 2), "morph": (3, 2, 4), MODEL: (5, 4, 3)}
MEASURES = ("sync", "quality", "overall")

expect.set_options(timeout=30_000)


def press(page, name):
    page.get_by_role("button", name=name).press("Enter")


def go(page, button, heading):
    press(page, button)
    expect(page.get_by_role("heading", level=1)).to_have_text(heading)


def cards(page):
    return page.locator("#clips > div").all()


def clips_shown(page):
    return tuple(card.locator("video").get_attribute("src") for card in cards(page))


def play_all(page):
    for card in cards(page):
        expect(page.get_by_role("radio", disabled=False)).to_have_count(0)
        press(card, "Play")
        expect(card.locator("h2 small")).to_have_text("played")


def rate_all(page, preferred):
    """Rate each clip according to the system that it shows, using only the keyboard."""
    for place, (card, clip) in enumerate(zip(cards(page), clips_shown(page), strict=True)):
        system = system_seen_in(Path("study", clip))
        for measure, grade in zip(MEASURES, GRADES[system], strict=True):
            card.locator(f"[name={measure}] input").nth(grade - 1).press("Space")
        if system == preferred:
            page.locator("#preference input").nth(place).press("Space")


def export(page, path):
    with page.expect_download() as download:
        press(page, "Export")
    download.value.save_as(path)


def check_playing(page):
    first, second, _ = page.locator("video").all()
    expect(first).to_have_js_property("readyState", 4)
    first.evaluate("video => new Promise(done => { video.onseeked = done; video.currentTime = 9 })")
    expect(cards(page)[0].locator("h2 small")).to_have_text("not yet played")
    first.evaluate("video => { video.loop = true; return video.play() }")
    second.evaluate("video => video.play()")
    expect(first).to_have_js_property("paused", True)
    first.evaluate("video => { video.loop = false }")


@pytest.mark.slow
def test_viewers_play_rate_and_export_and_each_system_gets_its_own_ratings(evaluation, capsys):
    assert main(["study", "evaluation", "--out", "study"]) == 0
    address = Path("study/index.html").resolve().as_uri()
    with browser_page() as page:
        page.set_viewport_size({"width": 360, "height": 640})
        page.goto(f"{address}#2")
        expect(page.get_by_role("button", name="Export")).to_be_disabled()
        go(page, "Start", "Set 1 of 3")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        first_set = clips_shown(page)
        play_all(page)
        rate_all(page, preferred="undubbed")
        export(page, "exports/earlier.json")

        go(page, "Next", "Set 2 of 3")
        check_playing(page)
        page.go_back()
        expect(page.get_by_role("heading", level=1)).to_have_text("Set 1 of 3")
        page.reload()
        expect(page.get_by_role("radio", checked=True, disabled=False)).to_have_count(10)
        assert clips_shown(page) == first_set

        other_tab = page.context.new_page()
        other_tab.goto(address)
        other_tab.locator("#preference input").nth(
            [system_seen_in(Path("study", clip)) for clip in first_set].index(MODEL)
        ).check()
        expect(page.locator("#preference label:has(:checked)")).to_have_text(
            other_tab.locator("#preference label:has(:checked)").inner_text()
        )
        other_tab.close()

        go(page, "Next", "Set 2 of 3")
        go(page, "Next", "Set 3 of 3")
        play_all(page)
        page.get_by_role("radio").first.check()
        go(page, "Next", "Thank you")
        expect(page.locator("#unfinished")).to_have_attribute("href", "#2")
        export(page, "exports/later.json")
        go(page, "Back", "Set 3 of 3")
        go(page, "Next", "Thank you")

        page.once("dialog", lambda dialog: dialog.accept())
        go(page, "Start again", "Viewer study")
        go(page, "Start", "Set 1 of 3")
        play_all(page)
        rate_all(page, preferred="morph")
        export(page, "exports/second viewer.json")

        orders = page.evaluate(
            """Array.from({length: 200}, () => {
                state = newViewer();
                return [shuffled(pairs).join(), shuffled(Object.values(pairs)[0]).join()];
            })"""
        )
        assert [len(set(each)) for each in zip(*orders, strict=True)] == [6, 6]

    capsys.readouterr()
    assert main(["tally", "evaluation", "exports", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["repeated"] == {"exports/earlier.json": "exports/later.json"}
    everything = report["studies"][0]["all"]
    assert (everything["viewers"], everything["ratings"]) == (2, 2)
    for system, means in everything["systems"].items():
        assert tuple(means[measure]["mean"] for measure in MEASURES) == GRADES[system]
        assert means["preference"] == {"mean": 0 if system == "undubbed" else 0.5, "interval": None}
