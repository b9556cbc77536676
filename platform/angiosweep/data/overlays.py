"""Masks drawn over their images, in colours that colour-blind readers can tell apart."""

import numpy as np
from PIL import Image

AGREED = (0, 158, 115)  # green: in both masks, or in the only one
EXTRA = (230, 120, 0)  # orange: predicted, but not in the truth
MISSED = (60, 130, 255)  # blue: in the truth, but not predicted
_OPACITY = 0.6


def overlay(
    image: np.ndarray, prediction: np.ndarray | None = None, truth: np.ndarray | None = None
) -> Image.Image:
    """An image in [-1, 1] as RGB, with one mask tinted, or with two masks' errors coloured."""
    grey = np.rint((np.clip(image, -1, 1) + 1) * 127.5).astype(np.uint8)
    pixels = np.repeat(grey[..., None], 3, axis=2)
    masks = [mask.astype(bool) for mask in (prediction, truth) if mask is not None]
    if masks:
        ours, theirs = masks[0], masks[-1]
        areas = {AGREED: ours & theirs, EXTRA: ours & ~theirs, MISSED: theirs & ~ours}
        for colour, area in areas.items():
            pixels[area] = (1 - _OPACITY) * pixels[area] + _OPACITY * np.array(colour)
    return Image.fromarray(pixels)
