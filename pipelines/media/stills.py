"""Making a photograph look in a video as it does in a viewer."""

import io
from contextlib import suppress
from pathlib import Path

import av
from PIL import Image, ImageCms


def foreign_profile(path: Path) -> bytes | None:
    """A picture's ICC profile, if its colours are not sRGB's. Phones save Display P3."""
    with suppress(OSError, ImageCms.PyCMSError, Image.DecompressionBombError), Image.open(path) as image:
        if image.mode in ("RGB", "RGBA") and (profile := image.info.get("icc_profile")):
            return None if "sRGB" in ImageCms.getProfileDescription(io.BytesIO(profile)) else profile
    return None


def is_animated_webp(path: Path) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["WEBP"]) as image:
        return bool(getattr(image, "is_animated", False))
    return False


def as_viewed(frame: av.VideoFrame, profile: bytes | None) -> av.VideoFrame:
    """In sRGB, and on white: pixels that are cut away often still hold what was there."""
    image = Image.fromarray(frame.to_ndarray(format="rgba"))
    if profile:
        ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), inPlace=True)
    return av.VideoFrame.from_image(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))
