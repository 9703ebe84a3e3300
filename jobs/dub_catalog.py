"""Dub every row of a manifest, on Ray."""

import argparse
import sys
from collections import Counter

from jobs import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("manifest", metavar="MANIFEST", help="a CSV with the columns id, video and audio")
    parser.add_argument("--out", required=True, metavar="FOLDER", help="gets ID.mp4 and results.parquet")
    command.add_dubbing_model(parser)
    parser.add_argument("--redo", choices=["stale"], help="also replace outputs that another model made")
    parser.add_argument(
        "--workers",
        type=command.positive(int),
        metavar="N",
        help="default: one for each CPU, and at most four for each GPU",
    )
    command.add_subtitles(parser.add_argument)
    command.add_face_models(parser)


def run(args: argparse.Namespace) -> int:
    from pipelines.dubbing.catalog import dub_catalog

    command.print_store()
    catalog = dub_catalog(
        args.manifest,
        args.out,
        args.model,
        args.redo == "stale",
        args.workers,
        args.face_models,
        args.subtitles,
    )
    counts = Counter(result.status for result in catalog.results)
    for result in catalog.results:
        if result.error:
            print(f"failed {result.id}: {result.error}", file=sys.stderr)
    print(", ".join(f"{count} {status}" for status, count in counts.items()) + f": {catalog.table}")
    if counts["stale"]:
        print("  stale outputs were made by another model; --redo stale replaces them")
    print(f"MLflow run: {catalog.mlflow_run}")
    return command.SOME_FAILED if counts["failed"] else command.DONE


if __name__ == "__main__":
    command.main(__name__)
