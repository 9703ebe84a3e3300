"""Add up the ratings that the viewers of a study exported."""

import argparse
import json
import sys
from typing import Any

from jobs import command
from pipelines.errors import LipsyncError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("evaluation", metavar="EVALUATION", help="the folder that `lipsync study` was given")
    parser.add_argument("exports", nargs="+", metavar="EXPORT", help="a viewer's file, or a folder of them")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    from pipelines.evaluation.study.exports import read_exports
    from pipelines.evaluation.study.tally import tally

    figures = tally(read_exports(args.evaluation, args.exports))
    for location, cause in figures["refused"].items():
        print(f"Refused {location}: {cause}", file=sys.stderr)
    if not figures["studies"]:
        raise LipsyncError(f"there are no ratings to tally ({_counts(figures)})")
    if args.json:
        print(json.dumps(figures, indent=1))
    else:
        _print_tally(figures)
    return command.SOME_FAILED if figures["refused"] else command.DONE


def _counts(figures: dict[str, Any]) -> str:
    return ", ".join(f"{len(figures[fate])} {fate}" for fate in ("counted", "repeated", "refused"))


def _print_tally(figures: dict[str, Any]) -> None:
    from pipelines.evaluation.study.intervals import FEWEST_PAIRS, FEWEST_VIEWERS

    for study in figures["studies"]:
        print(f"Study {study['study']}")
        for title, group in [*study["categories"].items(), ("All categories", study["all"])]:
            counts = "viewers {viewers}, pairs {pairs}, ratings of each system {ratings}".format(**group)
            print(f"\n{title}: {counts}")
            print(f"  {'sync':18}{'quality':18}{'overall':18}{'preference':18}system")
            for system, means in group["systems"].items():
                print(f"  {''.join(_cell(name, **mean) for name, mean in means.items())}{system}")
        print()
    print(f"95% intervals need {FEWEST_VIEWERS} viewers, {FEWEST_PAIRS} pairs, and answers that differ.")
    for location, counted in figures["repeated"].items():
        print(f"Repeated {location}: its viewer is counted from {counted}")
    print(f"Exports: {_counts(figures)}")


def _cell(name: str, mean: float, interval: tuple[float, float] | None) -> str:
    shown = ("{:.0%}" if name == "preference" else "{:.2f}").format
    return (shown(mean) + (f" ({'-'.join(map(shown, interval))})" if interval else "")).ljust(18)


if __name__ == "__main__":
    command.main(__name__)
