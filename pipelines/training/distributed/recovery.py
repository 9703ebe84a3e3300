"""Keeping a run going while workers die, and nodes leave and come back. Call it within `cluster.connect`."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from pipelines import storage
from pipelines.errors import InternalError, LostResource, log_traceback
from pipelines.runtime import cluster
from pipelines.runtime.pool import ATTEMPTS, WorkerLost
from pipelines.training.checkpoint import Checkpoint
from pipelines.training.distributed.launch import Attempt, NoRoom
from pipelines.training.distributed.worker_layout import Nodes, WorkerLayout
from pipelines.training.plan import TrainingPlan
from pipelines.training.recorder import Recorder
from pipelines.training.run_folder import RunFolder

_SECONDS_BETWEEN_CENSUSES = 2.0

Found = TypeVar("Found")


@dataclass
class Supervisor:
    plan: TrainingPlan
    full_crew: WorkerLayout
    folder: RunFolder
    recorder: Recorder
    interrupted: Callable[[], bool]
    _crowded: tuple[Nodes, int] | None = None
    """Nodes that other jobs use too, and the most workers to try on them."""

    def train_to_the_end(self) -> None:
        """Once interrupted, it saves and raises `KeyboardInterrupt`."""
        losses, has_lost_any = 0, False
        while True:
            failure = self._attempt(
                crew := self._wait_for(self._possible_crew, "No node is left that can train")
            )
            if self.recorder.is_finished:
                return
            if self.interrupted():
                raise KeyboardInterrupt
            start = self._wait_for(self._last_checkpoint, "The run folder cannot be reached")
            if start.standing.step > self.plan.start.standing.step:
                losses = 0
            self.plan = replace(self.plan, start=start)
            if isinstance(failure, NoRoom):
                self.recorder.say(f"Still waiting: {failure}; is the cluster busy?")
                if has_lost_any and crew.workers > 1:
                    self._crowded = cluster.node_resources(), crew.workers - 1
            elif failure:
                log_traceback(failure, "A worker")
                if (losses := losses + 1) == ATTEMPTS:
                    kind = InternalError if failure.trace else LostResource
                    error = kind(f"training failed {ATTEMPTS} times without a new checkpoint: {failure}")
                    error.trace = failure.trace
                    raise error
                self.recorder.say(f"Lost a worker, and going back to step {start.standing.step}: {failure}")
                cluster.wait_until_losses_are_known()
                has_lost_any = True

    def _attempt(self, crew: WorkerLayout) -> WorkerLost | None:
        """It is asked to save and stop when a node is about to go, or when more workers would fit."""
        self.recorder.begin(crew)
        execution = replace(self.plan.execution, passes=crew.passes)
        plan = replace(self.plan, execution=execution, loader_threads=crew.cpus_each if crew.on_gpus else 1)
        attempt, leaving = Attempt(plan, crew, self.folder.location), cluster.leaving_nodes()
        census_at, has_begun = time.monotonic(), False
        try:
            for reports in attempt.reports():
                self.recorder.record(reports)
                has_begun = has_begun or bool(reports)
                if self.interrupted():
                    if not has_begun:  # there is nothing to save
                        raise KeyboardInterrupt
                    attempt.ask_to_stop()
                elif time.monotonic() - census_at > _SECONDS_BETWEEN_CENSUSES:
                    census_at, possible = time.monotonic(), self._possible_crew() or crew
                    if possible.workers > crew.workers or cluster.leaving_nodes() - leaving:
                        attempt.ask_to_stop()
        except WorkerLost as failure:
            return failure
        return None

    def _wait_for(self, find: Callable[[], Found | None], lack: str) -> Found:
        if not (found := find()):
            self.recorder.say(f"{lack}; waiting")
        while not found:
            if self.interrupted():
                raise KeyboardInterrupt
            time.sleep(_SECONDS_BETWEEN_CENSUSES)
            found = find()
        return found

    def _possible_crew(self) -> WorkerLayout | None:
        nodes = cluster.node_resources()
        most = self._crowded[1] if self._crowded and self._crowded[0] == nodes else None
        return self.full_crew.on(nodes, self.plan.batch_size, most)

    def _last_checkpoint(self) -> Checkpoint | None:
        try:
            saved = self.folder.checkpoint()
        except Exception as error:  # each storage client has errors of its own
            if storage.is_transient(error):
                return None
            raise
        if not saved and self.recorder.standing.step > self.plan.start.standing.step:
            return None  # as when its disk is not mounted
        return saved or self.plan.start
