"""What a run keeps: its settings, and the files of its latest and its best checkpoint."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lipsync_models.speech_encoder import EARLIER_FEATURES
from lipsync_models.weights import KINDS
from pipelines import storage
from pipelines.errors import LipsyncError, UnusableFile
from pipelines.model_store.references import weight_file
from pipelines.training.checkpoint import Checkpoint
from pipelines.training.report import Saved
from pipelines.utils.redaction import redact

RECORD, CHECKPOINT, BEST, TEACHER = "run.json", "checkpoint.safetensors", "best", "teacher"
_RAY_SCRATCH = re.compile(r"\.ray-[0-9a-f]{32}")


@dataclass(frozen=True)
class RunRecord:
    settings: dict[str, Any]
    """Those that decide what is learnt, by the name of their option."""
    dataset_fingerprint: str
    mlflow_run: str = ""
    registered: dict[str, str] = field(default_factory=dict)
    """Each `--register` that has been done, with its version."""
    lineage: list[str] = field(default_factory=list)
    """For the run's weight files: see `references.Model`."""
    speech_features: str = EARLIER_FEATURES
    """Those of a lips run. Records of 0.7.0 do not name them, and all had these."""

    def refuse_changes(self, settings: Mapping[str, Any], folder: str) -> None:
        def shown(value: object) -> str:
            return "not given" if value is None else str(value)

        changed = [
            name
            for name in {**self.settings, **settings}
            if _plain(settings.get(name)) != _plain(self.settings.get(name))
        ]
        changes = [
            f"{name} was {shown(self.settings.get(name))}, and is {shown(settings.get(name))}"
            for name in (["the model"] if "the model" in changed else changed)
        ]
        if changes:
            teacher = f" (its expert is in {storage.join(folder, TEACHER)})" * (changed == ["--expert"])
            raise LipsyncError(
                f"{folder} holds a run with other settings: {'; '.join(changes)}. "
                f"Resume it with its own{teacher}, or choose another --out (and --init to build on it)"
            )


def _plain(setting: object) -> object:
    """Records of 0.7.0 hold the URL of `--init` with its password."""
    return redact(setting) if isinstance(setting, str) else setting


_RECORD = TypeAdapter(RunRecord)


@dataclass(frozen=True)
class RunFolder:
    location: str
    lease: storage.Lease | None = None
    """Nothing is written once another command has taken it over."""

    def earlier_run(self) -> tuple[RunRecord | None, Checkpoint | None]:
        """Weights that no checkpoint accounts for are refused, not overwritten."""
        is_recorded = storage.exists(path := self._path(RECORD))
        checkpoint = self.checkpoint() if is_recorded else None
        if not checkpoint and (self._holds_a_model() or self._holds_a_model(BEST)):
            raise LipsyncError(
                f"{self.location} already holds a trained model; "
                "choose another --out (and --init to build on it)"
            )
        try:
            return _RECORD.validate_json(storage.read_text(path)) if is_recorded else None, checkpoint
        except ValidationError as error:
            raise UnusableFile(path, "not the record of a lipsync run", "choose another --out") from error

    def checkpoint(self) -> Checkpoint | None:
        """The latest. The best one is written just before it, and so may be all that there is."""
        folder = self.location if self._holds_a_model() else self._path(BEST)
        there = storage.exists(location := storage.join(folder, CHECKPOINT))
        return Checkpoint.read(location) if there else None

    def keep_expert(self, content: bytes) -> None:
        """The file that a generator's --expert names may be gone, or trained further, when it resumes."""
        self._write(weight_file(self._path(TEACHER), "expert"), content)

    def write_record(self, record: RunRecord) -> None:
        self._write(self._path(RECORD), _RECORD.dump_json(record, indent=1))

    def save(self, latest: Saved, best: Saved | None, notes: Mapping[str, object]) -> None:
        """Each file appears whole. The best comes first, as the latest counts on it."""
        files = _files(self._path(BEST), best, notes) if best else {}
        files |= _files(self.location, latest, notes)
        if latest.standing.progress == 1:  # such a checkpoint says that all else is there
            files = dict(sorted(files.items(), key=lambda file: file[0].endswith(CHECKPOINT)))
        for location, content in files.items():
            self._write(location, content)

    def clear_leftovers(self) -> None:
        """Those of a command that was killed."""
        for name in {name.partition("/")[0] for name in storage.list_files(self.location)}:
            if _RAY_SCRATCH.fullmatch(name):
                storage.remove(self._path(name))
        for folder in (self.location, self._path(BEST)):
            storage.remove_abandoned_drafts(folder)

    def _write(self, location: str, content: bytes) -> None:
        if self.lease:
            self.lease.require()
        storage.write_bytes(location, content)

    def _holds_a_model(self, *inner: str) -> bool:
        files = (weight_file(self._path(*inner), kind) for kind in KINDS)
        return any(map(storage.exists, (self._path(*inner, CHECKPOINT), *files)))

    def _path(self, *names: str) -> str:
        return storage.join(self.location, *names)


def _files(folder: str, saved: Saved, notes: Mapping[str, object]) -> dict[str, bytes]:
    standing = saved.standing
    summary = {
        "steps": standing.step,
        "finished": standing.progress == 1,
        "validated_step": standing.latest.step,
        "best_step": standing.best.step,
        **standing.latest.metrics,
        **{f"initial_{name}": value for name, value in standing.initial.metrics.items()},
        **notes,
    }
    return {
        storage.join(folder, CHECKPOINT): saved.checkpoint,
        **{weight_file(folder, kind): content for kind, content in saved.weight_files.items()},
        **({storage.join(folder, "samples.png"): saved.samples_png} if saved.samples_png else {}),
        storage.join(folder, "summary.json"): json.dumps(summary, indent=1).encode(),
    }
