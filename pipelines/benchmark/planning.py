"""Which trials a benchmark consists of, and which of them are still to do."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import lipsync_models
import pipelines
from pipelines import storage
from pipelines.benchmark.intervals import FEWEST_VIDEOS, WANTED_ROWS
from pipelines.benchmark.pairs import Category, Pair
from pipelines.benchmark.records import DUBS, RECORDS, Trial
from pipelines.benchmark.systems import REAL, System, scorers_of
from pipelines.benchmark.worker import Job
from pipelines.errors import one_line
from pipelines.evaluation.judge import Panel
from pipelines.overlap import in_threads

_DECIDING = (
    "benchmark/examiner.py",
    "dubbing/**/*.py",
    "evaluation/*.py",
    "faces/*.py",
    "media/*.py",
    "speech/*.py",
)


@dataclass(frozen=True)
class Entry:
    """One pair and one system."""

    category: str
    pair: Pair
    system: System
    trials: tuple[Trial, ...] = ()
    error: str | None = None
    """Why it has none."""


@dataclass(frozen=True)
class Plan:
    entries: list[Entry]
    fingerprint: str
    """Of the pairs' contents. Figures compare only within one."""

    def jobs(self, folder: str) -> list[Job]:
        stored = {
            f"{part}/{name}"
            for part in (RECORDS, DUBS)
            for name in storage.list_files(storage.join(folder, part))
        }
        waiting: dict[str, list[Trial]] = defaultdict(list)
        for trial, video in {
            t.key: (t, each.pair.video) for each in self.entries for t in each.trials
        }.values():
            if not stored.issuperset(filter(None, (trial.record, trial.dub))):
                waiting[video.location].append(trial)
        return [Job(video, trials) for video, trials in waiting.items()]


def make_plan(categories: Sequence[Category], systems: Sequence[System], panel: Panel) -> Plan:
    locations = sorted({file.location for each in categories for pair in each.pairs for file in pair} - {""})
    contents = dict(zip(locations, in_threads(_content, locations), strict=True))
    method = [_code_digest(), sorted(scorer.name for scorer in scorers_of(panel).values())]

    def entries(category: Category) -> Iterator[Entry]:
        videos = len({pair.video for pair in category.pairs})
        real_views, dub_views = (_views(panel, count, videos) for count in (videos, len(category.pairs)))
        for pair in category.pairs:
            video, audio = (
                contents.get(file.location) or ValueError(f"{file.name}: no such file") for file in pair
            )
            for system in systems:
                needed = (video,) if system.label == REAL else (video, audio)
                if problem := next((str(each) for each in needed if isinstance(each, Exception)), None):
                    yield Entry(category.name, pair, system, error=problem)
                elif system.label == REAL:
                    real = Trial(storage.fingerprint(method, video, real_views), views=real_views)
                    yield Entry(category.name, pair, system, (real,))
                else:
                    key = storage.fingerprint(method, video, system.key, audio, dub_views)
                    dub = Trial(key, system.key, pair.audio.location, audio != video, dub_views)
                    silent = Trial(storage.fingerprint(method, video, system.key, "silence"), system.key)
                    yield Entry(category.name, pair, system, (dub, silent))

    named = [
        sorted([str(contents.get(file.location)) for file in pair] for pair in each.pairs)
        for each in categories
    ]
    return Plan([entry for each in categories for entry in entries(each)], storage.fingerprint(sorted(named)))


def _content(location: str) -> str | ValueError:
    try:
        return storage.patiently(storage.digest, location)
    except Exception as error:  # each storage client has errors of its own
        return ValueError(one_line(error))


def _views(panel: Panel, clips: int, videos: int) -> dict[str, int]:
    """How many frames of each clip give a Fréchet distance enough. None are taken for one that is refused."""
    lenses = panel.lenses if videos >= FEWEST_VIDEOS else ()
    return {lens.key: math.ceil(WANTED_ROWS * lens.dimensions / clips) for lens in lenses}


def _code_digest() -> str:
    """Of what dubs and measures, so that one table never mixes the results of two releases."""
    files = [*Path(lipsync_models.__file__).parent.glob("*.py")]
    files += [path for pattern in _DECIDING for path in Path(pipelines.__file__).parent.glob(pattern)]
    return storage.fingerprint(sorted(storage.digest(str(path)) for path in files))
