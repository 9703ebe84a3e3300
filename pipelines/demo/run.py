"""The whole chain in one go: shard, train, register, and dub a catalog."""

import csv
import io
import time
from collections.abc import Callable
from dataclasses import dataclass

from pipelines import storage
from pipelines.catalog import config as catalog
from pipelines.catalog.run import CatalogRun, CatalogSummary
from pipelines.dataset.build import sharding
from pipelines.dataset.source_index import read_source_index
from pipelines.dataset.sources import list_videos
from pipelines.demo.sample_footage import make_samples
from pipelines.dubbing.engines import load_dubbing_model
from pipelines.errors import LipsyncError
from pipelines.runtime import cluster
from pipelines.training.request import TrainingConfig
from pipelines.training.run import train

_MOST_VIDEOS = 100
_CATALOG_ROWS = 3
_GENERATOR = "demo-generator@demo"


@dataclass(frozen=True)
class Demo:
    dubs: CatalogSummary
    """By the built-in engine."""
    smoke: CatalogSummary
    """By the generator that was just trained."""


def run_demo(videos: str | None, folder: str, steps: int, announce: Callable[[str], None]) -> Demo:
    """Without `videos`, on sample footage."""
    out = storage.join(storage.absolute(folder), time.strftime("%Y%m%d-%H%M%S"))
    cluster.refuse_disposable(out)
    load_dubbing_model()  # whatever must be fetched fails now, and not after the training
    pairs: list[tuple[str, str]] = []
    if not videos:
        announce(f"Making sample footage in {storage.join(out, 'samples')}")
        videos, pairs = make_samples(storage.join(out, "samples"))
    videos = storage.absolute(videos)
    names = sorted(list_videos(videos), key=storage.fingerprint)[:_MOST_VIDEOS]
    data, expert, generator = (storage.join(out, name) for name in ("dataset", "expert", "generator"))
    with cluster.connect():
        announce(f"Sharding {len(names)} videos into {data}")
        held_out, trained_on = _shard(videos, names, storage.join(out, "lists"), data)
        announce(f"Smoke run: training the expert for {steps} steps into {expert}")
        train(TrainingConfig("expert", data, expert, steps=steps, register="demo-expert@demo"))
        announce(f"Smoke run: training the generator for {steps} steps into {generator}")
        train(TrainingConfig("generator", data, generator, steps=steps, expert=expert, register=_GENERATOR))
        pairs = pairs or [
            (storage.join(videos, face), storage.join(videos, sound))
            for face, sound in zip(held_out[:_CATALOG_ROWS], trained_on, strict=False)
        ]
        announce(f"Smoke run: dubbing with models:/{_GENERATOR}")
        smoke = _dub(pairs[:1], storage.join(out, "smoke"), f"models:/{_GENERATOR}")
        announce("Dubbing a catalog with the built-in engine")
        return Demo(_dub(pairs, storage.join(out, "dubs")), smoke)


def _dub(pairs: list[tuple[str, str]], folder: str, model: str | None = None) -> CatalogSummary:
    rows = [(f"dub-{number}", *pair) for number, pair in enumerate(pairs, start=1)]
    csv.writer(manifest := io.StringIO()).writerows([("id", "video", "audio"), *rows])
    storage.write_bytes(f"{folder}.csv", manifest.getvalue().encode())
    return CatalogRun(catalog.CatalogConfig(f"{folder}.csv", folder, model)).run()


def _shard(videos: str, names: list[str], lists: str, data: str) -> tuple[list[str], list[str]]:
    """Hold out a tenth of the videos, and return the usable ones of each part.

    A hash would leave a small folder with none held out; so might a broken file, hence the loop.
    """
    wanted = max(1, len(names) // 10)
    usable: dict[str, list[str]] = {"val": [], "train": []}
    for split, count in (("val", wanted), ("train", len(names))):
        while names and not usable[split]:
            tried, names = names[:count], names[count:]
            storage.write_bytes(storage.join(lists, f"{split}.txt"), "\n".join(tried).encode())
            ledger = read_source_index(sharding.shard(sharding.ShardingConfig(videos, data, lists)).dataset)
            usable[split] = [
                name for name in tried if (entry := ledger.get(storage.join(videos, name))) and entry.has_rows
            ]
    if not usable["train"]:
        raise LipsyncError(f"{videos}: the demo needs at least two videos that show a face and have sound")
    return usable["val"], usable["train"]
