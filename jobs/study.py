"""Make a page on which viewers rate an evaluation's dubs, blinded and shuffled."""

import argparse
import sys
from collections import Counter

from jobs import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `lipsync study`."""
    add = parser.add_argument
    add("evaluation", metavar="EVALUATION", help="what `lipsync evaluate` wrote; it gets the key")
    add("--out", required=True, metavar="FOLDER", help="gets index.html and the clips, for the viewers")
    add("--pairs", type=command.positive(int), default=15, metavar="N", help="how many to show (default: 15)")
    add("--seed", type=command.whole_number, default=0, metavar="N", help="chooses the pairs (default: 0)")
    add("--systems", nargs="+", metavar="NAME", help="those to compare (default: every model, and undubbed)")


def run(args: argparse.Namespace) -> int:
    """Write the study, say where its page and key are, and return the exit status."""
    from pipelines.evaluation.study.folder import write_study
    from pipelines.evaluation.study.selection import select_pairs

    selection = select_pairs(args.evaluation, args.pairs, args.seed, args.systems)
    study = write_study(args.evaluation, selection, args.out)
    for failure in study.failures:
        print(f"A pair is not shown: {failure}", file=sys.stderr)
    counts = Counter(pair.category for pair in study.pairs)
    by_category = ", ".join(f"{count} {category}" for category, count in sorted(counts.items()))
    print(f"Systems: {', '.join(selection.systems)}")
    print(f"Pairs: {len(study.pairs)} of {selection.evaluated} ({by_category})")
    print(f"Left out because a system failed on them: {selection.left_out}")
    print(f"Page: {study.page_location} (give viewers its whole folder)")
    print(f"Key: {study.key_location} (keep it, and keep it from them)")
    return command.SOME_FAILED if study.failures else command.DONE


if __name__ == "__main__":
    command.main(__name__)
