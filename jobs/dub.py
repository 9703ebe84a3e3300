"""Make the face in a video or picture speak a sound track."""

import argparse
from functools import partial
from typing import Any

from jobs import command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--face", required=True, metavar="VIDEO_OR_IMAGE")
    parser.add_argument("--audio", required=True, metavar="FILE", help="any file with a sound track")
    parser.add_argument("--outfile", required=True, metavar="FILE", help="an .mp4, .mov or .mkv to write")
    command.add_dubbing_model(parser)
    command.add_face_models(parser)


def run(args: argparse.Namespace) -> int:
    from pipelines.dubbing.video import Dubber, check_output
    from pipelines.faces.model_files import load_face_models

    check_output(args.outfile, inputs=[args.face, args.audio])
    dub = Dubber(partial(_engine, args), load_face_models(args.face_models), show_progress=True).dub(
        args.face, args.audio, args.outfile
    )
    print(f"Dubbed {dub.frames_dubbed} of {dub.frames} frames in {dub.seconds:.1f} s: {args.outfile}")
    if passed := dub.frames - dub.frames_dubbed:
        print(f"  {passed} frames show no face to dub, and are passed through")
    if 0 < dub.frames_added < dub.frames - 1:  # a still picture has nothing to bounce
        print(f"  the sound outlasts the video, which bounces for {dub.frames_added} more frames")
    return command.DONE


def _engine(args: argparse.Namespace) -> Any:
    from pipelines.dubbing.engines import load_dubbing_model

    return load_dubbing_model(args.model, args.face_models).engine()


if __name__ == "__main__":
    command.main(__name__)
