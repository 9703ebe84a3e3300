"""Random colours, textures and shapes. Images are float32 RGB from 0 to 255, and masks run from 0 to 1."""

import cv2
import numpy as np
from numpy.random import Generator

SIZE = 128
"""The side of a crop, in pixels. A mouth is about 32 wide."""
ROWS, COLUMNS = np.mgrid[:SIZE, :SIZE].astype(np.float32)

_SUBPIXEL_BITS = 3


def random_colour(rng: Generator) -> np.ndarray:
    """Return any colour. Most things that people hold or wear are dull, dark or white."""
    saturation = rng.choice([0.05, 0.3, 1], p=[0.45, 0.25, 0.3])
    grey = rng.choice([rng.uniform(5, 50), rng.uniform(30, 220), rng.uniform(200, 255)], p=[0.3, 0.5, 0.2])
    return (grey + saturation * (rng.uniform(0, 255, 3) - grey)).astype(np.float32)


def smooth_noise(rng: Generator, width: float, height: float | None = None) -> np.ndarray:
    """Return smooth noise of about unit spread, whose features are so many pixels wide and high."""
    shape = int(SIZE / (height or width)) + 2, int(SIZE / width) + 2
    return cv2.resize(rng.standard_normal(shape, np.float32), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)


def random_ramp(rng: Generator) -> np.ndarray:
    """Return the distance in pixels from a line through the middle, at a random angle."""
    angle = rng.uniform(0, 2 * np.pi)
    return (COLUMNS - SIZE / 2) * np.float32(np.cos(angle)) + (ROWS - SIZE / 2) * np.float32(np.sin(angle))


def random_texture(rng: Generator) -> np.ndarray:
    """Return a surface that is plain, grainy, mottled, striped or a grille."""
    kind = rng.choice(["plain", "plain", "grainy", "mottled", "striped", "grille"])
    base = random_colour(rng)
    if kind == "plain":
        pattern = random_ramp(rng) / SIZE * rng.uniform(0, 0.5)
    elif kind == "grainy":
        pattern = smooth_noise(rng, rng.uniform(1, 3)) * rng.uniform(0.02, 0.25)
    elif kind == "mottled":
        pattern = (smooth_noise(rng, rng.uniform(4, 30), rng.uniform(4, 30)) * rng.uniform(0.2, 3)).clip(0, 1)
    else:
        pattern = np.sin(random_ramp(rng) * np.float32(2 * np.pi / rng.uniform(2.2, 12)))
        if kind == "grille":
            pattern = np.maximum(pattern, np.rot90(pattern))
        pattern = pattern.clip(min=0) * rng.uniform(0.1, 0.8)
    return blend(base, random_colour(rng), pattern)


def blend(under: np.ndarray, over: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """Lay one image or colour over another, with a (SIZE, SIZE) opacity."""
    return under + cv2.merge([opacity.astype(np.float32)] * 3) * (over - under)


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return an image under a Gaussian blur of `sigma` pixels."""
    return cv2.GaussianBlur(image, (0, 0), sigma)


def polygon_mask(points: np.ndarray) -> np.ndarray:
    """Return the antialiased mask of a polygon whose (corners, 2) points are in pixels."""
    canvas = np.zeros((SIZE, SIZE), np.uint8)
    corners = np.rint(points * 2**_SUBPIXEL_BITS).astype(np.int32)
    return cv2.fillPoly(canvas, [corners], (255,), cv2.LINE_AA, _SUBPIXEL_BITS) / np.float32(255)


def distance_to_segment(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's distance from a line segment, and how far along it the nearest point lies."""
    x, y = start.tolist()
    across, down = (end - start).tolist()
    length = max(np.hypot(across, down).item(), 1e-3)
    along = (((COLUMNS - x) * across + (ROWS - y) * down) / length).clip(0, length)
    return cv2.magnitude(COLUMNS - x - along * (across / length), ROWS - y - along * (down / length)), along


def unit_vector(angle: float) -> np.ndarray:
    """Return the (x, y) direction of an angle in radians. The y axis points down."""
    return np.array([np.cos(angle), np.sin(angle)])
