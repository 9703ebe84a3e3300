import json
from pathlib import Path

import numpy as np
import pytest

from jobs.cli import main
from pipelines import storage
from pipelines.evaluation.study.key import find_or_create_key, store_key
from pipelines.evaluation.study.selection import select_pairs
from pipelines.evaluation.study.tally import estimate_rating
from tests.pipelines.evaluation.study.evaluations import LEVELS, MODEL


def stored_key(fingerprint="a"):
    key = find_or_create_key("evaluation", select_pairs("evaluation", 3, 0), fingerprint)
    store_key("evaluation", key)
    return key


@pytest.fixture
def key(evaluation):
    return stored_key()


def export(key, viewer, sync=3, revision=1):
    """Only the model's sync varies. It is preferred except with synthetic speech."""
    answers = {
        name: {
            "clips": {
                clip: {"sync": sync if system == MODEL else 1, "quality": 2, "overall": 4}
                for clip, system in pair.clips.items()
            },
            "preferred": {system: clip for clip, system in pair.clips.items()}[
                "morph" if pair.category == "tts" else MODEL
            ],
        }
        for name, pair in key.pairs.items()
    }
    header = {"format": "lipsync-ratings", "version": 1, "study": key.study}
    return json.dumps({**header, "viewer": str(viewer), "revision": revision, "pairs": answers}, indent=1)


@pytest.fixture
def tally(capsys):
    def run_tally(*texts, status=0, encoding="utf-8"):
        storage.remove("exports")
        for number, text in enumerate(texts):
            storage.write_bytes(f"exports/{number}", text.encode(encoding))
        assert main(["tally", "evaluation", "exports", "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run_tally


def test_each_category_and_all_have_means_shares_and_counts(key, tally, capsys):
    (study,) = tally(*(export(key, n, sync) for n, sync in enumerate([3, 4, 4, 4, 5])))["studies"]
    groups = {"all": study["all"], **study["categories"]}
    counts = {name: (each["viewers"], each["pairs"], each["ratings"]) for name, each in groups.items()}
    assert counts == {"all": (5, 3, 15), "dubbed": (5, 2, 10), "tts": (5, 1, 5)}
    shares = [group["systems"][MODEL]["preference"]["mean"] for group in groups.values()]
    assert shares == pytest.approx([2 / 3, 1, 0])
    sync = study["all"]["systems"][MODEL]["sync"]
    assert 1 < sync["interval"][0] < sync["mean"] == 4 < sync["interval"][1] < 5
    assert groups["dubbed"]["systems"][MODEL]["sync"] == {"mean": 4, "interval": None}
    assert study["all"]["systems"]["morph"]["sync"] == {"mean": 1, "interval": None}
    assert main(["tally", "evaluation", "exports"]) == 0
    printed = capsys.readouterr().out
    assert "4.00 ({:.2f}-{:.2f})".format(*sync["interval"]) in printed and all(s in printed for s in LEVELS)


def test_a_viewer_counts_once_with_their_latest_answers(key, tally):
    earlier, later = export(key, 1, sync=2), export(key, 1, sync=5, revision=2)
    report = tally(earlier, later, later, earlier)
    assert report["counted"] == ["exports/1"] and len(report["repeated"]) == 3
    assert report["studies"] == tally(later)["studies"]


def test_an_export_and_its_edited_copy_are_both_refused(key, tally):
    report = tally(export(key, 1), export(key, 1, sync=5), export(key, 2), status=1)
    assert report["counted"] == ["exports/2"] and "disagree" in report["refused"]["exports/0"]


def test_two_studies_of_one_evaluation_are_tallied_apart(key, tally):
    studies = tally(export(key, 1, sync=2), export(stored_key("b"), 1, sync=5))["studies"]
    assert [study["all"]["systems"][MODEL]["sync"]["mean"] for study in studies] == [2, 5]


def test_bad_exports_are_named_with_the_cause_and_the_rest_count(key, tally):
    good, pair = export(key, 1), next(iter(key.pairs))
    causes = {
        good.replace(key.study, "b-0000"): "is of another study",
        good.replace(key.study, "../results"): "study is '../results'",
        good.replace('"version": 1', '"version": 2'): "upgrade lipsync",
        good.replace("lipsync-ratings", "lipsync-study"): "is not an export",
        good.replace(pair, "0"): "has no pair 0",
        good.replace(next(iter(key.pairs[pair].clips)), "0"): "are not the study's",
        good.replace('"preferred": "', '"preferred": "0'): "the preferred clip",
        good.replace('"quality": 2,', "", 1): "quality: Field required",
        good[:200]: "Invalid JSON",
        "[]": "is damaged",
        **{export(key, 1, sync): f"sync is '{sync}'" for sync in (0, 6, 2.5, True, None, "n/a")},
    }
    report = tally(good, *causes, status=1)
    assert report["counted"] == ["exports/0"]
    for number, cause in enumerate(causes.values(), start=1):
        assert cause in report["refused"][f"exports/{number}"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_saved_on_windows_gives_the_same(encoding, key, tally):
    assert tally(export(key, 1, 3.0).replace("\n", "\r\n"), encoding=encoding) == tally(export(key, 1))


def test_nothing_to_tally_is_unusable_input(key, capsys):
    Path("empty").mkdir()
    assert main(["tally", "evaluation", "empty", "gone.json"]) == main(["tally", "empty", "gone.json"]) == 2
    err = capsys.readouterr().err
    assert all(cause in err for cause in ("empty folder", "gone.json: no such file", "2 refused", "no study"))


def test_four_viewers_get_no_interval():
    viewers, pairs = np.divmod(np.arange(40), 10)
    assert estimate_rating(viewers + 1, viewers, pairs, (1, 5)).interval is None


@pytest.mark.parametrize(("viewer_std", "pair_std"), [(0.8, 0.1), (0.1, 0.8), (0.6, 0.6)])
def test_intervals_hold_the_truth_although_viewers_and_pairs_differ(viewer_std, pair_std):
    rng, held = np.random.default_rng(0), []
    for _ in range(400):
        viewers, pairs = np.divmod(np.flatnonzero(rng.random(14 * 15) < 0.7), 15)
        leaning = rng.normal(0, viewer_std, 14)[viewers] + rng.normal(0, pair_std, 15)[pairs]
        grades = np.rint(rng.normal(3 + leaning, 0.7)).clip(1, 5)
        low, high = estimate_rating(grades, viewers, pairs, (1, 5)).interval
        held.append(low <= 3 <= high)
    assert 0.92 < np.mean(held) < 0.98
