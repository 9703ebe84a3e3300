"""The whole chain in one go: shard, train, register, and dub a catalog."""

import csv
import io
import time
from collections.abc import Callable

from pipelines import cluster, storage
from pipelines.dataset.sharding import shard
from pipelines.dataset.sources import list_videos
from pipelines.dubbing.catalog import Catalog, dub_catalog
from pipelines.errors import LipsyncError
from pipelines.training.request import Request
from pipelines.training.run import train

_MOST_VIDEOS = 100
_CATALOG_ROWS = 3


def run_demo(videos: str, folder: str, steps: int, announce: Callable[[str], None]) -> Catalog:
    videos = storage.absolute(videos)
    names = sorted(list_videos(videos), key=storage.fingerprint)[:_MOST_VIDEOS]
    out = storage.join(storage.absolute(folder), time.strftime("%Y%m%d-%H%M%S"))
    cluster.refuse_disposable(out)
    data, expert, generator = (storage.join(out, name) for name in ("dataset", "expert", "generator"))
    with cluster.connect():
        announce(f"1/4 Sharding {len(names)} videos into {data}")
        held_out, trained_on = _shard(videos, names, storage.join(out, "lists"), data)
        announce(f"2/4 Training the expert into {expert}")
        train(Request("expert", data, expert, steps=steps, register="demo-expert@demo"))
        announce(f"3/4 Training the generator into {generator}")
        train(
            Request("generator", data, generator, steps=steps, expert=expert, register="demo-generator@demo")
        )
        announce("4/4 Dubbing a catalog with models:/demo-generator@demo")
        manifest = io.StringIO()
        writer = csv.writer(manifest)
        writer.writerow(["id", "video", "audio"])
        for number, pair in enumerate(zip(held_out[:_CATALOG_ROWS], trained_on, strict=False), start=1):
            writer.writerow([f"dub-{number}", *(storage.join(videos, name) for name in pair)])
        storage.write_bytes(storage.join(out, "catalog.csv"), manifest.getvalue().encode())
        return dub_catalog(
            storage.join(out, "catalog.csv"), storage.join(out, "dubs"), "models:/demo-generator@demo"
        )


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
            rejected = {reject.source for reject in shard(videos, data, lists).dataset.rejects()}
            usable[split] = [name for name in tried if name not in rejected]
    if not usable["train"]:
        raise LipsyncError(f"{videos}: the demo needs at least two videos that show a face and have sound")
    return usable["val"], usable["train"]
