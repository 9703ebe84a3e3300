"""A benchmark's worker. It fetches and stores; whatever decodes a file is left to its isolated examiner."""

from dataclasses import dataclass
from pathlib import Path

from pipelines import storage
from pipelines.errors import LipsyncError
from pipelines.evaluation.records import Trial
from pipelines.runtime.isolation import IsolatedProcess
from pipelines.storage.workspace import Workspace, temporary_workspace


@dataclass(frozen=True)
class Job:
    video: str
    trials: list[Trial]


class Worker:
    def __init__(self, folder: str, examiner: bytes, time_limit: float) -> None:
        """`examiner` makes one, and is pickled: this process has no use for torch."""
        self._folder, self._examiner = folder, IsolatedProcess(examiner, time_limit)
        self._examiner.start()

    def __call__(self, job: Job) -> dict[str, LipsyncError]:
        """The errors, by the key of their trial."""
        errors = {}
        with temporary_workspace() as desk:
            tracks = desk.local_path_for("tracks.npz")
            for trial in job.trials:
                try:
                    self._try(trial, job.video, tracks, desk)
                except Exception as error:
                    errors[trial.key] = desk.failure(error)
        return errors

    def _try(self, trial: Trial, video: str, tracks: Path, desk: Workspace) -> None:
        """The record comes last: until it is there, the trial is not done."""
        dub, audio = desk.local_path_for("its dub.mp4"), desk.fetch(trial.audio) if trial.audio else None
        record = self._examiner.call("examine", trial, desk.fetch(video), audio, tracks, dub)
        desk.require_unchanged()
        if trial.dub:
            storage.upload(dub, storage.join(self._folder, trial.dub))
        dub.unlink(missing_ok=True)
        storage.write_bytes(storage.join(self._folder, trial.record), record)
