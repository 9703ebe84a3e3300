"""From a ledger to the version that it describes."""

from collections.abc import Collection, Sequence
from functools import partial

from pipelines import storage
from pipelines.dataset import fingerprints, migration, store
from pipelines.dataset.build import packing
from pipelines.dataset.build.packing import Pack
from pipelines.dataset.schema import SPLITS, Reject
from pipelines.dataset.source_index import SourceIndex, rejects_beside, tables_of
from pipelines.dataset.store import Dataset, Shard
from pipelines.runtime.batch import BatchConfig, batch_runner
from pipelines.runtime.pool import Backlog, WorkerLost
from pipelines.storage import guard
from pipelines.utils.progress import progress_bar, with_progress

_PACKS_WITHOUT_WORKERS = 2 * len(SPLITS)  # starting them would take longer


def publish(
    dataset: Dataset,
    shards: Sequence[Shard],
    dissolved: Collection[str],
    ledger: SourceIndex,
    rejects: Sequence[Reject],
    workers: int | None,
) -> Dataset:
    """The version after `dataset`. Of its `shards`, the `dissolved` are packed anew, along with any parts."""
    kept = {shard.name: shard for shard in shards if shard.name not in dissolved}
    packs = packing.plan_packs(ledger, kept, dataset.crop)
    storage.remove_abandoned_drafts(dataset.path(store.SHELVED))
    shards = sorted([*kept.values(), *_written(dataset, packs, workers)], key=lambda shard: shard.name)
    contents = tables_of(packing.after_packing(ledger, kept, packs), rejects)
    lines = fingerprints.subtitles_fingerprint(
        (entry.labels.source, entry.lines) for entry in ledger.values()
    )
    return dataset.publish_next_version(shards, contents, lines)


def compact(location: str, forget: bool = False, workers: int | None = None) -> tuple[Dataset, Dataset]:
    """Merge the shards that are under half full. Returns the dataset as it was, and as it is."""
    before = after = Dataset.open(location)
    shards, ledger = migration.contents_of(before)
    small = [shard for shard in shards if shard.frames < packing.frames_per_shard(before.crop) / 2]
    splits = [shard.split for shard in small]
    if dissolved := {shard.name for shard in small if splits.count(shard.split) > 1}:
        after = publish(before, shards, dissolved, ledger, rejects_beside(before, ledger), workers)
    if forget:
        after.forget_other_versions()
        if guard.is_our_page("dataset", page := after.path(store.PAGE)):  # it may show what is now forgotten
            storage.remove_file(page)
    return before, after


def _written(dataset: Dataset, packs: Sequence[Pack], workers: int | None) -> list[Shard]:
    write = partial(packing.write_pack, dataset)
    with progress_bar("Packing", len(packs), "shards") as bar:
        if len(packs) <= _PACKS_WITHOUT_WORKERS:
            return [write(pack) for pack in with_progress(packs, bar)]
        shards = []
        with batch_runner(BatchConfig(len(packs), [dataset.location], workers=workers)) as runner:
            for _, shard in with_progress(runner.run(lambda: write, Backlog(packs)), bar):
                if isinstance(shard, WorkerLost):
                    raise shard
                shards.append(shard)
        return shards
