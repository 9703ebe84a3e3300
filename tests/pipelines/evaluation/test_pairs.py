import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines import storage
from pipelines.errors import LipsyncError
from pipelines.evaluation.config import EvaluationConfig
from pipelines.evaluation.lists import ListedFile
from pipelines.evaluation.pairs import pair_at_random, read_categories
from tests.support import cartoon_dataset


@pytest.fixture
def read(tmp_path):
    """Gives the category of a list, and its pairs as names; a file that is not there has a question mark."""

    def read(text, *files, name="list.txt", **options):
        for file in files:
            storage.write_bytes(str(tmp_path / "videos" / file), b"")
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        (category,) = read_categories(
            EvaluationConfig([str(tmp_path / name)], "", str(tmp_path / "videos"), **options)
        )
        return category, [
            tuple(file.name if file.location else f"{file.name}?" for file in pair) for pair in category.pairs
        ]

    return read


@pytest.mark.parametrize(
    ("folder", "a", "b"),
    [
        ("main/", "61/00001", "62/00009"),
        ("test/", "x-_Y/00001", "Zq/00002"),
        ("", "A/test/A_01", "B/test/B_02"),
    ],
)
def test_lists_of_lrs2_lrs3_and_lrw_give_the_audio_first(read, folder, a, b):
    files = [f"{folder}{name}.{suffix}" for name in (a, b) for suffix in ("mp4", "txt")]
    assert read(f"{a} {b}\n", *files)[1] == [(f"{folder}{b}.mp4", f"{folder}{a}.mp4")]
    assert read(f"{a} {b}\n", first_column="video")[1] == [(f"{folder}{a}.mp4", f"{folder}{b}.mp4")]


def test_resynced_gives_the_video_first_and_has_three_categories(read, tmp_path):
    files = ("tts/a.mp4", "tts/a.wav", "random/b.mp4", "random/c.mp4", "dubbed/d.mp4")
    assert read("a.mp4 a.wav", *files, name="tts_pairs.txt")[1] == [("tts/a.mp4", "tts/a.wav")]
    assert read("b.mp4 c.mp4", name="random_pairs.txt")[1] == [("random/b.mp4", "random/c.mp4")]
    given = [str(tmp_path / name) for name in ("videos/dubbed", "random_pairs.txt", "tts_pairs.txt")]
    categories = read_categories(EvaluationConfig(given, "", str(tmp_path / "videos")))
    assert [category.name for category in categories] == ["dubbed", "random", "tts"]
    assert categories[0].pairs == [(ListedFile("d.mp4", f"{given[0]}/d.mp4"),) * 2]


@pytest.mark.parametrize(
    "text",
    [
        "s/my talk.mp4 s/Müller, 2.wav",
        "\ufeff# a note\r\n\r\n  s\\my talk.mp4\t./s/Müller, 2.wav \r\n".encode(),
        'Audio;Video\n"s/Müller, 2.wav";"s/my talk.mp4";;\n'.encode("utf-16"),
        "s/my talk, s/Müller, 2.wav\ns/my talk.mp4  s/Müller, 2.wav\n",
        'sep=,\n,id,video_path,audio_path\n0,x,s/my talk.mp4,"s/Müller, 2.wav"\n',
        "# video audio\ns/my talk s/Mu\u0308ller, 2\n",
        "s/Müller, 2.wav s/my talk.mp4",
        "# audio, video\n# from unknown://a.list\n#unknown://b\ns/Müller, 2 s/my talk",
    ],
)
def test_a_list_means_the_same_however_it_is_saved(read, text):
    files = ("s/my talk.mp4", "s/Müller, 2.wav")
    assert read(text, *files)[1] == [files]


def test_names_are_not_taken_for_extensions_notes_or_comments(read):
    files = ("3.mp4", "4.mp4", "INTRO.mp4", "#1.mp4")
    assert read("3 4", *files)[1] == [("4.mp4", "3.mp4")]
    assert read("3 INTRO")[1] == [("INTRO.mp4", "3.mp4")]
    category, pairs = read("#1.mp4 ../videos/3.mp4")
    assert pairs == read(category.to_tsv())[1] == [("#1.mp4", "../videos/3.mp4")]
    assert len(read("video\n3\n4\n")[1]) == 2


def test_a_folder_does_not_take_in_the_evaluations_own_dubs(tmp_path):
    for name in ("a.mp4", os.fsdecode(b"\xe9.mp4"), "out/dubs/b.mp4"):
        storage.write_bytes(str(tmp_path / name), b"")
    (category,) = read_categories(EvaluationConfig([str(tmp_path)], str(tmp_path / "out")))
    assert category.to_tsv().encode() == b"video\taudio\na.mp4\ta.mp4\n\\xe9.mp4\t\\xe9.mp4\n"


def test_missing_files_stay_in_the_benchmark_and_in_its_written_list(read):
    category, pairs = read("a NF\nb\ngone for good\nc MV\nlost\n", "a.mp4", "b.mkv", "c.mp4")
    assert sorted(video for video, _ in pairs) == ["a.mp4", "b.mkv", "c.mp4", "gone for good?", "lost?"]
    assert read(category.to_tsv())[1] == pairs
    assert read("a.mp4 b.mkv\nb.mkv x.wav\n")[1][1] == ("b.mkv", "x.wav?")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n# nothing\n", "lists nothing"),
        ("x.mp4 y.mp4", r"holds neither [xy].mp4 nor the rest"),
        ("a.mp4 b.mp4\na.mp4\n", "line 2: names one file"),
        ("a", "at least two videos"),
        ("a b", "b may be b.mkv or b.mp4"),
    ],
)
def test_a_list_that_cannot_be_a_benchmark_is_refused(read, text, cause):
    with pytest.raises(LipsyncError, match=cause):
        read(text, "a.mp4", "b.mp4", "b.mkv")


@given(st.integers(2, 40), st.integers(0, 9), st.randoms())
def test_a_split_uses_each_audio_track_once_never_its_own_and_hardly_changes_as_it_grows(count, seed, random):
    files = [ListedFile(f"{number}.mp4", f"/{number}.mp4") for number in range(count)]
    pairs = pair_at_random("test", files, seed).pairs
    assert sorted(video for video, _ in pairs) == sorted(audio for _, audio in pairs) == sorted(files)
    assert all(video != audio for video, audio in pairs)
    assert pair_at_random("test", random.sample(files, count), seed).pairs == pairs
    assert len({*pairs} - {*pair_at_random("test", [*files, ListedFile("new", "/new")], seed).pairs}) == 1
    assert count < 9 or pair_at_random("test", files, seed + 1).pairs != pairs


def test_a_dataset_gives_its_test_split(tmp_path):
    dataset = cartoon_dataset(tmp_path, frames=15, shards=[("train", 1), ("test", 2)])
    with pytest.raises(LipsyncError, match="0 of its 2 are there; check --videos"):
        read_categories(EvaluationConfig([dataset.location], ""))
    for name in ("0-0", "1-0", "1-1"):
        storage.write_bytes(str(tmp_path / "moved" / name), b"")
    (category,) = read_categories(EvaluationConfig([dataset.location], "", str(tmp_path / "moved")))
    assert [(video.name, audio.name) for video, audio in category.pairs] == [("1-0", "1-1"), ("1-1", "1-0")]
