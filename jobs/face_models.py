"""Save the face models to a folder, for machines that have no network."""

import argparse

from jobs import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER")


def run(args: argparse.Namespace) -> int:
    from pipelines.faces.model_files import FOLDER_VARIABLE, load_face_models, save_face_models

    save_face_models(load_face_models(), args.folder)
    print(f"Saved the face models in {args.folder}; name that folder in --face-models or {FOLDER_VARIABLE}")
    return command.DONE


if __name__ == "__main__":
    command.main(__name__)
