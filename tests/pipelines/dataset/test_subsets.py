"""A video here is a list of its clips. Its audio is loud but in `PAUSES`, and numbers its frames."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.dataset.build import packing
from pipelines.dataset.build.parts import ShardingWorker
from pipelines.dataset.build.sharding import ShardingConfig, ShardingRun
from pipelines.dataset.clips import held_out_clips, read_clips
from pipelines.dataset.curation.config import CurationResult
from pipelines.dataset.lines import select_lines
from pipelines.dataset.overview import dataset_advice
from pipelines.dataset.store import Dataset
from pipelines.dataset.stream import StreamPosition, WorkerStream
from pipelines.dataset.subsets import select_speaker
from pipelines.errors import LipsyncError
from tests.support import spool_rows

PAUSES = (*range(2003, 2007), *range(2093, 2097))


class ScriptedWorker(ShardingWorker):
    def _extract(self, video, rows_file):
        script, rows = json.loads(video.read_text()), []
        for first, stop in script["clips"]:
            frames = np.arange(first, stop) + script["late"]
            audio = np.repeat(np.where(np.isin(frames, PAUSES), 0, 9000)[:, None], 640, axis=1)
            audio[:, 0] = frames
            row = {"first_frame": first, "frames": stop - first, "source_frames": script["frames"]}
            rows.append(row | {"audio": audio.ravel().astype(np.int16)})
        spool_rows(rows_file, rows)
        return CurationResult(corrected_ms=40 * script["late"])


def write_video(folder, name, clips=((0, 75),), words=None, late=0, frames=None):
    """`words` is a text, or cues timed in frames."""
    (path := folder / "talks" / f"{name}.mp4").parent.mkdir(parents=True, exist_ok=True)
    frames = frames or max(stop for _, stop in clips)
    path.write_text(json.dumps({"name": name, "clips": clips, "late": late, "frames": frames}))
    if isinstance(words, str):
        path.with_suffix(".txt").write_text(words)
    elif words:
        cues = (f"{timestamp(start)} --> {timestamp(stop)}\n{text}\n\n" for start, stop, text in words)
        path.with_suffix(".vtt").write_text("WEBVTT\n\n" + "".join(cues))


def timestamp(frame):
    return f"{frame // 1500:02}:{frame % 1500 / 25:06.3f}"


def shard_folder(folder, **lists):
    for split, names in lists.items():
        (folder / f"{split}.txt").write_text("\n".join(names))
    config = ShardingConfig(str(folder / "talks"), str(folder / "data"), str(folder) if lists else None)
    plan = ShardingRun(config)
    ScriptedWorker(plan._dataset, plan._known_digests, b"", 1)(plan.todo)
    return ShardingRun(config).run().dataset


def clips_in(subset, columns=("audio", "transcript")):
    return [
        clip
        for shard in subset.shards
        if shard.clips
        for clip in read_clips(subset, shard, range(shard.clips), columns)
    ]


def frames_by_text(subset):
    """Each line's text, and the frames of the source's audio that it has."""
    lines = {}
    for clip in clips_in(subset):
        first = int(clip.pcm[0])
        assert clip.pcm[::640].tolist() == list(range(first, first + len(clip)))
        assert lines.setdefault(clip.transcript, own := (first, first + len(clip))) is own
    return lines


def in_clips(frames, each=100):
    return [(first, first + each) for first in range(0, frames, each)]


def test_a_speakers_rows_are_all_that_training_sees(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "frames_per_shard", lambda crop: 600)
    names = [f"{speaker}/{number}" for speaker in ("ann", "bob") for number in range(4)]
    for name in names:
        write_video(tmp_path, name, in_clips(200, 20), name)
    dataset = shard_folder(tmp_path, train=names[1:], val=names[:1])
    ann = pickle.loads(pickle.dumps(select_speaker(dataset, "ann")))
    assert (ann.speaker, ann.fingerprint, ann.location) == ("ann", dataset.fingerprint, dataset.location)
    assert [(shard.clips, shard.frames) for shard in ann.split("train")] == [(30, 600)]
    for pool_bytes in (2**30, 7000 * 100):
        pools = WorkerStream(ann, columns=["audio", "transcript"], pool_bytes=pool_bytes).pools(
            StreamPosition(0), 80
        )
        seen = {(clip.transcript, clip.pcm[0]) for _ in range(30) for clip in next(pools)[0].clips}
        assert seen == {(name, first) for name in names[1:4] for first in range(0, 200, 20)}
    assert {clip.transcript for clip in held_out_clips(ann, "val", 3, 20)} == {"ann/0"}
    assert "of its 8 videos" in dataset_advice(ann)

    bob = select_speaker(dataset, "bob")
    assert [shard.clips for shard in bob.shards] == [38, 2, 0]
    assert len({(clip.transcript, clip.pcm[0]) for clip in clips_in(bob)}) == 40


def test_the_errors_say_whom_to_choose(tmp_path):
    for name, frames in {
        "one": 200,
        "two": 300,
        "Ann B/1": 900,
        "bob/1": 100,
        "cy/1": 100,
        "di/1": 100,
    }.items():
        write_video(tmp_path, name, in_clips(frames))
    dataset = shard_folder(tmp_path, train=["one", "two", "Ann B/1", "cy/1", "di/1"], test=["bob/1"])
    for speaker, message in {
        None: "6 speakers.*--speaker: 'Ann B', two, one, .* and 1 smaller.*all 6 videos.*--speaker talks$",
        "ann": "no speaker 'ann'; it has 'Ann B'",
        "bob": "no train clips, only test",
        "cy": "only one clip",
    }.items():
        with pytest.raises(LipsyncError, match=message):
            select_speaker(dataset, speaker)
    assert [len(clips_in(select_speaker(dataset, name))) for name in ("talks/", "one")] == [17, 2]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_long_videos_give_train_and_val_in_both_subsets(tmp_path, count):
    for name in "abc"[:count]:
        write_video(
            tmp_path, name, in_clips(400), [(at, at + 50, f"{name} {at}.") for at in range(0, 400, 80)]
        )
    dataset = shard_folder(tmp_path)
    lines = pickle.loads(pickle.dumps(select_lines(dataset, "talks", lambda text: text.upper())))
    for subset in (select_speaker(dataset, "talks"), lines):
        assert subset.split("train") and subset.split("val")
    assert sorted(lines.texts("train") + lines.texts("val") + lines.texts("test")) == sorted(
        frames_by_text(lines)
    )
    assert frames_by_text(lines)["A 80."] == (80, 130) and len(frames_by_text(lines)) == 5 * count


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(100, 480), st.integers(15, 160)), max_size=8), st.integers(-5, 5))
def test_a_line_has_all_of_its_own_audio_once_or_is_left_out(tmp_path_factory, faces, late):
    folder, clips = tmp_path_factory.mktemp("faces"), [(0, 100), *((at, at + n) for at, n in faces)]
    cues = [
        (10, 30, "First."),
        (40, 60, "Second."),
        *((at, at + 45, f"At {at}.") for at in range(70, 600, 50)),
    ]
    write_video(folder, "talk", clips, cues, late, frames=700)
    stored = {frame + late for first, stop in clips for frame in range(first, stop)}
    lines = select_lines(shard_folder(folder), None, str)
    whole = {text: (start, stop) for start, stop, text in cues if stored.issuperset(range(start, stop))}
    assert frames_by_text(lines) == whole and lines.left_out.total() == len(cues) - len(whole)


def test_cues_are_joined_into_sentences_and_cut_in_pauses_and_bad_ones_are_counted(tmp_path, monkeypatch):
    def spell(text):
        if "[" in text:
            raise LipsyncError("an annotation")
        return text

    monkeypatch.setattr(packing, "frames_per_shard", lambda crop: 500)
    cues = [(0, 50, "Ask Dr."), (50, 120, "Who, and"), (122, 150, "see."), (150, 200, "Then")]
    cues += [
        (200, 230, "[Music]"),
        (230, 260, "wait"),
        (300, 400, "on"),
        (400, 500, "and on"),
        (500, 600, "still"),
    ]
    cues += [
        (600, 650, ">> THE HOST: Me?"),
        (700, 760, "both"),
        (740, 800, "at once"),
        (800, 850, "- Yes.\n- No."),
    ]
    cues += [(900, 1400, "Endless."), (1500, 1502, "Oh."), (1900, 2000, "Early."), (2000, 2100, "Late.")]
    write_video(tmp_path, "talk", in_clips(2200), [*cues, (2190, 2300, "Beyond.")])
    lines = select_lines(shard_folder(tmp_path), None, spell)
    assert frames_by_text(lines) == {
        "Ask Dr. Who, and see.": (0, 150),
        "Then": (150, 200),
        "wait": (230, 260),
        "on and on": (300, 500),
        "still": (500, 600),
        "Me?": (600, 650),
        "Early.": (1900, 2005),
        "Late.": (2005, 2095),
    }
    assert lines.left_out == {
        "text cannot be learnt from": 1,
        "overlaps another cue": 2,
        "several people in one cue": 1,
        "cue over 15 s": 1,
        "cue under 0.2 s": 1,
        "its sound is not all in the dataset": 1,
    }


def test_an_untimed_transcript_is_one_line_if_the_video_is_short_and_whole(tmp_path):
    write_video(tmp_path, "long", in_clips(400), "long")
    with pytest.raises(LipsyncError, match=r"over 15 s \(1\); long videos need .*\.srt or NAME\.vtt"):
        select_lines(shard_folder(tmp_path), None, str)
    write_video(tmp_path, "two clips", in_clips(200), "two clips")
    write_video(tmp_path, "corrected", [(0, 74)], "corrected", late=1, frames=75)
    write_video(tmp_path, "holed", [(0, 30), (31, 75)], "holed")
    write_video(tmp_path, "beheaded", [(10, 75)], "beheaded")
    write_video(tmp_path, "wordless")
    names = [path.stem for path in tmp_path.glob("talks/*.mp4")]
    lines = select_lines(shard_folder(tmp_path, train=names), "talks", str)
    assert frames_by_text(lines) == {"two clips": (0, 200), "corrected": (1, 75)}
    assert sorted(lines.left_out.values()) == [1, 1, 2]


def test_a_dataset_of_version_1_has_both_subsets(tmp_path):
    dataset = Dataset.open(shutil.copytree(Path(__file__).with_name("dataset-1"), tmp_path / "data"))
    assert [clip.crops.shape[0] for clip in clips_in(select_speaker(dataset, "ann"), ["crops"])] == [15, 15]
    with pytest.raises(LipsyncError, match="only one usable line of ann"):
        select_lines(dataset, "ann", str)
