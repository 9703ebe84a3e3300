"""Which trials a benchmark consists of, and which of them are still to do."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pipelines import storage
from pipelines.errors import one_line
from pipelines.evaluation.intervals import FEWEST_VIDEOS, WANTED_ROWS
from pipelines.evaluation.pairs import Category, Pair
from pipelines.evaluation.records import DUBS, RECORDS, Trial
from pipelines.evaluation.systems import REAL, System, scorer_identities
from pipelines.evaluation.worker import Job
from pipelines.metrics.frame_sampling import FrameSampling
from pipelines.metrics.measurement import Scorers
from pipelines.utils.threads import map_in_threads

METHOD_VERSION = "e94865351227e11e"
"""Part of the name of every stored trial. Change it to any new text whenever a dub or a metric changes, so
that one table never mixes the results of two methods."""


@dataclass(frozen=True)
class PlannedRow:
    """One pair and one system."""

    category: str
    pair: Pair
    system: System
    trials: tuple[Trial, ...] = ()
    error: str | None = None
    """Why it has none."""


class EvaluationPlan:
    def __init__(self, categories: Sequence[Category], systems: Sequence[System], panel: Scorers) -> None:
        self._method = [METHOD_VERSION, sorted(scorer.name for scorer in scorer_identities(panel).values())]
        self._digests, self._problems = dict[str, str](), dict[str, str]()
        files = {file.location for category in categories for pair in category.pairs for file in pair}
        map_in_threads(self._read, sorted(files - {""}))
        self.entries: list[PlannedRow] = []
        for category in categories:
            counts = _view_counts(panel, category)
            for pair in category.pairs:
                self.entries += [self._entry(category.name, pair, system, counts) for system in systems]
        contents = (
            sorted([self._digests.get(file.location, "") for file in pair] for pair in each.pairs)
            for each in categories
        )
        self.fingerprint = storage.fingerprint(sorted(contents))
        """Of the pairs' contents. Figures compare only within one."""

    def jobs(self, folder: str) -> list[Job]:
        """Entries may share a trial, which is done once."""
        settled = {
            f"{part}/{name}"
            for part in (RECORDS, DUBS)
            for name in storage.list_files(storage.join(folder, part))
        }
        waiting: dict[str, list[Trial]] = defaultdict(list)
        for entry in self.entries:
            for trial in entry.trials:
                if not settled.issuperset(files := list(filter(None, (trial.record, trial.dub)))):
                    waiting[entry.pair.video.location].append(trial)
                    settled.update(files)
        return [Job(video, trials) for video, trials in waiting.items()]

    def _read(self, location: str) -> None:
        try:
            self._digests[location] = storage.digest(location)
        except Exception as error:  # each storage client has errors of its own
            self._problems[location] = one_line(error)

    def _entry(self, category: str, pair: Pair, system: System, counts: dict[str, int]) -> PlannedRow:
        for file in pair[:1] if system.label == REAL else pair:
            if file.location not in self._digests:
                problem = self._problems.get(file.location, f"{file.name}: no such file")
                return PlannedRow(category, pair, system, error=problem)
        common = self._method, self._digests[pair.video.location], system.key
        if system.label == REAL:
            return PlannedRow(category, pair, system, (Trial(storage.fingerprint(common)),))
        sound = self._digests[pair.audio.location]
        views = FrameSampling(
            counts, phase=int(sound[:4], 16) / 16**4
        )  # pairs that share a video show other frames
        dub = Trial(storage.fingerprint(common, sound, counts), system.key, pair.audio.location, views)
        return PlannedRow(
            category, pair, system, (dub, Trial(storage.fingerprint(common, "silence"), system.key))
        )


def _view_counts(panel: Scorers, category: Category) -> dict[str, int]:
    """Enough frames of each pair. A power of two, so one more pair seldom redoes all."""
    if len({pair.video for pair in category.pairs}) < FEWEST_VIDEOS:
        return {}
    wanted = {
        lens.key: WANTED_ROWS * lens.dimensions / len(category.pairs) for lens in panel.feature_extractors
    }
    return {key: 2 ** max(math.ceil(math.log2(count)), 0) for key, count in wanted.items()}
