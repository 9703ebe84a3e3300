"""What becomes of a dataset as its folders change. Videos are lines of text, and their words the clips."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.cli import main
from lipsync_models.crops import CropSpec
from pipelines import storage
from pipelines.dataset.build import packing
from pipelines.dataset.build.parts import ShardingWorker
from pipelines.dataset.build.publishing import compact
from pipelines.dataset.build.sharding import ShardingConfig, ShardingRun
from pipelines.dataset.clips import read_clips
from pipelines.dataset.curation.config import CurationResult, DroppedFrames
from pipelines.dataset.overview import summarise_dataset
from pipelines.dataset.source_index import (
    ExtractedVideo,
    RowRange,
    SourceEntry,
    VideoLabels,
    read_source_index,
)
from pipelines.dataset.store import Dataset
from pipelines.errors import LipsyncError
from tests.support import spool_rows


class WordsAsClips(ShardingWorker):
    """A worker that decodes nothing: each word of a file becomes the `crops` of one clip."""

    def _extract(self, video, rows_file):
        lengths = {"first_frame": 0, "frames": 100, "source_frames": 100}
        spool_rows(rows_file, [lengths | {"crops": word} for word in video.read_bytes().split()])
        return CurationResult()


class Project:
    """A folder that holds folders of videos and the dataset `data`."""

    def __init__(self, folder):
        self.folder, self.data = folder, str(folder / "data")

    def write(self, **files):
        """Write text files. In a name, `__` stands for a slash and `_` for a dot."""
        for name, text in files.items():
            path = self.folder / name.replace("__", "/").replace("_", ".")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def plan(self, videos="a", **settings):
        """Make the new videos' parts, as a killed run would have, and return the run that resumes it."""
        config = ShardingConfig(str(self.folder / videos), self.data, **settings)
        plan = ShardingRun(config)
        self.done = [source.name for source in plan.todo]
        for source in plan.todo:
            WordsAsClips(plan._dataset, plan._known_digests, b"", 1)([source])
        return ShardingRun(config)

    def shard(self, videos="a", **settings):
        return self.plan(videos, **settings).run().dataset

    def rows(self, column="crops"):
        """Return one column by clip id, as a program that reads the whole of `clips/` sees it."""
        rows = pq.read_table(f"{self.data}/clips").to_pylist()
        assert len({row["id"] for row in rows}) == len(rows)
        return {row["id"]: row[column].decode() if column == "crops" else row[column] for row in rows}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def words(dataset):
    parts = (dataset.read(shard.name, range(shard.clips))["crops"].to_pylist() for shard in dataset.shards)
    return sorted(word.decode() for part in parts for word in part)


def test_a_changed_video_is_replaced_and_the_old_version_stays_whole_until_it_is_forgotten(project):
    project.write(a__x_mp4="x0 x1", a__y_mp4="y0", a__z_mp4="z0")
    old = project.shard()
    project.write(a__x_mp4="new")
    new = project.shard()
    assert project.done == ["x.mp4"]
    assert project.rows() == {"x.mp4#0": "new", "y.mp4#0": "y0", "z.mp4#0": "z0"}
    assert words(old) == words(Dataset.open(project.data, old.fingerprint)) == ["x0", "x1", "y0", "z0"]
    assert main(["compact", project.data, "--forget"]) == 0
    assert words(new) == ["new", "y0", "z0"]
    assert not storage.list_files(f"{project.data}/shelved")
    with pytest.raises(LipsyncError, match="does not have that one"):
        Dataset.open(project.data, old.fingerprint)


def test_several_folders_feed_one_dataset_and_only_prune_removes_rows(project):
    project.write(a__1_mp4="a1", a__2_mp4="a2", b__1_mp4="b1")
    project.shard("a")
    project.shard("b")
    everything = {"1.mp4#0": "a1", "2.mp4#0": "a2", "b/1.mp4#0": "b1"}
    (project.folder / "a/2.mp4").unlink()
    assert (project.plan("a").run().gone, project.rows()) == (1, everything)
    project.shard("b", prune=True)
    assert project.rows() == everything
    project.shard("a", prune=True)
    assert project.rows() == {"1.mp4#0": "a1", "b/1.mp4#0": "b1"}
    shutil.rmtree(project.folder / "b")
    with pytest.raises(LipsyncError, match="no such folder"):
        project.shard("b")
    project.shard("b", prune=True)
    assert project.rows() == {"1.mp4#0": "a1"}


