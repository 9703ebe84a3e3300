"""Turn a folder of videos into a Parquet dataset of talking faces."""

import argparse
import sys
import time
from dataclasses import fields

from jobs import command
from jobs.inspect import print_overview
from lipsync_models.crops import GEOMETRIES
from pipelines.dataset.curation.config import CHECKS, TIME_LIMIT, CurationConfig
from pipelines.errors import LipsyncError
from pipelines.faces.detectors import DETECTORS

_MOST_NAMED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    count, number, add = command.positive(int), command.positive(float), parser.add_argument
    add("videos", metavar="VIDEOS", help="a folder of videos, flat or laid out like LRS2")
    add("dataset", metavar="DATASET", help="the folder to write; a rerun does what is new or changed")
    add(
        "--splits",
        metavar="FOLDER",
        help="holds train.txt, val.txt and test.txt; unlisted videos are left out",
    )
    add("--crop-size", type=int, metavar="N", help="96 for small and paper (default); 192, 256, ... for hd")
    add(
        "--geometry",
        choices=GEOMETRIES,
        help="box is for fine-tuning the Wav2Lip authors' checkpoints (default: rigid)",
    )
    add(
        "--prune",
        action="store_true",
        help="remove the rows of videos that are no longer in VIDEOS, or in the lists",
    )
    add("--retry", action="store_true", help="look again at the videos that gave no clip")
    add("--workers", type=count, metavar="N", help="default: one for each CPU")
    command.add_time_limit(add, TIME_LIMIT, "a video is rejected")
    command.add_face_models(parser)
    add = parser.add_argument_group(
        "curation", "The dataset remembers these; giving one redoes VIDEOS."
    ).add_argument
    add(
        "--detector",
        choices=DETECTORS,
        help=f"retinaface needs its extra (default: {CurationConfig.detector})",
    )
    add(
        "--smallest-face",
        type=count,
        metavar="PX",
        help=f"forehead to chin (default: {CurationConfig.smallest_face})",
    )
    add("--furthest-turn", type=number, metavar="DEGREES", help=f"default: {CurationConfig.furthest_turn:g}")
    add(
        "--unchecked",
        nargs="*",
        choices=CHECKS,
        metavar="CHECK",
        help=f"switch off any of: {', '.join(CHECKS)}",
    )


def run(args: argparse.Namespace) -> int:
    from pipelines.dataset.build.sharding import ShardingConfig, shard
    from pipelines.dataset.overview import overview

    if args.unchecked is not None:
        args.unchecked = tuple(sorted(set(args.unchecked)))
    args.curation = {
        each.name: value for each in fields(CurationConfig) if (value := getattr(args, each.name)) is not None
    }
    result = shard(ShardingConfig(**{each.name: getattr(args, each.name) for each in fields(ShardingConfig)}))
    seconds = time.time() - command.STARTED
    if result.new_videos:
        rate = result.new_frames / seconds
        print(
            f"Sharded {result.new_videos} videos in {seconds:.0f} s: "
            f"{result.new_frames} frames, {rate:.0f} frames/s"
        )
    else:
        print("No new videos")
    if result.gone:
        fate = "were removed" if args.prune else "stay, unless --prune is given"
        print(f"{result.gone} videos are gone or no longer listed; their rows {fate}")
    print_overview(overview(result.dataset))
    for reject in result.transcript_faults[:_MOST_NAMED]:
        print(f"{reject.source}: {reject.reason} ({reject.detail})", file=sys.stderr)
    for reject in result.unread[:_MOST_NAMED]:
        print(
            f"{reject.source} is left for the next run: {reject.detail}",
            file=sys.stderr,
        )
    if not result.dataset.shards and not args.prune and not result.unread:
        raise LipsyncError(f"{args.videos}: none of its videos is usable")
    return command.SOME_FAILED if result.unread else command.DONE


if __name__ == "__main__":
    command.main(__name__)
