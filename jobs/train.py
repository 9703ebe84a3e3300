"""Train the sync expert, the generator or the lips model."""

import argparse
from dataclasses import fields

from jobs import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    count, number = command.positive(int), command.positive(float)
    parser.add_argument("model", choices=["expert", "generator", "lips"])
    parser.add_argument("--data", required=True, metavar="DATASET", help="made by `lipsync shard`")
    parser.add_argument("--out", required=True, metavar="RUN", help="the folder for the weights")
    parser.add_argument("--preset", choices=["small", "paper", "hd"], default="small", help="default: small")
    parser.add_argument(
        "--workers", type=count, metavar="N", help="default: one for each GPU, or one without"
    )
    parser.add_argument(
        "--steps", type=count, metavar="N", help="default: the preset's, unless --minutes is given"
    )
    parser.add_argument(
        "--minutes", type=number, metavar="M", help="end within this time, with the schedule completed"
    )
    parser.add_argument("--expert", metavar="REF", help=f"the generator's frozen expert: {command.REF_HELP}")
    parser.add_argument(
        "--init", metavar="REF", help="start from these weights; builtin:lips is the shipped model"
    )
    parser.add_argument(
        "--register", metavar="NAME[@ALIAS]", help="make an MLflow model version, and point an alias at it"
    )
    parser.add_argument(
        "--no-gan", dest="gan", action="store_false", help="plain Wav2Lip, without the discriminator"
    )
    parser.add_argument(
        "--window", type=count, metavar="FRAMES", help="frames that the expert judges together (default: 5)"
    )
    parser.add_argument(
        "--synthetic-minutes",
        type=command.whole_number,
        metavar="M",
        help="of speech that teaches the lips to shut on p, b and m (default: up to 30)",
    )
    parser.add_argument("--batch-size", type=count, metavar="N", help="windows in a step, over all workers")
    parser.add_argument("--learning-rate", type=number, metavar="RATE")
    parser.add_argument("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    from pipelines.training.request import Request
    from pipelines.training.run import train

    command.print_store()
    trained = train(
        Request(**{field.name: getattr(args, field.name) for field in fields(Request)}), command.STARTED
    )
    print(f"Trained the {args.model} for {trained.steps} steps: {trained.weights}")
    print("  " + ", ".join(f"{name} {value:.4f}" for name, value in trained.metrics.items()))
    print(f"MLflow run: {trained.mlflow_run}")
    if trained.registered_as:
        print(
            f"Registered as {trained.registered_as}"
            + (f" and models:/{args.register}" if "@" in args.register else "")
        )
    return command.DONE


if __name__ == "__main__":
    command.main(__name__)
