"""The paper's ablation: train generators that differ only in their expert, and compare them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from pipelines import storage
from pipelines.evaluation.config import EvaluationConfig
from pipelines.evaluation.results import FORMAT, parquet
from pipelines.evaluation.run import EvaluationRun, EvaluationSummary
from pipelines.evaluation.systems import load_systems
from pipelines.runtime import cluster
from pipelines.training import request as training
from pipelines.training.ablation import train_variants

TABLE = "ablation.parquet"


@dataclass(frozen=True)
class Ablation:
    evaluation: EvaluationSummary
    accuracies: dict[str, float | None]
    """Of each variant's expert at telling off-sync sound, on real held-out faces."""


def ablate(
    names: Sequence[str], common: training.TrainingConfig, expert_steps: int | None, request: EvaluationConfig
) -> Ablation:
    """The benchmark is checked first, so that hours of training cannot end in a refusal."""
    benchmark = EvaluationRun(replace(request, out=storage.join(common.out, "evaluation")))
    with cluster.connect():
        outcomes = list(train_variants(list(dict.fromkeys(names)), common, expert_steps))
        finished = benchmark.run(load_systems([outcome.generator for outcome in outcomes]))
    accuracies, results = {outcome.name: outcome.accuracy for outcome in outcomes}, finished.results
    rows = [
        {"category": category, "variant": name, "off_sync_accuracy": accuracy}
        | {"failed": results.failed(category, name)}
        | {
            figure.key: next((c.value for c in cells if c and c.system == name), None)
            for figure, cells in results.table(category)
        }
        for category in results.categories
        for name, accuracy in accuracies.items()
    ]
    storage.write_bytes(
        storage.join(finished.folder, TABLE), parquet(pa.Table.from_struct_array(pa.array(rows)), FORMAT)
    )
    return Ablation(finished, accuracies)
