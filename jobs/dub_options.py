"""The command-line options that `dub`, `dub-catalog` and `faces` share."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import fields

from jobs.command import REF_HELP
from pipelines.dubbing.options import DEFAULT_LABEL, LENGTHS, PIXEL_FORMATS, Options
from pipelines.faces.detectors import DETECTORS
from pipelines.speech.tts.voices import DEFAULT_VOICE

AddArgument = Callable[..., object]
"""The `add_argument` method of a parser or of one of its groups."""


def add_voice(add: AddArgument) -> None:
    """Add `--voice`."""
    add(
        "--voice",
        help=f"speaks the text: a Piper voice's name or .onnx file, or a trained voice, as {REF_HELP} "
        f"(default: {DEFAULT_VOICE})",
    )


def add_detector(add: AddArgument) -> None:
    """Add `--detector`."""
    add(
        "--detector",
        choices=DETECTORS,
        default=Options.detector,
        help="finds the faces; retinaface needs its extra (default: %(default)s)",
    )


def add_what_is_dubbed(add: AddArgument) -> None:
    """Add the options that choose the face to dub and the length of the dub."""
    add(
        "--speaker",
        metavar="WHO",
        help="largest, left, right, or numbers from `lipsync faces` (default: who talks)",
    )
    add_detector(add)
    # The default depends on `--checkpoint_path`, so `wav2lip_flags` fills it in.
    add("--length", choices=LENGTHS, help="when video and sound differ (default: bounce)")


def add_what_is_written(add: AddArgument, codecs: Sequence[str]) -> None:
    """Add the options that choose how the output is encoded and what it holds."""
    add("--codec", choices=codecs, help="default: h264, or hevc for more than 8 bits")
    add(
        "--pixel-format",
        choices=PIXEL_FORMATS,
        default=Options.pixel_format,
        help="yuv420p writes 8 bits and 4:2:0, which play everywhere (default: the source's)",
    )
    add(
        "--quality",
        type=int,
        metavar="CRF",
        help="1 to 51; 23 gives small files (default: 18, close to the source)",
    )
    add("--keep-original-sound", action="store_true", help="as a second track")
    add("--no-subtitles", dest="subtitles", action="store_false", help="leave the source's subtitles out")
    add(
        "--label",
        nargs="?",
        const=DEFAULT_LABEL,
        metavar="TEXT",
        help=f"show this in a corner (default text: {DEFAULT_LABEL})",
    )


def options_from_args(args: argparse.Namespace) -> Options:
    """Build `Options` from parsed arguments. A field that the command does not offer keeps its default."""
    return Options(
        **{field.name: getattr(args, field.name) for field in fields(Options) if field.name in args}
    )
