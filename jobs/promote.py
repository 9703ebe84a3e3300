"""Move a registry alias to a candidate, if a benchmark shows it to be no worse than the holder."""

import argparse

from jobs import command, evaluation_options
from jobs.evaluate import print_evaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `lipsync promote`."""
    add = parser.add_argument
    add("candidate", metavar="CANDIDATE", help="models:/NAME/VERSION or models:/NAME@ALIAS")
    add("--alias", required=True, help="the alias of NAME to move, such as champion")
    add(
        "--out", required=True, metavar="FOLDER", help="the evaluation's; what it already holds is not redone"
    )
    add(
        "--ignore", nargs="+", default=[], metavar="FIGURE", help="figures that the candidate may be worse in"
    )
    add("--dry-run", action="store_true", help="evaluate and decide, but move nothing")
    evaluation_options.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Decide on the candidate, print every check, and return the exit status."""
    from pipelines.evaluation.promotion import promote

    decision = promote(
        args.candidate, args.alias, evaluation_options.config_from_args(args), args.ignore, args.dry_run
    )
    if not decision.evaluation:
        print(f"{decision.candidate} is {args.alias} already")
        return command.DONE
    print_evaluation(decision.evaluation)
    print()
    for check in decision.checks:
        print(f"{check.verdict:9}  {check.category} {check.subject}: {check.detail}")
    if not decision.passed:
        print(f"Not promoted: {args.alias} stays with {decision.holder or 'no version'}")
        return command.SOME_FAILED
    previous = f"in place of {decision.holder}" if decision.holder else "a new alias"
    print(
        f"{'Would promote' if args.dry_run else 'Promoted'} {decision.candidate} to {args.alias}, {previous}"
    )
    return command.DONE


if __name__ == "__main__":
    command.main(__name__)
