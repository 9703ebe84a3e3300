"""What `mlflow.pyfunc.load_model` runs. MLflow copies this file into each model version."""

from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
import torch

from lipsync_models import weights
from lipsync_models.expert import Expert
from lipsync_models.layers import lower_half, to_faces
from lipsync_models.reader import Reader
from pipelines import storage
from pipelines.api import Dubber, LipsyncError, Script, load_dubber, load_voice
from pipelines.speech.narration import narrate
from pipelines.speech.script import read_script


class LipsyncModel(mlflow.pyfunc.PythonModel):
    """An expert scores `crops` and `mels`, and a voice speaks rows of `text` into a WAV `outfile`.

    The others dub rows of `video`, `audio` and `outfile`.
    """

    def load_context(self, context: Any) -> None:
        self._file = context.artifacts["weights"]
        self._network = weights.load(Path(self._file))
        self._dubber: Dubber | None = None

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        if isinstance(self._network, Expert):
            return self._score(self._network, model_input)
        rows = model_input.explode(list(model_input.columns))  # MLflow makes one row of a dict of lists
        return self._speak(rows) if isinstance(self._network, Reader) else self._dub(rows)

    def _speak(self, rows: pd.DataFrame) -> pd.DataFrame:
        voice, results = load_voice(self._file), []
        for row in rows.itertuples():
            if not row.outfile.lower().endswith(".wav"):
                raise LipsyncError(f"{row.outfile}: a voice writes .wav files")
            with storage.publishing(row.outfile) as draft:
                spoken = narrate(read_script(Script(row.text), voice).lines, voice, draft, lambda: None)
            results.append({"outfile": row.outfile, "seconds": spoken[-1].end})
        return pd.DataFrame(results)

    def _dub(self, rows: pd.DataFrame) -> pd.DataFrame:
        self._dubber = self._dubber or load_dubber(self._file)
        results = []
        for row in rows.itertuples():
            dub = self._dubber.dub(row.video, row.audio, row.outfile)
            results.append({"outfile": row.outfile, "frames": dub.frames, "frames_dubbed": dub.frames_dubbed})
        return pd.DataFrame(results)

    @torch.inference_mode()
    def _score(self, expert: Expert, inputs: dict[str, Any]) -> Any:
        mouths = lower_half(to_faces(torch.tensor(inputs["crops"])))
        return expert.probability(mouths, torch.tensor(inputs["mels"])).numpy()


mlflow.models.set_model(LipsyncModel())
