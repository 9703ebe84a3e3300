"""The evaluation, the study and the ratings of 0.7.0 still belong together."""

import json
from pathlib import Path


def test_tally_gives_the_figures_that_0_7_0_gave(stored, lipsync, expected):
    tally = json.loads(lipsync("tally", "evaluation", "ratings.json", "--json").out)
    assert tally["studies"] == expected["tally"]["studies"]
    assert not tally["refused"]


def test_a_rerun_of_study_keeps_its_key_and_clips(stored, lipsync, snapshot):
    keys = snapshot("evaluation/studies")
    clips = snapshot("study/clips")

    lipsync("study", "evaluation", "--out", "study")

    assert snapshot("evaluation/studies") == keys
    assert snapshot("study/clips") == clips


def test_a_study_in_a_new_folder_uses_the_stored_key(stored, lipsync):
    lipsync("study", "evaluation", "--out", "new-study")

    assert json.loads(Path("ratings.json").read_text())["study"] in Path("new-study/index.html").read_text()
    names = {clip.name for clip in Path("new-study/clips").iterdir()}
    assert names == {clip.name for clip in Path("study/clips").iterdir()}
