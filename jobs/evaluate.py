"""Dub a benchmark with some models, and compare them with the real and the undubbed videos, on Ray."""

import argparse
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from jobs import command, evaluation_options

if TYPE_CHECKING:
    from pipelines.evaluation.metric_table import Metric
    from pipelines.evaluation.results import Results, Summary
    from pipelines.evaluation.run import EvaluationSummary

_SHOWN_FAILURES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        action="append",
        metavar="REF",
        help=f"{command.REF_HELP}; repeat it to compare (default: builtin:lips)",
    )
    parser.add_argument("--out", required=True, metavar="FOLDER", help="gets tables, dubs and report.html")
    parser.add_argument("--json", action="store_true", help="print JSON")
    evaluation_options.add_benchmark(parser)


def run(args: argparse.Namespace) -> int:
    from pipelines.evaluation.run import EvaluationRun
    from pipelines.evaluation.systems import load_systems
    from pipelines.model_store.references import BUILT_IN

    systems = load_systems(args.model or [BUILT_IN])
    finished = EvaluationRun(evaluation_options.request_from(args)).run(systems)
    if args.json:
        print(json.dumps(as_json(finished), indent=1))
    else:
        print_evaluation(finished)
    return status(finished)


def status(finished: "EvaluationSummary") -> int:
    return command.SOME_FAILED if any(row.error for row in finished.results.rows) else command.DONE


def as_json(finished: "EvaluationSummary") -> dict[str, Any]:
    results, named = finished.results, ("category", "video", "audio", "system", "error")
    return {
        "benchmark": finished.fingerprint,
        "folder": finished.folder,
        "mlflow_run": finished.mlflow_run,
        "models": {system.label: system.model.name for system in results.systems if system.model},
        "figures": list(map(asdict, results.summaries)),
        "failures": [{name: getattr(row, name) for name in named} for row in results.rows if row.error],
    }


def print_evaluation(
    finished: "EvaluationSummary", more: Mapping[str, Mapping[str, str]] | None = None
) -> None:
    """`more` has further lines for each table, with their cells by system."""
    from pipelines.evaluation.page import PAGE
    from pipelines.model_store.runs import redacted_store_uri

    results = finished.results
    labels = [system.label for system in results.systems]
    for category in results.categories:
        pairs = len(results.of(category, labels[0]))
        lines = [
            [f"{category}, {pairs} pairs", *labels, "scorer"],
            ["failed", *(str(results.failed(category, label)) for label in labels), ""],
            *(
                [name, *(cells.get(label, "") for label in labels), ""]
                for name, cells in (more or {}).items()
            ),
        ]
        for figure, cells in results.table(category):
            scorer = results.scorers[figure.measured_by].name
            lines.append([figure.key, *(_cell(figure, cell, pairs) for cell in cells), scorer])
        _print_table(lines)
    _print_notes(results)
    print(f"Report: {finished.folder}/{PAGE}")
    if finished.mlflow_run:
        print(f"MLflow run: {finished.mlflow_run}, in {redacted_store_uri()}")


def _cell(figure: "Metric", cell: "Summary | None", pairs: int) -> str:
    if not cell or cell.value is None:
        return "refused" if cell else ""
    reach = "" if cell.high is None else f" ±{cell.high - cell.value:.{figure.decimals}f}"
    fewer = f" ({cell.pairs})" * (cell.pairs < pairs)
    return "*" * (not cell.independent) + f"{cell.value:z.{figure.decimals}f}{reach}{fewer}"


def _print_table(lines: Sequence[Sequence[str]]) -> None:
    first, *widths, _ = (max(map(len, column)) for column in zip(*lines, strict=True))
    for name, *cells, scorer in lines:
        print("  ".join([name.ljust(first), *map(str.rjust, cells, widths), scorer]).rstrip())
    print()


def _print_notes(results: "Results") -> None:
    print("± is the reach of a 95% interval. Brackets count the pairs of a figure that not all have.")
    if not all(each.independent for each in results.summaries):
        print("* is not independent: the scorer drove this model, or taught it.")
    for note in dict.fromkeys(
        f"{s.figure} in {s.category} {s.refused}." for s in results.summaries if s.refused
    ):
        print(note)
    errors = list(dict.fromkeys(row.error for row in results.rows if row.error))
    for error in errors[:_SHOWN_FAILURES]:
        print(f"failed: {error}")
    if errors[_SHOWN_FAILURES:]:
        print(f"{len(errors) - _SHOWN_FAILURES} more errors are in the report.")


if __name__ == "__main__":
    command.main(__name__)
