"""Writing and publishing the version that a source index describes, for sharding and for compaction."""

from collections.abc import Collection, Sequence
from functools import partial

from pipelines import storage
from pipelines.dataset import contents, fingerprints, store
from pipelines.dataset.build import packing
from pipelines.dataset.build.packing import ShardPlan
from pipelines.dataset.schema import SPLITS, Reject
from pipelines.dataset.source_index import SourceIndex, read_unindexed_rejects, serialise_tables
from pipelines.dataset.store import Dataset, Shard
from pipelines.runtime.batch import BatchConfig, batch_runner
from pipelines.runtime.pool import Backlog, WorkerLost
from pipelines.storage import guard
from pipelines.utils.progress import progress_bar, with_progress

_MAX_SHARDS_WITHOUT_WORKERS = 2 * len(SPLITS)  # starting workers would take longer than writing these


def publish(
    dataset: Dataset,
    shards: Sequence[Shard],
    to_repack: Collection[str],
    index: SourceIndex,
    unindexed_rejects: Sequence[Reject],
    workers: int | None,
) -> Dataset:
    """Publish and return the version after `dataset`, with the videos in `index`.

    The existing `shards` are kept, except those named in `to_repack`. What is still wanted from those, and
    from parts, is packed into new shards.
    """
    kept = {shard.name: shard for shard in shards if shard.name not in to_repack}
    plans = packing.plan_shards(index, kept, dataset.crop)
    storage.remove_abandoned_drafts(dataset.path(store.SHELVED_FOLDER))
    shards = sorted([*kept.values(), *_write_shards(dataset, plans, workers)], key=lambda shard: shard.name)
    files = serialise_tables(packing.index_after_packing(index, kept, plans), unindexed_rejects)
    subtitles = fingerprints.subtitles_fingerprint(
        (entry.labels.source, entry.lines) for entry in index.values()
    )
    return dataset.publish_next_version(shards, files, subtitles)


def compact(location: str, forget: bool = False, workers: int | None = None) -> tuple[Dataset, Dataset]:
    """Merge each split's shards that are under half full, and return the dataset before and after.

    With `forget`, all earlier versions are then deleted.
    """
    before = after = Dataset.open(location)
    shards, index = contents.read_contents(before)
    small = [shard for shard in shards if shard.frames < packing.frames_per_shard(before.crop) / 2]
    small_splits = [shard.split for shard in small]
    if to_merge := {shard.name for shard in small if small_splits.count(shard.split) > 1}:
        after = publish(before, shards, to_merge, index, read_unindexed_rejects(before, index), workers)
    if forget:
        after.forget_other_versions()
        page = after.path(store.PAGE_FILE)
        if guard.is_our_page("dataset", page):  # it may show footage that has just been deleted
            storage.remove_file(page)
    return before, after


def _write_shards(dataset: Dataset, plans: Sequence[ShardPlan], workers: int | None) -> list[Shard]:
    write = partial(packing.write_shard, dataset)
    with progress_bar("Packing", len(plans), "shards") as bar:
        if len(plans) <= _MAX_SHARDS_WITHOUT_WORKERS:
            return [write(plan) for plan in with_progress(plans, bar)]
        shards = []
        with batch_runner(BatchConfig(len(plans), [dataset.location], workers=workers)) as runner:
            for _, outcome in with_progress(runner.run(lambda: write, Backlog(plans)), bar):
                if isinstance(outcome, WorkerLost):
                    raise outcome
                shards.append(outcome)
        return shards
