"""Generated angiograms: a branching, tapering tree, with a catheter, ribs and noise to mislead."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from angiosweep.data.settings import PhantomSettings

_Path = list[tuple[float, float, float]]  # x, y and radius, as shares of the image's side


def draw_patient(settings: PhantomSettings, patient: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The uint8 image and the mask of each frame. Frames are views of the same tree."""
    rng = np.random.default_rng([settings.seed, patient])
    heading = rng.uniform(0.2, 1.35)
    root = (rng.uniform(0.12, 0.3), rng.uniform(0.12, 0.3))
    tree = _grow(rng, *root, heading, rng.uniform(0.02, 0.028), depth=0)
    catheter = _walk(rng, *root, heading + math.pi + rng.uniform(-1.6, 1.6), 0.011, 0.7, 1.0)
    wire = _walk(rng, rng.uniform(0.1, 0.9), 1.0, -math.pi / 2, 0.005, 0.8, 1.0)
    return [_frame(rng, settings.size, tree, [catheter, wire]) for _ in range(settings.frames)]


def _walk(
    rng: np.random.Generator,
    x: float,
    y: float,
    heading: float,
    radius: float,
    length: float,
    taper: float,
) -> _Path:
    steps = max(4, round(length / 0.025))
    headings = heading + np.cumsum(rng.normal(0, 0.13, steps) + rng.normal(0, 0.04))
    xs = x + np.cumsum([0, *np.cos(headings)]) * length / steps
    ys = y + np.cumsum([0, *np.sin(headings)]) * length / steps
    radii = np.linspace(radius, radius * taper, steps + 1)
    return list(zip(xs.tolist(), ys.tolist(), radii.tolist(), strict=True))


def _grow(
    rng: np.random.Generator, x: float, y: float, heading: float, radius: float, depth: int
) -> list[_Path]:
    path = _walk(rng, x, y, heading, radius, rng.uniform(0.65, 0.9) * 0.6**depth, 0.45)
    paths = [path]
    for number in range((3, int(rng.integers(1, 3)), 0)[depth]):
        at = int(rng.integers(1, len(path) - 2))
        (x, y, radius), (ahead_x, ahead_y, _) = path[at : at + 2]
        turn = (-1) ** number * rng.uniform(0.5, 1.1)
        heading = math.atan2(ahead_y - y, ahead_x - x) + turn
        paths += _grow(rng, x, y, heading, max(0.75 * radius, 0.009), depth + 1)
    return paths


def _frame(
    rng: np.random.Generator, size: int, tree: list[_Path], devices: list[_Path]
) -> tuple[np.ndarray, np.ndarray]:
    angle, zoom = rng.normal(0, 0.2), rng.uniform(0.9, 1.1)
    turn = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    shift = 0.5 + rng.normal(0, 0.03, 2)
    cover, depth = _paint(tree, size, turn, shift)
    device, _ = _paint(devices, size, turn, shift)

    y, x = np.mgrid[0 : 1 : size * 1j, 0 : 1 : size * 1j].astype(np.float32)
    phase = (y + rng.uniform(-0.4, 0.4) * x + rng.uniform(-0.4, 0.4) * x * x) * rng.uniform(22, 34)
    ribs = np.clip(3 * np.sin(phase + rng.uniform(0, 6.3)) - 1, 0, 1)
    coarse = Image.fromarray(rng.normal(0, 1, (5, 5)).astype(np.float32))
    tissue = np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))
    absorbed = 0.45 + 0.1 * tissue + rng.uniform(0.06, 0.14) * ribs
    absorbed += rng.uniform(0.45, 0.7) * depth + rng.uniform(0.2, 0.35) * device * (1 - cover)
    light = np.exp(-absorbed) + rng.normal(0, rng.uniform(0.015, 0.03), (size, size))
    return (255 * light.clip(0, 1)).astype(np.uint8), cover > 0.5


def _paint(
    paths: list[_Path], size: int, turn: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How much of each pixel the tubes cover, and how thick they are there."""
    side = 2 * size
    cover, depth = Image.new("L", (side, side)), Image.new("L", (side, side))
    pens = ImageDraw.Draw(cover), ImageDraw.Draw(depth)
    for path in reversed(paths):
        points = (((np.array(path)[:, :2] - 0.5) @ turn + shift) * side).tolist()
        for (x, y), end, (_, _, radius) in zip(points, points[1:], path, strict=False):
            half = max(radius * side, 1.0)
            joint = half - 1
            for pen, shade in zip(pens, (255, min(255, round(110 + 6000 * radius))), strict=True):
                pen.line([x, y, *end], shade, round(2 * half))
                pen.ellipse([x - joint, y - joint, x + joint, y + joint], shade)
    blurred = depth.reduce(2).filter(ImageFilter.GaussianBlur(size / 300))
    return np.asarray(cover.reduce(2)) / np.float32(255), np.asarray(blurred) / np.float32(255)
