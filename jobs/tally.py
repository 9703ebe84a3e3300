"""Add up the ratings that the viewers of a study exported."""

import argparse
import json
import sys
from typing import Any

from jobs import command
from pipelines.errors import LipsyncError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `lipsync tally`."""
    parser.add_argument("evaluation", metavar="EVALUATION", help="the folder that `lipsync study` was given")
    parser.add_argument("exports", nargs="+", metavar="EXPORT", help="a viewer's file, or a folder of them")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    """Tally the exports, print the means, and return the exit status."""
    from pipelines.evaluation.study.exports import read_exports
    from pipelines.evaluation.study.tally import tally

    report = tally(read_exports(args.evaluation, args.exports))
    for location, cause in report["refused"].items():
        print(f"Refused {location}: {cause}", file=sys.stderr)
    if not report["studies"]:
        raise LipsyncError(f"there are no ratings to tally ({_format_counts(report)})")
    if args.json:
        print(json.dumps(report, indent=1))
    else:
        _print_tally(report)
    return command.SOME_FAILED if report["refused"] else command.DONE


def _format_counts(report: dict[str, Any]) -> str:
    return ", ".join(f"{len(report[status])} {status}" for status in ("counted", "repeated", "refused"))


def _print_tally(report: dict[str, Any]) -> None:
    from pipelines.evaluation.study.tally import MIN_PAIRS, MIN_VIEWERS

    for study in report["studies"]:
        print(f"Study {study['study']}")
        for title, group in [*study["categories"].items(), ("All categories", study["all"])]:
            counts = "viewers {viewers}, pairs {pairs}, ratings of each system {ratings}".format(**group)
            print(f"\n{title}: {counts}")
            print(f"  {'sync':18}{'quality':18}{'overall':18}{'preference':18}system")
            for system, means in group["systems"].items():
                print(f"  {''.join(_format_cell(name, **mean) for name, mean in means.items())}{system}")
        print()
    print(f"95% intervals need {MIN_VIEWERS} viewers, {MIN_PAIRS} pairs, and answers that differ.")
    for location, counted in report["repeated"].items():
        print(f"Repeated {location}: its viewer is counted from {counted}")
    print(f"Exports: {_format_counts(report)}")


def _format_cell(name: str, mean: float, interval: tuple[float, float] | None) -> str:
    spec = ".0%" if name == "preference" else ".2f"
    bounds = f" ({interval[0]:{spec}}-{interval[1]:{spec}})" if interval else ""
    return f"{mean:{spec}}{bounds}".ljust(18)


if __name__ == "__main__":
    command.main(__name__)
