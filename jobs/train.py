"""Train the sync expert, the generator, the lips or occlusion model, or one speaker's ObamaNet or voice."""

import argparse
from dataclasses import fields

from jobs import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    count, number = command.positive(int), command.positive(float)
    parser.add_argument("model", choices=["expert", "generator", "lips", "obamanet", "occlusion", "voice"])
    parser.add_argument("--data", required=True, metavar="DATASET", help="made by `lipsync shard`")
    parser.add_argument(
        "--out", required=True, metavar="RUN", help="the folder for weights and checkpoints; a rerun resumes"
    )
    parser.add_argument(
        "--preset",
        choices=["small", "paper", "hd", "large"],
        help="default: small, or paper for a dataset of box crops. The lips model is small or large",
    )
    parser.add_argument(
        "--workers", type=count, metavar="N", help="default: one for each GPU, or one without"
    )
    parser.add_argument(
        "--steps", type=count, metavar="N", help="default: the preset's, unless --minutes is given"
    )
    parser.add_argument(
        "--minutes", type=number, metavar="M", help="end within this time, with the schedule completed"
    )
    parser.add_argument("--expert", metavar="REF", help=f"the generator's expert: {command.REF_HELP}")
    parser.add_argument("--no-expert", action="store_true", help="train the generator with no sync loss")
    parser.add_argument(
        "--tune-expert", action="store_true", help="let the expert learn to reject the generator's faces"
    )
    parser.add_argument(
        "--init",
        metavar="REF",
        action="append",
        help="start from these weights; builtin:lips is the shipped model. "
        "A generator takes a second, for its discriminator",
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
    parser.add_argument("--teacher", metavar="REF", help="a lips model whose predictions are learnt too")
    parser.add_argument(
        "--recordings", metavar="FOLDER", help="sound files of speech, for the teacher to label"
    )
    parser.add_argument(
        "--speaker",
        metavar="NAME",
        help="whose obamanet or voice it is, if the dataset has several; or for whom to fine-tune the lips",
    )
    parser.add_argument(
        "--language", metavar="CODE", help="in which a voice says numbers, such as de (default: en)"
    )
    parser.add_argument("--batch-size", type=count, metavar="N", help="samples in a step, over all workers")
    parser.add_argument("--learning-rate", type=number, metavar="RATE")
    parser.add_argument("--seed", type=command.whole_number, default=0)
    add = parser.add_argument_group("at scale").add_argument
    add(
        "--zero-stage",
        type=int,
        choices=range(4),
        help="how much DeepSpeed shares out among workers (default: 0)",
    )
    add("--precision", choices=["fp32", "bf16"], help="default: fp32")
    add("--accumulate", type=count, metavar="N", help="split each step's batch into N passes, to save memory")
    add("--deepspeed", metavar="FILE", help="a DeepSpeed JSON")
    add("--checkpoint-minutes", type=number, metavar="M", help="the most that a fault can undo (default: 5)")
    add("--loader-gib", type=number, metavar="G", help="of clips that each worker shuffles (default: 2)")


def run(args: argparse.Namespace) -> int:
    from pipelines.training.request import TrainingConfig
    from pipelines.training.run import train

    command.print_store()
    given = {
        field.name: value
        for field in fields(TrainingConfig)
        if (value := getattr(args, field.name)) is not None
    }
    request = TrainingConfig(**given)
    trained = train(request, command.STARTED)
    standing, done = trained.standing, "Had already trained" if trained.was_finished else "Trained"
    print(f"{done} the {args.model} for {standing.step} steps: {trained.weights}")
    print(f"  {_figures(standing.latest.metrics)}")
    if request.starts and standing.initial.metrics:
        print(f"  Before training: {_figures(standing.initial.metrics)}")
        if standing.initial.shortfall <= standing.best.shortfall:
            print("  No step beat the starting model on the val split, so that may be the one to use")
    if standing.best.step != standing.step:
        print(
            f"  Step {standing.best.step} did better on the val split, and is in {args.out.rstrip('/')}/best"
        )
    for warning in trained.warnings:
        print(f"warning: {warning}")
    print(f"MLflow run: {trained.mlflow_run}")
    if trained.registered_as:
        print(
            f"Registered as {trained.registered_as}"
            + (f" and models:/{args.register}" if "@" in args.register else "")
        )
    return command.DONE


def _figures(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())


if __name__ == "__main__":
    command.main(__name__)