def test_moved_touched_and_copied_videos_are_not_repeated_and_keep_their_split(project):
    project.write(a__1_mp4="one", a__2_mp4="two")
    first, splits = project.shard(), project.rows("split")
    assert sorted(splits.values()) == ["train", "val"]  # though the hash puts both in train
    os.utime(project.folder / "a/1.mp4", (0, 0))
    assert project.shard().shards == first.shards
    (project.folder / "a").rename(project.folder / "b")
    assert project.shard("b").shards == first.shards
    (project.folder / "b/1.mp4").rename(project.folder / "b/3.mp4")
    project.write(b__copy_mp4="two")
    assert [reject.source for reject in project.shard("b").rejects()] == ["copy.mp4"]
    assert project.rows("split") == {"3.mp4#0": splits["1.mp4#0"], "2.mp4#0": splits["2.mp4#0"]}
    (project.folder / "b/2.mp4").unlink()
    assert not project.shard("b", prune=True).rejects()
    assert project.rows() == {"3.mp4#0": "one", "copy.mp4#0": "two"}


def test_a_new_split_or_transcript_changes_all_of_a_videos_rows(project):
    project.write(a__1_mp4="p q r", a__2_mp4="s", lists__train_txt="1\n2")
    project.shard(splits=str(project.folder / "lists"))
    project.write(lists__train_txt="2", lists__val_txt="1", a__1_txt="hello")
    project.shard(splits=str(project.folder / "lists"))
    project.shard()  # leaving the lists out moves nothing back
    assert project.rows("split") == {"1.mp4#0": "val", "1.mp4#1": "val", "1.mp4#2": "val", "2.mp4#0": "train"}
    assert project.rows("transcript")["1.mp4#2"] == "hello"


def test_long_videos_are_spread_over_shards_and_small_shards_are_merged_on_request(project, monkeypatch):
    monkeypatch.setattr(packing, "frames_per_shard", lambda crop: 2000)
    project.write(a__long_mp4=" ".join(f"w{n}" for n in range(50)))
    assert sorted(shard.clips for shard in project.shard().shards) == [16, 17, 17]
    for number in range(6):
        project.write(**{f"a__{number}_mp4": f"s{number}"})
        grown = project.shard()
    rows = project.rows()
    before, after = compact(project.data)
    assert (before, len(before.split("train")) > 5) == (grown, True)
    assert len(after.split("train")) == 4
    assert project.rows() == rows and words(before) == words(after)
    assert all(rows[f"long.mp4#{n}"] == f"w{n}" for n in range(50))
    (project.folder / "a/long.mp4").unlink()
    assert words(project.shard(prune=True)) == [f"s{number}" for number in range(6)]


def test_a_kill_at_any_write_leaves_a_whole_version_and_the_rerun_ends_as_an_unbroken_run(
    tmp_path, monkeypatch
):
    class Killed(BaseException):
        pass

    def run(allowed):
        project = Project(tmp_path / str(allowed))
        project.write(a__1_mp4="old", a__2_mp4="two", a__3_mp4="three")
        project.shard()
        project.write(a__1_mp4="newer", a__4_mp4="four")
        plan, writes = project.plan(), []

        def killable(write):
            def counted(*arguments):
                writes.append(write)
                if len(writes) > allowed:
                    raise Killed
                return write(*arguments)

            return counted

        with monkeypatch.context() as patch:
            for name in ("upload", "move", "write_bytes", "remove_file"):
                patch.setattr(storage, name, killable(getattr(storage, name)))
            try:
                plan.run()
            except Killed:
                seen = words(Dataset.open(project.data))
                assert seen in (["old", "three", "two"], ["four", "newer", "three", "two"])
        shards = project.shard().shards
        assert project.done == []
        files = {name for name in storage.list_files(project.data) if not name.startswith("versions")}
        top_level_tables = [
            pq.read_table(f"{project.data}/{name}.parquet")["source"] for name in ("sources", "rejects")
        ]
        return len(writes), (shards, project.rows(), files, top_level_tables)

    writes, unbroken = run(1000)
    assert writes >= 10
    for allowed in range(writes):
        assert run(allowed)[1] == unbroken


