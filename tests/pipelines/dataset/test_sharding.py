import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from pipelines.dataset import schema
from pipelines.dataset.sharding import shard
from pipelines.errors import LipsyncError
from tests.support import tone, write_media

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("embedded_ray")]


def test_good_videos_become_rows_bad_ones_rejects_and_a_rerun_adds_only_what_is_new(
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

    first = shard(str(videos), str(data))

    table = pq.read_table(data / "clips")
    assert table.schema.equals(schema.CLIPS)
    assert table.select(["source", "speaker", "transcript", "frames"]).to_pylist() == [
        {"source": "s1/bbaf2n.mp4", "speaker": "s1", "transcript": "bin blue at f two now", "frames": 75}
    ]
    assert {row["source"]: row["reason"] for row in pq.read_table(data / "rejects.parquet").to_pylist()} == {
        "empty room.mp4": "no face found",
        "glimpse.mp4": "too short",
        "mute.mp4": "has no sound",
        "page.mp4": "not readable as video or sound",
    }
    assert shard(str(videos), str(data)).dataset == first.dataset

    shutil.copy(footage / "grid/s1/bbaf3s.mp4", videos / "page.mp4")
    mended = shard(str(videos), str(data))
    assert (mended.new_videos, len(mended.dataset.rejects()), len(pq.read_table(data / "clips"))) == (1, 3, 2)
    assert mended.dataset.fingerprint != first.dataset.fingerprint

    with pytest.raises(LipsyncError, match="holds 96 px"):
        shard(str(videos), str(data), crop_size=192)
    (tmp_path / "train.txt").write_text("s1/bbaf2n")
    with pytest.raises(LipsyncError, match=r"page.mp4, which the lists leave out"):
        shard(str(videos), str(data), splits=str(tmp_path))
    write_media(videos / "page.mp4", talker, tone(3))
    with pytest.raises(LipsyncError, match=r"already holds page.mp4"):
        shard(str(videos), str(data))


def test_an_output_that_the_workers_cannot_see_is_refused_before_any_work(footage):
    with pytest.raises(LipsyncError, match="cannot see memory://drivers-own"):
        shard(str(footage / "grid/s7"), "memory://drivers-own")
