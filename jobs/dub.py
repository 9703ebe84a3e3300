"""Make the face in a video or picture speak a sound track or a text."""

import argparse
import math
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from jobs import command, dub_options, wav2lip_flags
from pipelines.dubbing.options import CODECS, Options, report_location
from pipelines.errors import LipsyncError
from pipelines.utils.progress import format_time, format_times

if TYPE_CHECKING:
    from pipelines.api import Report, Script

_MOST_REVIEWS_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--face", required=True, metavar="VIDEO_OR_IMAGE")
    one_of = parser.add_mutually_exclusive_group(required=True).add_argument
    one_of("--audio", metavar="FILE", help="any file with a sound track")
    one_of("--text", help="words to speak; the name of a subtitle file counts as --text-file")
    one_of(
        "--text-file", metavar="FILE", help="a .txt to speak, or an .srt, .vtt or .ass to speak at its times"
    )
    dub_options.add_voice(add)
    add(
        "--outfile",
        metavar="FILE",
        help=f"an .mp4, .mov or .mkv to write (with --checkpoint_path: {wav2lip_flags.OUTFILE})",
    )
    command.add_dubbing_model(parser)
    command.add_face_models(parser)
    add = parser.add_argument_group("what is dubbed").add_argument
    add("--speech", metavar="FILE", help="drives the lips, while --audio is what is heard")
    dub_options.add_what_is_dubbed(add)
    command.add_tracks(add)
    add = parser.add_argument_group("what is written").add_argument
    dub_options.add_what_is_written(add, CODECS)
    add("--compare", nargs="?", const=True, metavar="FILE", help="also write source and dub side by side")
    add("--overwrite", action="store_true", help="also replace files that lipsync did not write")
    wav2lip_flags.add(parser)


def run(args: argparse.Namespace) -> int:
    from pipelines.api import load_dubber

    if args.outfile is None:
        if not args.checkpoint_path:
            raise LipsyncError("name the video to write in --outfile")
        args.outfile = wav2lip_flags.OUTFILE
    wav2lip_flags.settle_model_and_length(args)
    if args.compare is True:
        args.compare = args.outfile.removesuffix(PurePosixPath(args.outfile).suffix) + ".compare.mp4"
    options = dub_options.options_from(args)
    audio = _what_is_heard(args)
    dubber = load_dubber(args.model, args.face_models, show_progress=True)
    report = dubber.dub(args.face, audio, args.outfile, options)
    print(
        f"Dubbed {report.frames_dubbed} of {report.frames} frames in {report.seconds:.1f} s: {args.outfile}"
    )
    if report.voice:
        print(f"Spoke {args.text_file or 'the text'} with the voice {report.voice}")
    for line in _remarks(report, options):
        print(f"  {line}")
    if args.compare:
        print(f"Comparison: {args.compare}")
    print(f"Report: {report_location(args.outfile)}")
    return command.DONE


def _what_is_heard(args: argparse.Namespace) -> "str | Script":
    from pipelines.speech.script import Script, names_subtitles

    if args.audio is not None:
        if args.voice:
            raise LipsyncError("--voice speaks --text or --text-file; --audio is heard as it is")
        return str(args.audio)
    if args.text and names_subtitles(args.text, "--text-file"):
        args.text, args.text_file = None, args.text.strip()
    return Script(args.text, file=args.text_file, voice=args.voice)


def _remarks(report: "Report", options: Options) -> list[str]:
    from pipelines.dubbing.report import NOT_CARRIED

    lines = [f"{count} frames are passed through: {reason}" for reason, count in report.frames_passed.items()]
    if report.frames_added and report.video_seconds:  # a still picture has nothing to bounce
        verb = "loops" if options.length == "loop" else "bounces"
        lines.append(f"the sound outlasts the video, which {verb} for {report.frames_added} more frames")
    if report.frames_cut:
        lines.append(f"the video outlasts the sound, and {report.frames_cut} frames are cut")
    if options.length == "cut" and (lost := report.sound_seconds - (report.video_seconds or math.inf)) > 0.1:
        lines.append(f"the sound outlasts the video, and its last {lost:.1f} s are cut")
    lines += [f"{option} changes nothing: {reason}" for option, reason in report.options_ignored.items()]
    lines += report.notes
    lines += [f"{NOT_CARRIED}: {thing}" for thing in report.not_carried]
    if report.unfit_lines:
        lines.append(
            f"warning: speech does not fit its subtitle's time at {format_times(report.unfit_lines)}"
        )
    if report.annotations_skipped:
        lines.append(
            f"subtitles with sound annotations, which are not read out: {report.annotations_skipped}"
        )
    for review in report.review[:_MOST_REVIEWS_SHOWN]:
        lines.append(f"look at {format_time(review.start)} to {format_time(review.end)}: {review.reason}")
    if len(report.review) > _MOST_REVIEWS_SHOWN:
        lines.append(f"and at {len(report.review) - _MOST_REVIEWS_SHOWN} more places, which the report lists")
    return lines


if __name__ == "__main__":
    command.main(__name__)
