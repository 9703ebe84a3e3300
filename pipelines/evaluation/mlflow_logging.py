"""Logging an evaluation to MLflow. This happens after all is stored, so a failing server loses no work."""

import re
from collections.abc import Mapping, Sequence

from pipelines.evaluation.results import EvaluationResults
from pipelines.model_store import runs

EXPERIMENT = "lipsync-evaluations"


def log_evaluation(
    results: EvaluationResults, folder: str, benchmark: str, files: Mapping[str, bytes], started: float
) -> str | None:
    """Log a run and link the registered models to it. Return its id, or None if MLflow cannot be reached."""
    safe_names = _mlflow_safe_names([*results.categories, *(system.label for system in results.systems)])
    parameters = {
        "out": folder,
        "benchmark": benchmark,
        "categories": ", ".join(results.categories),
        **{f"model {safe_names[each.label]}": each.model.name for each in results.systems if each.model},
        **{f"scorer {role}": scorer.name for role, scorer in results.scorers.items()},
    }

    def link_models(run_id: str) -> None:
        from pipelines.model_store import registry  # MLflow takes seconds to import

        for system in results.systems:
            if system.model and system.model.version:
                registry.link_evaluation(system.model.version, run_id, benchmark)

    metrics = _metrics(results, safe_names)
    return runs.log_finished_run(EXPERIMENT, parameters, metrics, files.items(), started, link_models)


def _metrics(results: EvaluationResults, safe_names: Mapping[str, str]) -> dict[str, float]:
    """Return the metrics under names of the form `CATEGORY/SYSTEM/METRIC`."""
    metrics: dict[str, float] = {
        f"{safe_names[category]}/{safe_names[system.label]}/failed": results.failure_count(
            category, system.label
        )
        for category in results.categories
        for system in results.systems
    }
    for summary in results.summaries:
        if summary.value is not None:
            name = summary.metric if summary.independent else f"{summary.metric}_not_independent"
            metrics[f"{safe_names[summary.category]}/{safe_names[summary.system]}/{name}"] = summary.value
    return metrics


def _mlflow_safe_names(names: Sequence[str]) -> dict[str, str]:
    """Map each name to one without the characters that MLflow refuses. Names that collide are numbered."""
    safe_names: dict[str, str] = {}
    for number, name in enumerate(dict.fromkeys(names)):
        safe = re.sub(r"[^\w-]", "-", name)
        safe_names[name] = f"{safe} {number}" if safe in safe_names.values() else safe
    return safe_names
