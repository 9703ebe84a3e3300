"""Make the face in a video or picture speak a sound track."""

import argparse
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from jobs import command, dub_options
from pipelines.dubbing.options import CODECS, Options, report_location
from pipelines.progress import clock

if TYPE_CHECKING:
    from pipelines.api import Report

_MOST_REVIEWS_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--face", required=True, metavar="VIDEO_OR_IMAGE")
    add("--audio", required=True, metavar="FILE", help="any file with a sound track")
    add("--outfile", required=True, metavar="FILE", help="an .mp4, .mov or .mkv to write")
    command.add_dubbing_model(parser)
    command.add_face_models(parser)
    add = parser.add_argument_group("what is dubbed").add_argument
    add("--speech", metavar="FILE", help="drives the lips, while --audio is what is heard")
    dub_options.add_what_is_dubbed(add)
    command.add_tracks(add)
    add = parser.add_argument_group("what is written").add_argument
    dub_options.add_what_is_written(add, CODECS)
    add("--compare", nargs="?", const=True, metavar="FILE", help="also write source and dub side by side")


def run(args: argparse.Namespace) -> int:
    from pipelines.api import load_dubber

    if args.compare is True:
        args.compare = args.outfile.removesuffix(PurePosixPath(args.outfile).suffix) + ".compare.mp4"
    options = dub_options.options_from(args)
    dubber = load_dubber(args.model, args.face_models, show_progress=True)
    report = dubber.dub(args.face, args.audio, args.outfile, options)
    print(
        f"Dubbed {report.frames_dubbed} of {report.frames} frames in {report.seconds:.1f} s: {args.outfile}"
    )
    for line in _remarks(report, options):
        print(f"  {line}")
    if args.compare:
        print(f"Comparison: {args.compare}")
    print(f"Report: {report_location(args.outfile)}")
    return command.DONE


def _remarks(report: "Report", options: Options) -> list[str]:
    lines = [f"{count} frames are passed through: {reason}" for reason, count in report.frames_passed.items()]
    if report.frames_added and report.video_seconds:  # a still picture has nothing to bounce
        lines.append(
            f"the sound outlasts the video, which {options.length}s for {report.frames_added} more frames"
        )
    if report.frames_cut:
        lines.append(f"the video outlasts the sound, and {report.frames_cut} frames are cut")
    for review in report.review[:_MOST_REVIEWS_SHOWN]:
        lines.append(f"look at {clock(review.start)} to {clock(review.end)}: {review.reason}")
    if len(report.review) > _MOST_REVIEWS_SHOWN:
        lines.append(f"and at {len(report.review) - _MOST_REVIEWS_SHOWN} more places, which the report lists")
    return lines


if __name__ == "__main__":
    command.main(__name__)
