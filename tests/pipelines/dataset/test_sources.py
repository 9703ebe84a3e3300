from collections import Counter

import pytest

from pipelines.dataset.build.transcripts import read_transcript
from pipelines.dataset.sources import find_sources, hashed_split, speaker_of
from pipelines.errors import LipsyncError


@pytest.fixture
def find(tmp_path):
    def find(videos, **lists):
        for name in videos:
            (tmp_path / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "videos" / name).touch()
        for name, text in lists.items():
            (tmp_path / f"{name}.txt").write_bytes(text.encode())
        return find_sources(str(tmp_path / "videos"), str(tmp_path) if lists else None)

    return find


def test_lrs2_lists_name_clips_under_main_and_pretrain(find, tmp_path):
    videos = ["main/7/1.mp4", "main/7/1.txt", "main/8/1.mp4", "main/8/unlisted.mp4", "pretrain/8/1.mp4"]
    sources, missing = find(videos, train="7/1\n9/9\n", test="8/1 NF\n", pretrain="8/1\n")
    assert [(s.name, s.split, speaker_of(s.name), s.transcript_location) for s in sources] == [
        ("main/7/1.mp4", "train", "7", str(tmp_path / "videos/main/7/1.txt")),
        ("main/8/1.mp4", "test", "8", None),
        ("pretrain/8/1.mp4", "train", "8", None),
    ]
    assert [(reject.source, reject.reason) for reject in missing] == [("9/9", "listed but not found")]


def test_lists_as_people_save_them(find):
    videos = ["my talk.MOV", "a/b.v2.mp4", "c.mp4"]
    sources, missing = find(videos, train="\ufeffmy talk\r\n\r\na\\b.v2 \r\n", val="./c.mp4")
    assert {s.name: s.split for s in sources} == {
        "my talk.MOV": "train",
        "a/b.v2.mp4": "train",
        "c.mp4": "val",
    }
    assert not missing


def test_a_missing_video_does_not_stand_for_another(find):
    _, missing = find(["lecture.mp4"], train="lecture", val="lecture 2")
    assert [reject.source for reject in missing] == ["lecture 2"]


def test_a_clip_in_two_splits_is_refused(find):
    with pytest.raises(LipsyncError, match="a is listed for both train and val"):
        find(["a.mp4"], train="a", val="a")


def test_lists_that_match_nothing_are_refused_with_an_example(find):
    with pytest.raises(LipsyncError, match=r"they name s1/a, and it holds a.mp4"):
        find(["a.mp4"], train="s1/a")


def test_hidden_files_are_not_videos_and_a_flat_file_is_its_own_speaker(find):
    sources, _ = find(["ann.mp4", "._ann.mp4", ".trash/old.mp4", "notes.pdf"])
    assert [(s.name, speaker_of(s.name)) for s in sources] == [("ann.mp4", "ann")]


def test_the_hashed_split_is_stable_and_in_proportion():
    counts = Counter(hashed_split(f"{number}.mp4") for number in range(4000))
    assert counts == {"train": 3590, "val": 195, "test": 215}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lrs2.txt", "Text:  bin blue\nConf:  4\n\nWORD START END\n"),
        ("grid.align", "0 10 sil\r\n10 20 bin\r\n20 21 sp\r\n21 30 blue\r\n"),
        ("plain.txt", "\ufeffbin\r\nblue\r\n"),
    ],
)
def test_transcripts(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_transcript(str(tmp_path / name)) == "bin blue"
