"""What a benchmark compares, and the networks that score it."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from lipsync_models.generator import Generator
from lipsync_models.lips import Lips
from lipsync_models.obamanet import ObamaNet
from pipelines import storage
from pipelines.dubbing.engines import load_engine_model
from pipelines.evaluation import metric_table
from pipelines.evaluation.config import EvaluationConfig
from pipelines.faces.model_files import load_face_models, load_lip_mesh
from pipelines.metrics.feature_extractors import load_dinov2, load_inception
from pipelines.metrics.lse import load_syncnet
from pipelines.metrics.measurement import Scorers
from pipelines.metrics.sync_scorers import load_lips_scorer, load_sync_scorer
from pipelines.model_store.references import BUILT_IN, LoadedModel

REAL, UNDUBBED = "real", "undubbed"


@dataclass(frozen=True)
class System:
    label: str
    model: LoadedModel[Generator | Lips | ObamaNet] | None = None

    @property
    def key(self) -> str:
        """The same weights have the same key, however they were named."""
        return self.model.digest if self.model else self.label


@dataclass(frozen=True)
class ScorerIdentity:
    name: str
    lineage: frozenset[str] = frozenset()

    def is_independent_of(self, system: System) -> bool:
        return not (system.model and self.lineage & system.model.lineage)


def load_systems(references: Sequence[str]) -> list[System]:
    """The real videos, the undubbed ones and each model, whose label is the shortest that tells it apart."""
    models: dict[str, LoadedModel[Generator | Lips | ObamaNet]] = {}
    for reference in references:
        model = load_engine_model(reference)
        name = "built-in" if reference == BUILT_IN else storage.absolute(reference)
        name = name if storage.is_local(name) else name.partition("?")[0]  # a query may hold a signature
        name = model.version.removeprefix("models:/") if model.version else name
        models[name if models.get(name, model).digest == model.digest else f"{name} {model.digest}"] = model
    taken = [REAL, UNDUBBED, *models]
    named = (System(name if model.version else _tail(name, taken), model) for name, model in models.items())
    return [System(REAL), System(UNDUBBED), *named]


def load_scorers(request: EvaluationConfig) -> Scorers:
    lenses = (("dinov2", load_dinov2, request.dinov2), ("fid", load_inception, request.inception))
    return Scorers(
        syncnet=load_syncnet(request.syncnet) if request.syncnet else None,
        expert=load_sync_scorer(request.expert) if request.expert else None,
        lips=load_lips_scorer(request.face_models),
        face_models=load_face_models(request.face_models),
        lip_mesh=load_lip_mesh(request.face_models),
        feature_extractors=[load(copy) for name, load, copy in lenses if copy or name in request.frechet],
    )


def scorer_identities(panel: Scorers) -> dict[str, ScorerIdentity]:
    """By `Figure.measured_by`."""
    critics = {metric_table.LIPS: panel.lips, metric_table.EXPERT: panel.expert}
    return {
        **{name: ScorerIdentity(name) for name in (metric_table.MESH, metric_table.PIXELS)},
        **{role: ScorerIdentity(critic.name, critic.lineage) for role, critic in critics.items() if critic},
        **({metric_table.SYNCNET: ScorerIdentity(panel.syncnet.name)} if panel.syncnet else {}),
        **{lens.key: ScorerIdentity(lens.name) for lens in panel.feature_extractors},
    }


def _tail(location: str, everyone: Sequence[str]) -> str:
    parts, others = location.split("/"), [f"/{name}" for name in everyone if name != location]
    tails = (posixpath.join(*parts[-count:]) for count in range(1, len(parts) + 1))
    return next((tail for tail in tails if not any(other.endswith(f"/{tail}") for other in others)), location)
