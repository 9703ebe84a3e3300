from collections import Counter
from itertools import islice

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipsync_models.crops import CropSpec
from pipelines.dataset import schema
from pipelines.dataset.store import Dataset, Shard
from pipelines.dataset.stream import USES_PER_FRAME, StreamPosition, WorkerStream, starting_positions
from pipelines.dataset.tables import ClipWriter

SIZES, FRAMES = (160, 16, 48, 32, 128), 20
CLIPS, CLIP_BYTES = sum(SIZES), FRAMES * 7000  # no crops are read


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Each clip's audio is its number."""
    folder, shards, numbers = tmp_path_factory.mktemp("uneven"), [], iter(range(CLIPS))
    (folder / "clips").mkdir()
    row = dict.fromkeys(schema.CLIP_SCHEMA.names, "") | dict.fromkeys(schema.CLIP_SCHEMA.names[-4:], ())
    row |= dict.fromkeys(("first_frame", "frames", "source_frames"), FRAMES)
    for size in SIZES:
        shards.append(Shard(f"train-{size}.parquet", "train", size, size * FRAMES))
        writer = ClipWriter(folder / "clips" / shards[-1].name)
        writer.add(
            pa.Table.from_pylist([row | {"audio": [n]} for n in islice(numbers, size)], schema.CLIP_SCHEMA)
        )
        writer.finish()
    return Dataset(str(folder), CropSpec(), "uneven", shards)


def pools(dataset, start, count, clips=40, frames=FRAMES * USES_PER_FRAME, **share):
    """By default one clip leaves the pool after each batch."""
    stream = WorkerStream(dataset, columns=["audio"], pool_bytes=clips * CLIP_BYTES, **share).pools(
        start, frames
    )
    return [([int(clip.pcm[0]) for clip in pool.clips], after) for pool, after in islice(stream, count)]


@pytest.mark.parametrize("workers", [1, 3, 8])
def test_an_epoch_gives_each_clip_to_one_worker_and_each_worker_as_many(uneven, workers):
    def epochs(rank):
        run = pools(uneven, StreamPosition(rank), 2 * CLIPS // workers, rank=rank, workers=workers)
        assert {len(clips) for clips, _ in run} == {40}
        oldest = [clips[0] for clips, _ in run]
        return oldest[: len(oldest) // 2], oldest[len(oldest) // 2 :]

    firsts, seconds = zip(*map(epochs, range(workers)), strict=True)
    for epoch in (firsts, seconds):
        assert sorted(number for share in epoch for number in share) == list(range(CLIPS))
    assert firsts != seconds and firsts[0] != sorted(firsts[0])


@given(st.integers(0, 2**32), st.integers(0, 40), st.integers(1, 700), st.integers(1, 60))
def test_any_position_gives_the_rest_of_the_stream(uneven, seed, stop, frames, clips):
    settings = {"seed": seed, "frames": frames, "clips": clips, "rank": 1, "workers": 2}
    whole = pools(uneven, StreamPosition(1), stop + 4, **settings)
    assert pools(uneven, whole[stop][1], 3, **settings) == whole[stop + 1 :]


def test_another_number_of_workers_skips_nothing_and_repeats_little(uneven):
    before = [pools(uneven, StreamPosition(rank), 70, rank=rank, workers=2) for rank in range(2)]
    starts = starting_positions([run[-1][1] for run in before], 4)
    after = [pools(uneven, starts[rank], 64, rank=rank, workers=4) for rank in range(4)]
    seen = Counter(clips[0] for run in before + after for clips, _ in run)
    assert (len(seen), seen.total() - CLIPS) == (CLIPS, 12)


@pytest.mark.parametrize("workers", [1, 5, CLIPS + 1])
def test_data_that_fits_is_shared_out_once(uneven, workers):
    ranks = range(min(workers, 5))
    shares = [
        pools(uneven, StreamPosition(0), 1, clips=CLIPS, rank=rank, workers=workers)[0][0] for rank in ranks
    ]
    assert max(map(len, shares)) - min(map(len, shares)) <= 1 and all(shares)
    assert workers > CLIPS or shares == [list(range(rank, CLIPS, workers)) for rank in ranks]