def test_of_two_runs_at_once_the_slower_is_refused_and_loses_nothing(project):
    project.write(a__1_mp4="one", b__2_mp4="two")
    slower = project.plan("a")
    project.shard("b")
    with pytest.raises(LipsyncError, match="another command has just changed"):
        slower.run()
    assert words(project.shard("a")) == ["one", "two"]
    assert project.done == []


def test_two_runs_that_publish_in_the_same_moment_lose_no_rows(project, monkeypatch):
    project.write(a__1_mp4="one", b__2_mp4="two")
    plans, write, together = [project.plan("a"), project.plan("b")], storage.write_bytes, threading.Barrier(2)

    def write_together(location, content):
        if location == f"{project.data}/dataset.json":
            with suppress(threading.BrokenBarrierError):
                together.wait(2)
        write(location, content)

    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as threads:
        patch.setattr(storage, "write_bytes", write_together)
        errors = [run.exception() for run in [threads.submit(plan.run) for plan in plans]]
    (refused,) = [folder for folder, error in zip("ab", errors, strict=True) if error]
    assert words(project.shard(refused)) == ["one", "two"]


def test_a_video_that_0_7_0_rejected_for_a_bug_is_tried_again(project, monkeypatch):
    project.write(a__1_mp4="one")
    with monkeypatch.context() as patch:
        patch.setattr(
            WordsAsClips,
            "_extract",
            lambda *_: CurationResult((DroppedFrames("cannot be processed", "KeyError", 0),)),
        )
        plan = ShardingRun(ShardingConfig(str(project.folder / "a"), project.data))
        WordsAsClips(plan._dataset, plan._known_digests, b"", 1)(plan.todo)
        ShardingRun(plan._config).run()
    assert words(project.shard()) == ["one"]


def test_a_held_out_video_stays_held_out_under_any_name(project):
    def splits():
        return {word: project.rows("split")[id] for id, word in project.rows().items()}

    project.write(a__1_mp4="one", a__2_mp4="three", b__1_mp4="one", b__2_mp4="three")
    project.shard()
    first = splits()
    project.write(a__1_mp4="three", a__2_mp4="one")
    project.shard()
    assert splits() == first and set(first.values()) == {"train", "val"}
    project.shard("b")
    shutil.rmtree(project.folder / "a")
    project.shard("a", prune=True)
    assert splits() == first


def test_a_run_with_nothing_to_do_leaves_a_newer_version_alone(project):
    project.write(a__1_mp4="one", b__2_mp4="two")
    project.shard("a")
    idle = project.plan("a")
    project.shard("b")
    idle.run()
    assert sorted(project.rows().values()) == words(compact(project.data, forget=True)[1]) == ["one", "two"]


def test_odd_names_links_and_transcripts_cost_nothing_else(project):
    project.write(a__1_mp4="one")
    (project.folder / "a/1.txt").write_bytes("café".encode("latin-1"))
    (project.folder / os.fsdecode(b"a/caf\xe9.mp4")).touch()
    (project.folder / "a/circle").symlink_to(project.folder / "a")
    (project.folder / "link").symlink_to(project.folder / "a")
    assert {reject.source: reject.reason for reject in project.shard().rejects()} == {
        "1.mp4": "transcript: not UTF-8 text",
        "caf\\xe9.mp4": "name is not UTF-8",
    }
    project.write(a__1_mp4="edited")
    assert words(project.shard("link")) == ["edited"]


def test_a_file_that_cannot_be_read_keeps_its_rows_and_is_tried_again(project):
    project.write(a__1_mp4="one", a__2_mp4="two")
    project.shard()
    project.write(a__1_mp4="edited", a__3_mp4="three")
    plan = ShardingRun(ShardingConfig(str(project.folder / "a"), project.data))
    (project.folder / "a/1.mp4").unlink()
    part, _ = WordsAsClips(plan._dataset, plan._known_digests, b"", 1)(plan.todo)
    assert ([each.source for each in part.deferred], len(part.results)) == (["1.mp4"], 1)
    assert words(project.shard()) == ["one", "three", "two"]
    project.write(a__1_mp4="edited")
    assert words(project.shard()) == ["edited", "three", "two"]


def test_a_table_of_the_users_is_not_overwritten(project):
    project.write(a__1_mp4="one", data__notes_txt="")
    pq.write_table(pa.table({"url": ["mine"]}), f"{project.data}/sources.parquet")
    with pytest.raises(LipsyncError, match="was not written by this command"):
        project.shard()


