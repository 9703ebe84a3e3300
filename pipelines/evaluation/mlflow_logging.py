"""An evaluation's run in MLflow. It is logged once all is stored, so no server can cost any work."""

import re
from collections.abc import Mapping, Sequence

from pipelines.evaluation.results import Results
from pipelines.model_store import runs

EXPERIMENT = "lipsync-evaluations"


def log_run(
    results: Results, parameters: Mapping[str, str], files: Mapping[str, bytes], started: float
) -> str | None:
    """The run's id, if the store could be reached."""
    plain = _plain([*results.categories, *(system.label for system in results.systems)])
    named = {f"model {plain[each.label]}": each.model.name for each in results.systems if each.model}
    named |= {f"scorer {role}": scorer.name for role, scorer in results.scorers.items()}

    def link_models(run_id: str) -> None:
        from pipelines.model_store import registry  # MLflow takes seconds to import

        for system in results.systems:
            if system.model and system.model.version:
                registry.link_evaluation(system.model.version, run_id, parameters["benchmark"])

    metrics = _metrics(results, plain)
    return runs.log_finished_run(
        EXPERIMENT, {**parameters, **named}, metrics, files.items(), started, link_models
    )


def _metrics(results: Results, plain: Mapping[str, str]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for category in results.categories:
        for system in results.systems:
            metrics[f"{plain[category]}/{plain[system.label]}/failed"] = results.failed(
                category, system.label
            )
    for each in results.summaries:
        if each.value is not None:
            figure = each.figure if each.independent else f"{each.figure}_not_independent"
            metrics[f"{plain[each.category]}/{plain[each.system]}/{figure}"] = each.value
    return metrics


def _plain(names: Sequence[str]) -> dict[str, str]:
    """MLflow refuses many signs in a name. Names that differ in nothing else are numbered."""
    plain: dict[str, str] = {}
    for number, name in enumerate(dict.fromkeys(names)):
        simple = re.sub(r"[^\w-]", "-", name)
        plain[name] = f"{simple} {number}" if simple in plain.values() else simple
    return plain
