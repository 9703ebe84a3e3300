"""The containers and codecs that a dub can be written in, and what each can keep."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import PurePosixPath

from pipelines.errors import UnusableFile
from pipelines.media import DEFAULT_QUALITY
from pipelines.media.container import thread_budget
from pipelines.media.layout import Layout

_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}


@dataclass(frozen=True)
class _Codec:
    encoder: str
    suffixes: tuple[str, ...]
    most_bits: int
    for_editing: bool = False


_CODECS = {
    "h264": _Codec("libx264", tuple(_FORMATS), 10),
    "hevc": _Codec("libx265", tuple(_FORMATS), 12),
    "prores": _Codec("prores_ks", (".mov", ".mkv"), 10, for_editing=True),
    "ffv1": _Codec("ffv1", (".mkv",), 16, for_editing=True),
}
# A rate factor alone gives up on grain. The cap on the quantiser keeps it, and with it 40 dB.
_COARSEST_QUANTISER = 17


@dataclass(frozen=True)
class Encoding:
    format: str
    encoder: str
    options: dict[str, str]
    chroma: str
    bits: int
    full_range: bool
    for_editing: bool
    size_multiple: tuple[int, int] = (1, 1)
    """The width and the height are padded to multiples of these."""

    @classmethod
    def choose(
        cls,
        name: str,
        source: Layout,
        codec: str | None = None,
        quality: int | None = None,
        yuv420p: bool = False,
    ) -> "Encoding":
        """Choose how to write a file of this name. With `yuv420p` it always has 8 bits and 4:2:0.

        The default codec is H.264 for 8 bits. Phones and Windows play more bits only in HEVC.
        """
        format, bits = container_format(name), 8 if yuv420p else source.colour.bits
        is_hdr10 = not yuv420p and bool(source.mastering_display or source.light_level)
        codec = codec or (
            "hevc" if bits > 10 or is_hdr10 or (bits > 8 and not source.first_field) else "h264"
        )
        chosen = _CODECS[codec]
        if _suffix(name) not in chosen.suffixes:
            raise UnusableFile(
                name, f"cannot hold {codec}", f"end the name with {' or '.join(chosen.suffixes)}"
            )
        if bits > chosen.most_bits:
            able = " or ".join(other for other in _CODECS if _CODECS[other].most_bits >= bits)
            raise UnusableFile(
                name, f"{codec} cannot keep the source's {bits} bits", f"choose the codec {able}"
            )
        if source.first_field and codec == "hevc":
            raise UnusableFile(name, "hevc cannot keep the source's interlacing", "choose another codec")
        if source.pixel_aspect != 1 and chosen.for_editing and format == "matroska":
            raise UnusableFile(name, "would lose the source's pixel aspect", "write prores in a .mov")
        chroma, full_range = source.chroma, source.colour.full_range
        size_multiple = 1, 1
        if yuv420p:
            chroma, full_range, size_multiple = "420", False, (2, 4 if source.first_field else 2)
        elif codec == "prores":
            chroma, bits, full_range = max(chroma, "422"), 10, False
        elif (
            (quality or DEFAULT_QUALITY) > DEFAULT_QUALITY
            and not source.first_field
            and not any(n % 2 for n in source.size)
        ):
            chroma = "420"  # a small file is for passing on, and this plays anywhere
        elif source.first_field and source.size[1] % 4 and codec == "h264":
            chroma = max(chroma, "422")  # each field must have whole rows of colour
        options = _options(codec, quality, source, chroma, bits)
        if source.first_field and codec != "ffv1":
            options["flags"] = "+ildct+ilme"
        return cls(
            format, chosen.encoder, options, chroma, bits, full_range, chosen.for_editing, size_multiple
        )


def container_format(name: str) -> str:
    if _suffix(name) not in _FORMATS:
        raise UnusableFile(name, "cannot be written", f"end the name with one of {', '.join(_FORMATS)}")
    return _FORMATS[_suffix(name)]


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _options(codec: str, quality: int | None, source: Layout, chroma: str, bits: int) -> dict[str, str]:
    if codec == "prores":
        return {"profile": "4444" if chroma == "444" else "hq"}
    if codec == "ffv1":
        return {"level": "3", "g": "1"}
    crf = quality or DEFAULT_QUALITY
    # With so many bits to spend, searching harder gains little.
    options = {"crf": str(crf), "preset": "superfast" if crf <= DEFAULT_QUALITY else "veryfast"}
    if codec == "h264":
        coarsest = _COARSEST_QUANTISER + 6 * (bits - 8)  # x264's scale grows with the depth
        coarsest -= 2 * (chroma == "444")  # sharp colour has more to lose
        offset = -9 if chroma == "444" else -3  # x264 adds 6 to that of 4:4:4
        faithful = [f"qpmax={coarsest}", f"chroma-qp-offset={offset}", "dct-decimate=0"]
        key, parameters = "x264-params", _hdr_parameters(source, "mastering-display", "cll")
    else:
        faithful = [f"qpmax={_COARSEST_QUANTISER}", "cbqpoffs=-3", "crqpoffs=-3"]
        key, parameters = "x265-params", _hdr_parameters(source, "master-display", "max-cll")
        parameters += ["log-level=none", f"pools={thread_budget()}"]
    return {**options, key: ":".join(parameters + (faithful if crf <= DEFAULT_QUALITY else []))}


def _hdr_parameters(source: Layout, display_key: str, light_key: str) -> list[str]:
    parameters = []
    if numbers := source.mastering_display[:20]:
        *colours, darkest, brightest = (
            Fraction(a, b or 1) for a, b in zip(numbers[::2], numbers[1::2], strict=True)
        )
        values = [round(50_000 * value) for value in colours] + [
            round(10_000 * v) for v in (brightest, darkest)
        ]
        parameters.append(
            display_key + "=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({8},{9})".format(*values)
        )
    if source.light_level:
        parameters.append(light_key + "={},{}".format(*source.light_level))
    return parameters
