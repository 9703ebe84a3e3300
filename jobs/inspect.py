"""Show what a dataset holds."""

import argparse
import json
from typing import Any

from jobs import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    from pipelines.dataset.overview import overview
    from pipelines.dataset.store import Dataset

    figures = overview(Dataset.open(args.dataset))
    if args.json:
        print(json.dumps(figures, indent=1))
    else:
        print_overview(figures)
    return command.DONE


def print_overview(figures: dict[str, Any]) -> None:
    print("Dataset {location}: {crop_size} px {geometry} crops, fingerprint {fingerprint}".format(**figures))
    for split, totals in figures["splits"].items():
        needed = (
            "  training needs some: add videos, or use --splits"
            if split != "test" and not totals["clips"]
            else ""
        )
        print(f"  {split:5} {totals['clips']:7} clips {totals['hours'] * 60:9.1f} min{needed}")
    if figures["rejects"]:
        print(f"Rejected, as listed in {figures['rejects_table']}:")
    for reason, count in figures["rejects"].items():
        print(f"  {count:7} {reason}")


if __name__ == "__main__":
    command.main(__name__)
