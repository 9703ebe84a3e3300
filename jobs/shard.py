"""Turn a folder of videos into a Parquet dataset of face tracks."""

import argparse
import time

from jobs import command
from jobs.inspect import print_overview


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("videos", metavar="VIDEOS", help="a folder of videos, flat or laid out like LRS2")
    parser.add_argument("dataset", metavar="DATASET", help="the folder to write; a rerun adds what is new")
    parser.add_argument(
        "--splits",
        metavar="FOLDER",
        help="holds train.txt, val.txt and test.txt; unlisted videos are left out",
    )
    parser.add_argument(
        "--crop-size",
        type=int,
        default=96,
        metavar="N",
        help="96 for small and paper (default); 192, 256, ... for hd",
    )
    parser.add_argument(
        "--workers", type=command.positive(int), metavar="N", help="default: one for each CPU"
    )
    command.add_face_models(parser)


def run(args: argparse.Namespace) -> int:
    from pipelines.dataset.overview import overview
    from pipelines.dataset.sharding import shard
    from pipelines.errors import LipsyncError

    result = shard(args.videos, args.dataset, args.splits, args.crop_size, args.workers, args.face_models)
    seconds = time.time() - command.STARTED
    if result.new_videos:
        rate = result.new_frames / seconds
        print(
            f"Sharded {result.new_videos} videos in {seconds:.0f} s: "
            f"{result.new_frames} frames, {rate:.0f} frames/s"
        )
    else:
        print("No new videos")
    print_overview(overview(result.dataset))
    if not any(shard.clips for shard in result.dataset.shards):
        raise LipsyncError(f"{args.videos}: none of its videos is usable")
    return command.DONE


if __name__ == "__main__":
    command.main(__name__)