def test_a_damaged_shard_is_named_and_made_again(project):
    project.write(a__1_mp4="word " * 300)
    (shard,) = (dataset := project.shard()).shards
    path = Path(dataset.path("clips", shard.name))
    path.write_bytes(path.read_bytes()[:40] + b"?" * 20 + path.read_bytes()[60:])
    with pytest.raises(LipsyncError, match=f"{shard.name}: is missing or damaged"):
        words(dataset)
    path.unlink()
    assert words(project.shard()) == words(dataset) == ["word"] * 300


@given(st.lists(st.tuples(st.integers(1, 2000), st.integers(15, 160)), min_size=1, max_size=12))
def test_shards_are_of_a_sensible_size_whatever_the_lengths_of_the_videos(videos):
    index = {}
    for number, (clips, frames) in enumerate(videos):
        footage = ExtractedVideo(
            name := str(number), "", (RowRange(f"part-{number}", 0, clips),), clips * frames
        )
        index[name] = SourceEntry(name, "", VideoLabels(name, name, "train", None), footage)
    plans, max_frames = packing.plan_shards(index, (), CropSpec()), packing.frames_per_shard(CropSpec())
    sizes = [sum(clips.frames for clips in plan.ranges) for plan in plans]
    assert max(sizes) <= max_frames + 160 and (len(plans) == 1 or min(sizes) >= max_frames / 2 - 160)
    placed = packing.index_after_packing(index, (), plans)
    assert [entry.footage.clips for entry in placed.values()] == [clips for clips, _ in videos]


@pytest.fixture
def old_dataset(project):
    """A dataset that 0.3.0 made of a portrait, and stand-ins for its videos with their sizes and times."""
    shutil.copytree(Path(__file__).with_name("dataset-1"), project.data)
    sizes = {"ann__a_mp4": 73171, "ann__b_mp4": 72560, "c_mp4": 73268, "page_mp4": 6, "ann__a_txt": 11}
    project.write(**{f"a__{name}": name[:size].ljust(size) for name, size in sizes.items()})
    for path in project.folder.glob("a/**/*.*"):
        os.utime(path, (1e9, 1e9))
    return Dataset.open(project.data)


def test_a_dataset_of_version_1_opens_and_grows_without_a_shard_being_rewritten(project, old_dataset):
    summary = summarise_dataset(old_dataset)
    assert (summary["splits"]["train"]["speakers"], summary["offsets"]["unmeasured"]) == (1, 3)
    assert read_clips(old_dataset, old_dataset.split("val")[0], range(1))[0].crops.shape == (15, 96, 96, 3)
    old = project.rows("transcript")
    project.write(a__d_mp4="new")
    grown = project.shard()
    assert project.done == ["d.mp4", "page.mp4"]
    assert project.rows("transcript").items() > old.items() and old["ann/a.mp4#0"] == "hello there"
    assert {shard for shard in old_dataset.shards if shard.clips} < set(grown.shards)
    assert json.loads(storage.read_text(grown.path("dataset.json")))["version"] == 2
    compact(project.data)
    (project.folder / "a/ann/b.mp4").unlink()
    project.shard(prune=True)
    assert "ann/b.mp4#0" not in project.rows("split")
    earlier = Dataset.open(project.data, old_dataset.fingerprint)
    assert earlier.shards == old_dataset.shards
    assert [len(earlier.read(shard.name, range(1))) for shard in earlier.split("train")] == [1, 1]


def test_an_interrupted_run_of_version_1_is_carried_on(project, old_dataset):
    os.remove(old_dataset.path("dataset.json"))
    project.shard()
    assert project.done == ["page.mp4"]
    assert project.rows("split").keys() > {"ann/a.mp4#0", "ann/b.mp4#0", "c.mp4#0"}


def test_a_namesake_from_another_folder_does_not_replace_a_video_of_version_1(project, old_dataset):
    project.write(b__c_mp4="another")
    with pytest.raises(LipsyncError, match=r"has a c.mp4 of another size or time"):
        project.shard("b")
    project.shard("a")
    project.shard("b")
    assert project.rows("split").keys() > {"c.mp4#0", "b/c.mp4#0"}


def subrip(text, end=2):
    return f"1\n00:00:01,000 --> 00:00:0{end},000\n{text}\n"


