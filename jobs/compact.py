"""Merge a dataset's small shards."""

import argparse

from jobs import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `lipsync compact`."""
    parser.add_argument("dataset", metavar="DATASET", help="made by `lipsync shard`")
    parser.add_argument(
        "--forget",
        action="store_true",
        help="also delete all earlier versions; a run that started on one can then not go on",
    )
    parser.add_argument(
        "--workers", type=command.positive(int), metavar="N", help="default: one for each CPU"
    )


def run(args: argparse.Namespace) -> int:
    """Compact the dataset, print what changed, and return the exit status."""
    from pipelines.dataset.build.publishing import compact

    before, after = compact(args.dataset, args.forget, args.workers)
    if after == before:
        print("No shards need merging")
    else:
        print(f"Merged {len(before.shards)} shards into {len(after.shards)}: version {after.fingerprint}")
    if args.forget:
        print("Earlier versions are deleted")
    return command.DONE


if __name__ == "__main__":
    command.main(__name__)
