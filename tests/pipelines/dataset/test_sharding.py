import os
import pickle
import shutil
import subprocess
import time

import numpy as np
import pyarrow.parquet as pq
import pytest

from jobs.cli import main
from pipelines import storage
from pipelines.dataset import schema
from pipelines.dataset.build.sharding import ShardingConfig, ShardingRun, shard
from pipelines.dataset.store import Dataset
from pipelines.errors import LipsyncError
from tests.faulty import FaultyProcessor
from tests.support import BIN, kill_tree, tone, write_media

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("s3", "embedded_ray")]


def rejects(dataset):
    return {reject.source: reject.reason for reject in dataset.rejects()}


def test_good_videos_become_rows_bad_ones_rejects_and_a_rerun_does_only_what_changed(
    tmp_path, footage, talker
):
    videos, data = tmp_path / "videos [1]", tmp_path / "data"
    write_media(videos / "mute.mp4", talker[:20])
    write_media(videos / "empty room.mp4", np.zeros((20, 64, 64, 3), np.uint8), tone(1))
    write_media(videos / "glimpse.mp4", talker[:5], tone(1))
    (videos / "page.mp4").write_text("<html>")
    (videos / "s1").mkdir()
    for name in ("bbaf2n.mp4", "bbaf2n.align"):
        shutil.copy(footage / "grid/s1" / name, videos / "s1")
    config = ShardingConfig(str(videos), str(data), workers=1)

    first = shard(config)

    table = pq.read_table(data / "clips")
    assert table.schema.equals(schema.CLIP_SCHEMA)
    assert table.select(["id", "speaker", "transcript", "frames"]).to_pylist() == [
        {"id": "s1/bbaf2n.mp4#0", "speaker": "s1", "transcript": "bin blue at f two now", "frames": 75}
    ]
    assert {row["source"]: row["reason"] for row in pq.read_table(data / "rejects.parquet").to_pylist()} == {
        "empty room.mp4": "no face found",
        "glimpse.mp4": "too short",
        "mute.mp4": "has no sound",
        "page.mp4": "not readable as video or sound",
    }
    assert shard(config).dataset == first.dataset
    assert len(ShardingRun(ShardingConfig(str(videos), str(data), retry=True)).todo) == 4
    assert len(ShardingRun(ShardingConfig(str(videos), str(data), curation={"smallest_face": 50})).todo) == 5
    with pytest.raises(LipsyncError, match="holds 96 px"):
        shard(ShardingConfig(str(videos), str(data), crop_size=192))

    before = storage.list_files(str(data / "clips"))
    shutil.copy(footage / "grid/s1/bbaf3s.mp4", videos / "page.mp4")
    shutil.copy(footage / "grid/s1/bbaf2n.mp4", videos / "twin.mp4")
    mended = shard(config)
    assert (mended.new_videos, mended.new_frames, len(pq.read_table(data / "clips"))) == (2, 75, 2)
    assert before.items() < storage.list_files(str(data / "clips")).items()
    assert rejects(mended.dataset)["twin.mp4"] == "copy of another video"


def test_a_video_that_hangs_its_decoder_is_rejected(tmp_path):
    """There is no other video, because on a slow machine a good one could meet the time limit too."""
    videos = tmp_path / "videos"
    videos.mkdir()
    os.mkfifo(videos / "pipe")  # FFmpeg follows the list below to this pipe, which nobody writes to
    (videos / "hang.mp4").write_text("ffconcat version 1.0\nfile pipe\n")
    summary = shard(ShardingConfig(str(videos), str(tmp_path / "data"), workers=1, time_limit=1))
    assert rejects(summary.dataset) == {"hang.mp4": "hung or crashed its decoder"}


def test_a_killed_and_resumed_run_on_s3_equals_an_unbroken_one(tmp_path, footage):
    videos, broken = tmp_path / "videos", "s3://bucket/killed [1]"
    videos.mkdir()
    for path in sorted(footage.glob("grid/s1/*.mp4"))[:7]:
        shutil.copy(path, videos)

    command = subprocess.Popen([BIN / "lipsync", "shard", videos, broken, "--workers", "1"])
    try:
        while len(storage.list_files(f"{broken}/parts")) < 2:
            assert command.poll() is None
            time.sleep(0.02)
    finally:
        kill_tree(command)
    with pytest.raises(LipsyncError, match="not a dataset"):
        Dataset.open(broken)
    done = len(storage.list_files(f"{broken}/parts"))
    resumed = shard(ShardingConfig(str(videos), broken, workers=1))
    whole = shard(ShardingConfig(str(videos), str(tmp_path / "whole"), workers=1))

    assert (resumed.new_videos, whole.new_videos) == (7 - done, 7) and done < 7
    assert resumed.dataset.shards == whole.dataset.shards
    assert sum(each.clips for each in whole.dataset.shards) == 7
    for each in whole.dataset.shards:
        assert resumed.dataset.read(each.name, range(each.clips)).equals(
            whole.dataset.read(each.name, range(each.clips))
        )
    assert not storage.list_files(f"{broken}/parts") | storage.list_files(f"{broken}/shelved")


def test_an_output_that_the_workers_cannot_see_is_refused_before_any_work(footage):
    with pytest.raises(LipsyncError, match="cannot see memory://drivers-own"):
        shard(ShardingConfig(str(footage / "grid/s7"), "memory://drivers-own"))


def test_our_bugs_and_a_lack_of_memory_are_not_blamed_on_the_videos(tmp_path, footage, monkeypatch, capfd):
    for name in ("bbaf2n.mp4", "bbaf3s.mp4"):
        storage.upload(footage / "grid/s1" / name, str(tmp_path / "videos" / name))
    arguments = ["shard", str(tmp_path / "videos"), str(tmp_path / "data"), "--workers", "1"]
    with monkeypatch.context() as patch:
        patch.setattr(
            "pipelines.dataset.build.parts.pickle_processor_maker", lambda *_: pickle.dumps(FaultyProcessor)
        )
        assert main(arguments) == 1
    printed = capfd.readouterr().err
    assert "bbaf2n.mp4 is left for the next run: a bug in lipsync: KeyError" in printed
    assert "bbaf3s.mp4 is left for the next run: MemoryError" in printed
    assert printed.count("Traceback") == 1 and "faulty.py" in printed
    assert main(arguments) == 0
    assert len(pq.read_table(tmp_path / "data/clips")) == 2
