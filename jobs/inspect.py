"""Show what a dataset holds, and write a page of samples."""

import argparse
import json
import sys
from typing import Any

from jobs import command
from pipelines.errors import LipsyncError, one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET")
    parser.add_argument("--json", action="store_true", help="print JSON, and write a page only with --page")
    parser.add_argument("--page", metavar="FILE", help="the page to write (default: DATASET/report.html)")


def run(args: argparse.Namespace) -> int:
    from pipelines.dataset.overview import overview
    from pipelines.dataset.page import write_page
    from pipelines.dataset.store import PAGE, Dataset

    figures = overview(dataset := Dataset.open(args.dataset))
    if args.json:
        if args.page:
            write_page(dataset, figures, args.page)
        print(json.dumps(figures, indent=1))
        return command.DONE
    print_overview(figures)
    try:
        write_page(dataset, figures, page := args.page or dataset.path(PAGE))
        print(f"Samples: {page}")
    except (OSError, LipsyncError) as error:
        if args.page:
            raise
        print(f"No page was written ({one_line(error)}); --page names another place", file=sys.stderr)
    return command.DONE


def print_overview(figures: dict[str, Any]) -> None:
    from lipsync_models.timing import FPS

    print("Dataset {location}: {crop_size} px {geometry} crops, version {fingerprint}".format(**figures))
    print("           hours    clips   videos speakers   shards")
    for split, totals in figures["splits"].items():
        needed = "  training needs some: add videos, or use --splits" * (
            split != "test" and not totals["clips"]
        )
        counts = "".join(f"{totals[name]:9}" for name in ("clips", "videos", "speakers", "shards"))
        print(f"  {split:5}{totals['hours']:9.3f}{counts}{needed}")
    offsets = figures["offsets"]
    print(
        "Offsets: {in_step} videos in step, {corrected} corrected, {unsure} left alone as unsure, "
        "{unmeasured} not measured".format(**offsets)
    )
    if offsets["corrected"]:
        print("  sound late by " + ", ".join(f"{ms} ms: {count}" for ms, count in offsets["by_ms"].items()))
    if any((transcripts := figures["transcripts"]).values()):
        print("Transcripts: {timed} videos timed, in {cues} cues; {untimed} untimed".format(**transcripts))
    if figures["rejects"]:
        print(f"Dropped, as listed in {figures['rejects_table']}:")
        print("   videos   seconds")
    for reason, count in figures["rejects"].items():
        frames = figures["rejected_frames"][reason]
        print(f"{count:9} {f'{frames / FPS:.1f}' if frames else '':>9}  {reason}")


if __name__ == "__main__":
    command.main(__name__)
