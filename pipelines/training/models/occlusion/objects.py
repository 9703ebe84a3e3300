"""Drawn things that get in front of a face: captions, banners, microphones, hands and other objects."""

import string
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from pipelines.training.models.occlusion.drawing import (
    SIZE,
    blurred,
    colour,
    direction,
    distance_to_segment,
    mixed,
    noise,
    polygon,
    ramp,
    texture,
)

_DOWN = np.pi / 2
_ALPHABETS = (
    string.ascii_uppercase + string.digits,
    string.ascii_lowercase * 3 + "ABEIMSTW.,'?",
    "бвгджзийклфшыя",
)
_STROKE_FONTS = (cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_TRIPLEX)
_CAPTION_COLOURS = np.array([(255, 255, 255), (235, 235, 235), (255, 240, 20), (10, 10, 10)], np.float32)


class Layer(NamedTuple):
    rgb: np.ndarray
    opacity: np.ndarray
    mask: np.ndarray
    """What the network should find. It includes all that shows through, and the gaps between letters."""
    casts_shadow: bool = True


def random_object(rng: Generator, place: np.ndarray, skin: np.ndarray) -> Layer:
    """Draw something at about this place. A hand has about the colour of the face's `skin`."""
    kind = rng.choice(6, p=[0.27, 0.08, 0.18, 0.32, 0.1, 0.05])
    if kind == 3:
        return _hand(rng, place, skin)
    return {0: _caption, 1: _banner, 2: _microphone, 4: _blob, 5: _stick}[kind](rng, place)


def _caption(rng: Generator, place: np.ndarray) -> Layer:
    height = float(np.exp(rng.uniform(np.log(5), np.log(30))))
    ink = _lettering(rng, place, height)
    words = cv2.morphologyEx(
        ink, cv2.MORPH_CLOSE, np.ones((int(height / 2) | 1, int(height / 2) | 1), np.uint8)
    )
    fill = _CAPTION_COLOURS[rng.integers(4)] if rng.random() < 0.75 else colour(rng)
    backing = np.full(3, 255 if fill.mean() < 80 else 0, np.float32) if rng.random() < 0.8 else colour(rng)
    style = rng.choice(["plain", "outline", "shadow", "plate"], p=[0.25, 0.35, 0.15, 0.25])
    behind = np.zeros_like(ink)
    if style == "outline":
        behind = (blurred(ink, height * rng.uniform(0.04, 0.1)) * rng.uniform(3, 8)).clip(0, 1)
    elif style == "shadow":
        behind = np.roll(blurred(ink, rng.uniform(0.3, 2)), (1, 1), (0, 1))
    elif style == "plate" and ink.any():
        box = cv2.minAreaRect(cv2.findNonZero((ink > 0).astype(np.uint8)))
        padded = box[0], tuple(side + height * rng.uniform(0.2, 0.8) for side in box[1]), box[2]
        behind = polygon(cv2.boxPoints(padded)) * min(rng.uniform(0.35, 1.2), 1)
    opacity = ink + behind * (1 - ink)
    rgb = mixed(backing, fill, ink / np.maximum(opacity, 1e-3))
    mask = cv2.dilate((np.maximum(words, behind) > 0.15).astype(np.float32), np.ones((2, 2), np.uint8))
    return Layer(rgb, opacity * min(rng.uniform(0.5, 3), 1), mask, casts_shadow=False)


def _lettering(rng: Generator, place: np.ndarray, height: float) -> np.ndarray:
    """Write a line or two at twice the size, and shrink them, as video does to a face's crop."""
    canvas, alphabet = np.zeros((2 * SIZE, 2 * SIZE), np.uint8), _ALPHABETS[rng.choice(3, p=[0.4, 0.5, 0.1])]
    weight, font = int(rng.choice([300, 400, 600, 800, 900])), rng.integers(6)
    for line in range(rng.choice([1, 1, 2])):
        words = ["".join(rng.choice(list(alphabet), rng.integers(1, 9))) for _ in range(rng.integers(1, 9))]
        text = " ".join(words)
        left = place[0] - len(text) * height * 0.28
        origin = int(2 * left), int(2 * (place[1] + height * (0.4 + 1.25 * line)))
        if font < len(_STROKE_FONTS) and text.isascii() and rng.random() < 0.5:
            thickness = max(round(height * weight / 3000), 1)
            cv2.putText(
                canvas, text, origin, _STROKE_FONTS[font], height / 15, (255,), thickness, cv2.LINE_AA
            )
        else:
            face = cv2.FontFace("italic" if font == 5 else "sans")
            cv2.putText(canvas, text, origin, (255,), face, int(2 * height), weight)
    turn = cv2.getRotationMatrix2D(tuple(2.0 * place), rng.normal(0, 7), 1)  # a crop is level with the eyes
    turned = cv2.warpAffine(canvas, turn, canvas.shape)
    return cv2.resize(turned, (SIZE, SIZE), interpolation=cv2.INTER_AREA) / np.float32(255)


def _banner(rng: Generator, place: np.ndarray) -> Layer:
    width, height = rng.uniform(20, 300), rng.uniform(8, 60)
    centre = place + np.array([0, 0.4 * height])
    mask = polygon(cv2.boxPoints((tuple(centre), (width, height), rng.normal(0, 6))))
    rgb = texture(rng) if rng.random() < 0.3 else np.broadcast_to(colour(rng), (SIZE, SIZE, 3))
    if rng.random() < 0.5:
        rgb = mixed(rgb, colour(rng), _lettering(rng, centre, min(height * rng.uniform(0.3, 0.7), 25)))
    return Layer(rgb, mask * min(rng.uniform(0.4, 2), 1), mask, casts_shadow=False)


