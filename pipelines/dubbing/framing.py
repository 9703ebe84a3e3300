"""The options of Wav2Lip's command line that say what is seen of a source, and where its face is."""

from dataclasses import replace
from fractions import Fraction

from pipelines.dubbing.options import Options, Sides
from pipelines.errors import UnusableFile
from pipelines.faces.boxes import SMALLEST_SIDE, BoxOptions, Edges
from pipelines.media.layout import Orientation
from pipelines.media.video import Video
from pipelines.media.window import Viewport


def reframed(video: Video, options: Options) -> Video:
    """Shrunk, turned and cropped, in that order; and held still."""
    layout = video.layout
    if options.rotate and not _states_its_turn(video):
        layout = layout.turned_clockwise()
    if options.crop or options.resize_factor > 1:
        size = layout.size[0] // options.resize_factor, layout.size[1] // options.resize_factor
        if min(size) < SMALLEST_SIDE:
            raise UnusableFile(
                str(video.path), f"is too small to be made {options.resize_factor} times smaller"
            )
        left, top, right, bottom = _within(size, options.crop or (0, -1, 0, -1), "crop", video)
        # With an odd side, the video would not play everywhere.
        rows = 4 if layout.first_field else 2  # nor with an odd field
        width, height = (right - left) // 2 * 2, (bottom - top) // rows * rows
        layout = layout.through(Viewport(left, top, width, height, options.resize_factor))
    video = replace(video, layout=layout)
    if options.static or (video.still and options.fps):
        video = video.held(_exact(options.fps) if options.fps else video.rate)
    return video


def boxing(video: Video, options: Options) -> BoxOptions:
    """For a video that has been reframed. Options count stored pixels, and pictures square ones."""

    def edges(left: int, top: int, right: int, bottom: int) -> Edges:
        aspect = float(video.layout.pixel_aspect)
        return left * aspect, top, right * aspect, bottom

    fixed = edges(*_within(video.layout.size, options.box, "box", video)) if options.box else None
    if not options.pads:
        return BoxOptions(None, options.smooth, fixed)
    top, bottom, left, right = options.pads
    return BoxOptions(edges(left, top, right, bottom), options.smooth, fixed)


def ignored(source: Video, options: Options, crops_boxes: bool) -> dict[str, str]:
    """The options that were given and change nothing, each with the reason."""
    reasons, other_detector = {}, options.detector != Options.detector

    def note(reason: str, **flags: object) -> None:
        reasons.update({f"--{name}": reason for name, given in flags.items() if given})

    if _states_its_turn(source):
        note("the file states its own turn, and is upright already", rotate=options.rotate)
    if not (source.still or options.static):
        note("a video keeps its own rate", fps=options.fps and _exact(options.fps) != source.rate)
    if options.box:
        note("--box names the face", speaker=options.speaker)
    if not crops_boxes:
        note("this model does not crop by a box", pads=options.pads, nosmooth=not options.smooth)
    elif options.box:
        note("--box is taken as it is", pads=options.pads, nosmooth=not options.smooth)
        note("with --box no face is looked for", tracks=options.tracks, detector=other_detector)
    return reasons


def _states_its_turn(video: Video) -> bool:
    """`--rotate` is for decoders that overlook a phone's turn. This one has made it already."""
    return video.layout.orientation != Orientation()


def _exact(fps: float) -> Fraction:
    ntsc = Fraction(round(fps) * 1000, 1001)
    return ntsc if abs(fps - ntsc) < 0.005 and fps != round(fps) else Fraction(fps).limit_denominator(100)


def _within(size: tuple[int, int], sides: Sides, name: str, video: Video) -> tuple[int, int, int, int]:
    """Left, top, right and bottom. Sides count as in a slice, but a bottom or right of -1 is the edge."""
    (top, bottom, _), (left, right, _) = (
        slice(start, None if stop == -1 else stop).indices(length)
        for start, stop, length in ((*sides[:2], size[1]), (*sides[2:], size[0]))
    )
    if min(right - left, bottom - top) < SMALLEST_SIDE:
        given = f"top {sides[0]}, bottom {sides[1]}, left {sides[2]}, right {sides[3]}"
        raise UnusableFile(
            str(video.path),
            f"the {name} holds next to nothing of its picture",
            f"{given}, of {size[0]} x {size[1]} after any resizing and turning",
        )
    return left, top, right, bottom
