"""Run the whole chain, briefly, on a folder of videos."""

import argparse

from jobs import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "videos", metavar="VIDEOS", help="a folder with at least two videos of someone talking"
    )
    parser.add_argument(
        "--out", default="demo", metavar="FOLDER", help="each run makes a folder in here (default: demo)"
    )
    parser.add_argument(
        "--steps", type=command.positive(int), default=400, metavar="N", help="for each model (default: 400)"
    )


def run(args: argparse.Namespace) -> int:
    from pipelines.demo import run_demo

    command.print_store()
    catalog = run_demo(args.videos, args.out, args.steps, announce=lambda stage: print(stage, flush=True))
    for result in catalog.results:
        print(f"  {result.error or result.output}")
    print("This was a smoke run: so brief a training blurs the mouth. The README has the full commands.")
    return command.SOME_FAILED if any(result.error for result in catalog.results) else command.DONE


if __name__ == "__main__":
    command.main(__name__)