def _microphone(rng: Generator, place: np.ndarray) -> Layer:
    """A round head, from a headset's to a studio's, most often on a handle or a boom."""
    radius = float(np.exp(rng.uniform(np.log(3.5), np.log(32))))
    away = direction(_DOWN + rng.normal(0, 0.9))
    centre = place + away * radius * rng.uniform(0, 0.9)
    distance, _ = distance_to_segment(centre, centre + away * radius * max(rng.uniform(-1, 2), 0))
    head = (radius + 0.5 - distance).clip(0, 1)
    surface = texture(rng)
    if rng.random() < 0.5:  # black foam
        surface = surface * np.float32(rng.uniform(8, 50) / max(surface.mean(), 1))
    roundness = np.sqrt((1 - (distance / radius) ** 2).clip(min=0))
    rgb = mixed(surface, surface * 0.3, (1 - roundness) * rng.uniform(0, 1))
    handle = np.zeros_like(head)
    if rng.random() < 0.7:
        distance, _ = distance_to_segment(centre, centre + 150 * away)
        handle = (radius * rng.uniform(0.2, 0.7) + 0.5 - distance).clip(0, 1)
    mask = np.maximum(head, handle)
    return Layer(mixed(colour(rng) * np.float32(rng.uniform(0.1, 1)), rgb, head), mask, mask)


def _hand(rng: Generator, place: np.ndarray, skin: np.ndarray) -> Layer:
    """Fingers whose tips are at about this place, side by side or spread, and most often a palm."""
    tone = skin * rng.uniform(0.7, 1.35) * rng.uniform(0.93, 1.07, 3)
    if rng.random() < 0.25:  # a palm, or someone else's hand
        tone = np.array([1, rng.uniform(0.65, 0.85), rng.uniform(0.5, 0.75)]) * rng.uniform(90, 245)
    tone = tone.astype(np.float32)
    angle, radius = _DOWN + rng.normal(0, 0.9), rng.uniform(3, 7)
    length, count = radius * rng.uniform(4, 11), rng.choice([1, 2, 3, 4, 5], p=[0.12, 0.13, 0.2, 0.45, 0.1])
    spacing, spread = 2 * radius * rng.uniform(0.9, 1.3), max(rng.normal(0, 0.1), 0)
    shading, side = max(rng.uniform(-0.2, 0.7), 0), direction(angle + _DOWN)
    limbs = []
    if rng.random() < 0.7:
        palm_radius = max(count, 3) * radius * 1.1
        palm = place + direction(angle) * (length + 0.6 * palm_radius)
        limbs.append((palm, palm + 120 * direction(angle + rng.normal(0, 0.4)), palm_radius))
    else:
        length *= rng.uniform(1, 3)
    for finger in rng.permutation(count) - (count - 1) / 2:
        knuckle = place + length * direction(angle) + finger * spacing * side
        reach = length - radius * (abs(finger) * rng.uniform(0, 1) + rng.uniform(0, 0.7))
        tip = knuckle - reach * direction(angle - finger * spread + rng.normal(0, 0.03))
        limbs.append((tip, knuckle, radius * rng.uniform(0.9, 1.1)))
    rgb, mask = np.broadcast_to(tone, (SIZE, SIZE, 3)), np.zeros((SIZE, SIZE), np.float32)
    nail = colour(rng) if rng.random() < 0.2 else tone * np.array([1.12, 1.1, 1.15], np.float32)
    has_nails, creases = rng.random() < 0.5, max(rng.uniform(-0.15, 0.25), 0)
    for tip, root, thickness in limbs:
        distance, along = distance_to_segment(tip, root)
        limb = (thickness + 0.5 - distance).clip(0, 1)
        edge = (distance / np.float32(thickness)).clip(max=1) ** 3
        joints = np.exp(-((along % np.float32(3.3 * radius) - np.float32(2.6 * radius)) ** 2))
        shade = (shading * edge + creases * joints) * (along < np.linalg.norm(root - tip) - 0.01)
        surface = mixed(tone, tone * np.array([0.35, 0.22, 0.2], np.float32), shade)
        if has_nails and thickness < 1.5 * radius:
            surface = mixed(surface, nail, (0.65 * thickness - distance).clip(0, 1) * (along < radius))
        rgb, mask = mixed(rgb, surface, limb), np.maximum(mask, limb)
    light = 1 + ramp(rng) * rng.uniform(0, 0.005) + noise(rng, rng.uniform(3, 14)) * rng.uniform(0, 0.06)
    return Layer(rgb * light[..., None], mask, cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((3, 3))))


def _blob(rng: Generator, place: np.ndarray) -> Layer:
    """A cup, a phone, a logo: any outline, with any surface."""
    radius, corners = rng.uniform(6, 38), rng.choice([3, 4, 4, 6, 24])
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False) + rng.uniform(0, np.pi)
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * radius * rng.uniform(0.6, 1.4, 2)
    mask = polygon(place + points + direction(_DOWN + rng.normal(0, 1)) * radius * 0.6)
    return Layer(texture(rng), mask, mask)


def _stick(rng: Generator, place: np.ndarray) -> Layer:
    """A pen, a straw or a cable."""
    distance, _ = distance_to_segment(place, place + 150 * direction(_DOWN + rng.normal(0, 1.2)))
    mask = (rng.uniform(1.2, 4) - distance).clip(0, 1)
    return Layer(texture(rng), mask, mask)
