"""The Ray worker of an evaluation. It fetches and stores files, and leaves all decoding to its processor."""

from dataclasses import dataclass
from pathlib import Path

from pipelines import storage
from pipelines.errors import LipsyncError
from pipelines.evaluation.records import Trial
from pipelines.runtime.isolation import IsolatedProcess
from pipelines.storage.workspace import Workspace, temporary_workspace


@dataclass(frozen=True)
class EvaluationJob:
    """The unfinished trials of one video. They run together, so the video is fetched and tracked once."""

    video: str
    trials: list[Trial]


class EvaluationWorker:
    """Runs jobs, and stores their dubs and records in the evaluation's folder.

    `make_processor` is a pickled function that returns an `EvaluationProcessor`. Only the isolated process
    unpickles it, so the worker itself never imports torch.
    """

    def __init__(self, folder: str, make_processor: bytes, time_limit: float) -> None:
        self._folder = folder
        self._processor = IsolatedProcess(make_processor, time_limit)
        self._processor.start()

    def __call__(self, job: EvaluationJob) -> dict[str, LipsyncError]:
        """Run each trial of a job, and return the errors of those that failed, by the trial's key."""
        errors = {}
        with temporary_workspace() as workspace:
            tracks = workspace.local_path_for("tracks.npz")
            for trial in job.trials:
                try:
                    self._run_trial(trial, job.video, tracks, workspace)
                except Exception as error:
                    errors[trial.key] = workspace.failure(error)
        return errors

    def _run_trial(self, trial: Trial, video: str, tracks: Path, workspace: Workspace) -> None:
        dub = workspace.local_path_for("its dub.mp4")  # error messages call the file by this name
        audio = workspace.fetch(trial.audio) if trial.audio else None
        record = self._processor.call("run_trial", trial, workspace.fetch(video), audio, tracks, dub)
        workspace.require_unchanged()
        if trial.dub_path:
            storage.upload(dub, storage.join(self._folder, trial.dub_path))
        dub.unlink(missing_ok=True)
        # The record is written last, because it marks the trial as done.
        storage.write_bytes(storage.join(self._folder, trial.record_path), record)
