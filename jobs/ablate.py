"""The paper's ablation: generators taught by experts of 1, 3 and 5 frames, frozen or tuned, or by none."""

import argparse
import json
from dataclasses import replace

from jobs import command, evaluate, evaluation_options

_VARIANTS = ["none", *(f"{state}-{window}" for window in (1, 3, 5) for state in ("frozen", "tuned"))]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, command.positive(int)
    add("--data", required=True, metavar="DATASET", help="made by `lipsync shard`")
    add("--out", required=True, metavar="FOLDER", help="gets every run and their evaluation; a rerun resumes")
    add("--preset", choices=["small", "paper", "hd"], default="small", help="default: small")
    add("--steps", type=count, metavar="N", help="of each generator (default: the preset's)")
    add("--expert-steps", type=count, metavar="N", help="of each expert (default: the preset's)")
    add("--only", nargs="+", choices=_VARIANTS, default=_VARIANTS, help="default: all seven")
    add("--json", action="store_true", help="print JSON")
    evaluation_options.add_benchmark(parser, default_pairs="the dataset")


def run(args: argparse.Namespace) -> int:
    from pipelines.evaluation.ablation import ablate
    from pipelines.training.request import TrainingConfig

    common = TrainingConfig("generator", args.data, args.out, args.preset, steps=args.steps, seed=args.seed)
    benchmark = replace(evaluation_options.request_from(args), pairs=args.pairs or [args.data])
    done = ablate(args.only, common, args.expert_steps, benchmark)
    if args.json:
        print(
            json.dumps(evaluate.as_json(done.evaluation) | {"off_sync_accuracy": done.accuracies}, indent=1)
        )
    else:
        accuracies = {name: f"{value:.1%}" for name, value in done.accuracies.items() if value is not None}
        evaluate.print_evaluation(done.evaluation, {"off-sync accuracy": accuracies})
    return evaluate.status(done.evaluation)


if __name__ == "__main__":
    command.main(__name__)
