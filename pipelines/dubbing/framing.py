"""Applying the options, taken from Wav2Lip's command line, that reframe a source or say where its face is."""

from dataclasses import replace
from fractions import Fraction

from pipelines.dubbing.options import WHOLE_FRAME, Options, Sides
from pipelines.errors import UnusableFile
from pipelines.faces.boxes import MIN_BOX_SIDE_PIXELS, BoxOptions, Edges
from pipelines.media.layout import Orientation, Viewport
from pipelines.media.video import Video


def reframe(video: Video, options: Options) -> Video:
    """Return the video shrunk, rotated and cropped, in that order, and held on its first frame if asked."""
    layout = video.layout
    if options.rotate and not _has_orientation_tag(video):
        layout = layout.rotated_clockwise()
    if options.crop or options.resize_factor > 1:
        size = layout.size[0] // options.resize_factor, layout.size[1] // options.resize_factor
        if min(size) < MIN_BOX_SIDE_PIXELS:
            raise UnusableFile(
                str(video.path), f"is too small to be made {options.resize_factor} times smaller"
            )
        left, top, right, bottom = _resolve_sides(options.crop or WHOLE_FRAME, size, "crop", video)
        # With an odd side, or an odd number of rows in a field, the video would not play everywhere.
        row_multiple = 4 if layout.first_field else 2
        width = (right - left) // 2 * 2
        height = (bottom - top) // row_multiple * row_multiple
        layout = layout.with_viewport(Viewport(left, top, width, height, options.resize_factor))
    video = replace(video, layout=layout)
    if options.static or (video.still and options.fps):
        video = video.as_still(_exact_frame_rate(options.fps) if options.fps else video.rate)
    return video


def make_box_options(video: Video, options: Options) -> BoxOptions:
    """Convert `--box` and `--pads`, which count stored pixels, to the square pixels of a reframed video."""

    def to_square_pixels(left: int, top: int, right: int, bottom: int) -> Edges:
        aspect = float(video.layout.pixel_aspect)
        return left * aspect, top, right * aspect, bottom

    fixed = pads = None
    if options.box:
        fixed = to_square_pixels(*_resolve_sides(options.box, video.layout.size, "box", video))
    if options.pads:
        top, bottom, left, right = options.pads
        pads = to_square_pixels(left, top, right, bottom)
    return BoxOptions(pads, options.smooth, fixed)


def ignored_options(source: Video, options: Options, crops_by_box: bool) -> dict[str, str]:
    """Return the flags that were given but change nothing for this source and engine, with the reasons."""
    reasons = {}
    if options.rotate and _has_orientation_tag(source):
        reasons["--rotate"] = "the file states its own turn, and is upright already"
    if options.fps and not (source.still or options.static) and _exact_frame_rate(options.fps) != source.rate:
        reasons["--fps"] = "a video keeps its own rate"
    if options.box and options.speaker:
        reasons["--speaker"] = "--box names the face"
    if options.box or not crops_by_box:
        reason = "--box is taken as it is" if crops_by_box else "this model does not crop by a box"
        if options.pads:
            reasons["--pads"] = reason
        if not options.smooth:
            reasons["--nosmooth"] = reason
    if options.box and crops_by_box:
        reason = "with --box no face is looked for"
        if options.tracks:
            reasons["--tracks"] = reason
        if options.detector != Options.detector:
            reasons["--detector"] = reason
    return reasons


def _has_orientation_tag(video: Video) -> bool:
    # `--rotate` exists for decoders that overlook a phone's orientation tag. Ours has applied it already.
    return video.layout.orientation != Orientation()


def _exact_frame_rate(fps: float) -> Fraction:
    """Return a rate as a fraction, reading 29.97 and the like as their NTSC rates."""
    ntsc = Fraction(round(fps) * 1000, 1001)
    if abs(fps - ntsc) < 0.005 and fps != round(fps):
        return ntsc
    return Fraction(fps).limit_denominator(100)


def _resolve_sides(
    sides: Sides, size: tuple[int, int], option: str, video: Video
) -> tuple[int, int, int, int]:
    """Return the (left, top, right, bottom) that an option names within a frame of (width, height).

    Sides count as in a Python slice, except that a bottom or right of -1 is the edge of the frame.
    """
    top, bottom, left, right = sides
    width, height = size
    rows = range(height)[top : None if bottom == -1 else bottom]
    columns = range(width)[left : None if right == -1 else right]
    if min(len(rows), len(columns)) < MIN_BOX_SIDE_PIXELS:
        given = f"top {top}, bottom {bottom}, left {left}, right {right}"
        raise UnusableFile(
            str(video.path),
            f"the {option} holds next to nothing of its picture",
            f"{given}, of {width} x {height} after any resizing and turning",
        )
    return columns.start, rows.start, columns.stop, rows.stop
