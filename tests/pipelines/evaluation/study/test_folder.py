import shutil
from collections import Counter
from pathlib import Path

import av
import pytest

from jobs.cli import main
from pipelines import storage
from pipelines.evaluation.study.selection import select_pairs
from tests.pipelines.evaluation.study.evaluations import (
    LEVELS,
    MODEL,
    keys_of,
    row,
    system_seen_in,
    write_results,
)


def study(*options, out="study"):
    return main(["study", "evaluation", "--out", out, *options])


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.*")}


def test_pairs_are_those_that_every_system_managed_spread_over_the_categories(tmp_path):
    sizes = {"dubbed": 20, "random": 9, "tts": 3}
    rows = [
        row(category, str(number), system, "no face" if (number, system) == (0, "morph") else None)
        for category, size in sizes.items()
        for number in range(size)
        for system in ("real", *LEVELS)
    ]
    folder = str(write_results(tmp_path / "a", rows))
    chosen = select_pairs(folder, 10, 0)
    assert Counter(pair.category for pair in chosen.pairs) == {"dubbed": 4, "random": 4, "tts": 2}
    assert (chosen.systems, chosen.evaluated, chosen.left_out) == (sorted(LEVELS), 32, 3)
    assert (
        chosen
        == select_pairs(str(write_results(tmp_path / "b", rows[::-1])), 10, 0)
        != select_pairs(folder, 10, 1)
    )
    assert len(select_pairs(folder, 99, 0).pairs) == 29
    assert len(select_pairs(folder, 99, 0, ["undubbed", MODEL]).pairs) == 32


def test_only_the_key_tells_the_systems_apart(evaluation):
    assert study() == 0
    (key,) = keys_of(evaluation)
    files = contents("study")
    for word in ("undubbed", "morph", "größer", "lecture", "evaluation"):
        assert not any(word in str(name) or word.encode() in content for name, content in files.items())
    forms = set()
    for pair in key["pairs"].values():
        clips = [Path(f"study/clips/{name}.mp4") for name in sorted(pair["clips"])]
        assert {clip.stem: system_seen_in(clip) for clip in clips} == pair["clips"]
        assert clips == sorted(clips, key=lambda clip: clip.stat().st_mtime_ns)
        for clip in clips:
            with av.open(str(clip)) as made:
                forms.add((made.metadata["comment"], made.duration, *(each.frames for each in made.streams)))
    assert len(files) == 10 and len(forms) == 1 and forms.pop()[0].startswith("Synthetic")


def test_the_seed_does_not_decide_the_names(evaluation):
    study("--pairs", "1")
    shutil.rmtree(evaluation / "studies")
    study("--pairs", "1", out="again")
    assert contents("study").keys() & contents("again").keys() == {Path("index.html")}


def test_running_again_mends_the_folder_and_keeps_the_key(evaluation):
    study("--pairs", "1")
    before = contents("study"), keys_of(evaluation)
    next(Path("study/clips").iterdir()).unlink()
    Path("study/index.html").unlink()
    assert study("--pairs", "1") == study("--pairs", "1") == study("--pairs", "1", out="copy") == 0
    assert (contents("study"), keys_of(evaluation)) == (contents("copy"), keys_of(evaluation)) == before


def test_new_dubs_are_another_study_which_leaves_the_first_alone(evaluation, dubs, capsys):
    study("--pairs", "1")
    before, (key,) = contents("study"), keys_of(evaluation)
    for dub in evaluation.glob("*-120.mp4"):
        shutil.copy(dubs / "200.mp4", dub)
    assert study("--pairs", "1") == 2
    assert "holds a study of other pairs, systems or dubs" in capsys.readouterr().err
    assert (contents("study"), keys_of(evaluation)) == (before, [key])
    assert study("--pairs", "1", out="second") == 0
    assert len(keys_of(evaluation)) == 2 and key in keys_of(evaluation)


def test_a_damaged_or_missing_dub_costs_only_its_pair(evaluation, capsys):
    (evaluation / "tts-lecture-120.mp4").write_bytes(b"junk")
    (evaluation / "dubbed-lecture-40.mp4").unlink()
    assert study() == 1
    out, err = capsys.readouterr()
    assert "120.mp4: not readable" in err and "40.mp4: no such file" in err and "Pairs: 1 of 3" in out
    assert Path("study/index.html").read_text().count("clips/") == len(contents("study/clips")) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mine --out study", "has no results.parquet"),
        ("broken --out study", "is damaged, or was not written by"),
        ("evaluation --out study --systems real morph", "no dubs by 'real'"),
        ("evaluation --out study --systems morph morph", "two systems or more"),
        ("evaluation --out .", "would show viewers the key"),
        ("evaluation --out evaluation/studies", "would show viewers the key"),
        ("evaluation --out mine", "holds index.html, which is not of this study"),
        ("evaluation --out mine/index.html", "is a file"),
    ],
)
def test_unusable_input_writes_nothing(arguments, message, evaluation, capsys):
    for name in ("mine/index.html", "broken/results.parquet"):
        storage.write_bytes(name, b"something else")
    before = storage.list_files(".")
    assert main(["study", *arguments.split()]) == 2
    assert message in capsys.readouterr().err and storage.list_files(".") == before


def test_neither_folder_need_be_local(evaluation):
    for path in evaluation.iterdir():
        storage.upload(path, f"memory://study/evaluation/{path.name}")
    assert main(["study", "memory://study/evaluation", "--out", "memory://study/out", "--pairs", "1"]) == 0
    assert len(storage.list_files("memory://study/out")) == 4
    storage.remove("memory://study")
