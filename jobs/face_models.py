"""Save the face models and the speech encoder to a folder, for machines that have no network."""

import argparse

from jobs import command
from pipelines.faces.detectors import DEFAULT_DETECTOR, DETECTORS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="where to save them")
    parser.add_argument(
        "--detector", choices=DETECTORS, default=DEFAULT_DETECTOR, help="retinaface: save its weights too"
    )


def run(args: argparse.Namespace) -> int:
    from pipelines.faces.model_files import save_face_models
    from pipelines.model_store.downloads import FOLDER_VARIABLE
    from pipelines.speech.encoder_weights import save_speech_encoder

    if args.detector == "retinaface":
        from pipelines.faces.retinaface import save_retinaface

        save_retinaface(args.folder)
    save_face_models(args.folder)
    save_speech_encoder(args.folder)
    print(f"Saved the models in {args.folder}; name that folder in --face-models or {FOLDER_VARIABLE}")
    return command.DONE


if __name__ == "__main__":
    command.main(__name__)
