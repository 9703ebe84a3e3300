"""What `mlflow.pyfunc.load_model` runs. MLflow copies this file into each model version."""

from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
import torch

from lipsync_models import weights
from lipsync_models.expert import Expert
from lipsync_models.layers import lower_half, to_faces
from pipelines.api import Dubber, load_dubber


class LipsyncModel(mlflow.pyfunc.PythonModel):
    """An expert scores `crops` and `mels`; the others dub rows of `video`, `audio` and `outfile`."""

    def load_context(self, context: Any) -> None:
        self._file = context.artifacts["weights"]
        network = weights.load(Path(self._file))
        self._expert = network if isinstance(network, Expert) else None
        self._dubber: Dubber | None = None

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        return self._score(self._expert, model_input) if self._expert else self._dub(model_input)

    def _dub(self, rows: pd.DataFrame) -> pd.DataFrame:
        self._dubber = self._dubber or load_dubber(self._file)
        results = []
        for row in rows.explode(list(rows.columns)).itertuples():  # MLflow makes one row of a dict of lists
            dub = self._dubber.dub(row.video, row.audio, row.outfile)
            results.append({"outfile": row.outfile, "frames": dub.frames, "frames_dubbed": dub.frames_dubbed})
        return pd.DataFrame(results)

    @torch.inference_mode()
    def _score(self, expert: Expert, inputs: dict[str, Any]) -> Any:
        mouths = lower_half(to_faces(torch.tensor(inputs["crops"])))
        return expert.probability(mouths, torch.tensor(inputs["mels"])).numpy()


mlflow.models.set_model(LipsyncModel())