def lines_in(dataset):
    return {entry.labels.source: entry.lines for entry in read_source_index(dataset).values() if entry.lines}


def test_a_dataset_of_version_2_keeps_its_fingerprint_until_it_gains_lines(project):
    shutil.copytree(Path(__file__).with_name("dataset-2"), project.data)  # as 0.4.0 made it of these files
    project.write(a__1_mp4="one more", a__1_txt="hello", a__2_mp4="two")
    old_dataset = Dataset.open(project.data)
    columns = pq.read_schema(old_dataset.path("sources.parquet"))
    same = project.shard()
    assert (same.fingerprint, same.version, same.shards) == (old_dataset.fingerprint, 2, old_dataset.shards)
    assert pq.read_schema(same.path("sources.parquet")) == columns  # so 0.4.0 can still add to it
    project.write(a__3_mp4="three", a__3_srt=subrip("Hi"))
    grown = project.shard()
    assert (grown.version, words(grown)) == (3, ["more", "one", "three", "two"])
    assert words(Dataset.open(project.data, old_dataset.fingerprint)) == ["more", "one", "two"]
    assert lines_in(compact(project.data)[1]) == {"3.mp4": ((1, 2, "Hi"),)}


def test_subtitles_come_change_and_go_with_a_new_version_each_time_and_no_decoding(project, monkeypatch):
    project.write(a__1_mp4="one", a__1_txt="untimed")
    untimed = project.shard()
    monkeypatch.delattr(WordsAsClips, "_extract")
    monkeypatch.delattr(ShardingWorker, "_extract")
    project.write(a__1_en_srt=subrip("<i>Timed</i>"))
    timed = project.shard()
    assert project.rows("transcript") == {"1.mp4#0": "Timed"}
    project.write(a__1_en_srt=subrip("Timed", end=3))
    retimed = project.shard()
    assert retimed.shards == timed.shards and retimed.fingerprint != timed.fingerprint
    assert (project.shard(), project.done) == (retimed, [])
    assert lines_in(Dataset.open(project.data, timed.fingerprint)) == {"1.mp4": ((1, 2, "Timed"),)}
    assert lines_in(retimed) == {"1.mp4": ((1, 3, "Timed"),)}
    (project.folder / "a/1.en.srt").unlink()
    assert project.shard().fingerprint == untimed.fingerprint


def test_subtitles_beside_a_video_of_version_1_are_read_without_decoding_it(project, old_dataset):
    project.write(a__c_srt=subrip("Hi"))
    assert lines_in(project.shard()) == {"c.mp4": ((1, 2, "Hi"),)}
    assert project.rows("frames")["c.mp4#0"] == 15


def test_subtitles_that_compete_or_are_flawed_are_reported_and_cost_nothing_else(project):
    project.write(**{f"a__{number}_mp4": str(number) for number in range(1, 6)}, a__5_en_mp4="six")
    project.write(a__1_en_srt=subrip("Yes"), a__1_de_srt=subrip("Ja"), a__1_txt="untimed")
    project.write(a__2_SRT=subrip("Yes"), a__2_de_srt=subrip("Ja"), a__5_en_srt=subrip("Yes"))
    project.write(a__3_srt=subrip("Yes"), a__3_vtt="WEBVTT\n\n00:01.000 --> 00:02.000\nYes", a__4_srt="?")
    result = project.plan().run()
    assert lines_in(result.dataset).keys() == {"2.mp4", "3.mp4", "5.en.mp4"}
    assert project.rows("transcript")["1.mp4#0"] == "untimed" and len(project.rows()) == 6
    several, flawed = result.transcript_faults
    assert several.reason == "transcript: several subtitle files"
    assert "1.de.srt" in several.detail and "1.en.srt" in several.detail and "4.srt" in flawed.detail


def test_the_page_shows_samples_and_takes_names_as_text(cartoons, tmp_path, capsys):
    shutil.copytree(cartoons.location, data := tmp_path / "<b>data")
    assert main(["inspect", str(data)]) == 0
    page = (data / "report.html").read_text()
    assert (page.count("data:image/jpeg"), "<b>data" in page, "&lt;b&gt;data" in page) == (10, False, True)
    (tmp_path / "mine.html").write_text("mine")
    assert main(["inspect", str(data), "--page", str(tmp_path / "mine.html")]) == 2
    assert (tmp_path / "mine.html").read_text() == "mine"
