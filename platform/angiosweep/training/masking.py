"""MaskVSC's recipe: hide some vessel branches in a training image, and keep its label whole.

The network must then infer the hidden stretches from the vessels on either side.
"""

from dataclasses import dataclass

import numpy as np

from angiosweep.settings import require_positive, require_within

NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Masking:
    fraction: float = 0.4
    """The share of branches hidden at the midpoint of training."""
    width: int = 7
    """Pixels hidden across a branch, at the image's own size. Wider vessels keep their edges."""

    def __post_init__(self) -> None:
        require_within(self, 0, 1, "fraction")
        require_positive(self, "width")


def hidden_fraction(settings: Masking, progress: float) -> float:
    """None for the first and last tenth of training; linear up to the midpoint and down again."""
    return float(np.interp(progress, (0.1, 0.5, 0.9), (0, settings.fraction, 0)))


def mask_vessels(
    image: np.ndarray,
    mask: np.ndarray,
    settings: Masking,
    progress: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """The image `[H, W]` in [-1, 1] with some branches of its mask painted over as background.

    The image itself is never changed. It comes back as it is when nothing is to be hidden, or when
    there is no background to paint with.
    """
    from scipy import ndimage

    fraction = hidden_fraction(settings, progress)
    if fraction == 0 or not mask.any() or mask.all():
        return image
    branches, count = _branches(mask)
    # Rounded at random, so that a crop with one or two branches gets its share too.
    hidden = rng.permutation(count)[: int(fraction * count + rng.random())] + 1
    if not hidden.size:
        return image
    chosen = np.isin(np.arange(count + 1), hidden)[branches]
    region = ndimage.maximum_filter(chosen, settings.width)
    mean, spread = _background(image, mask, region, settings.width)
    masked = image.copy()
    masked[region] = np.clip(rng.normal(mean, spread), -1, 1)
    return masked


def _branches(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """The skeleton between its forks, less each stretch's end pixels, numbered from 1."""
    from scipy import ndimage
    from skimage.morphology import skeletonize

    line = skeletonize(mask.copy())  # it refuses a read-only array
    for _ in ("drop the forks and tips", "drop the ends that leaves"):
        line &= ndimage.convolve(line.astype(np.uint8), NEIGHBOURS, mode="constant") == 3
    return ndimage.label(line, NEIGHBOURS)


def _background(
    image: np.ndarray, mask: np.ndarray, region: np.ndarray, width: int
) -> tuple[np.ndarray, float]:
    """The brightness of the background near each pixel of the region, and the size of its noise.

    MaskVSC fills with dark noise, which would highlight X-ray vessels, not hide them.
    """
    from scipy import ndimage

    weights = (~mask).astype(np.float32)
    near = ndimage.uniform_filter(weights, 3 * width)
    total = ndimage.uniform_filter(image * weights, 3 * width)
    # Deep inside a wide vessel no background is near, and the image's own mean takes over.
    mean = (total + 1e-4 * image[~mask].mean()) / (near + 1e-4)
    residuals = (image - mean)[~mask][::7]
    noise = np.median(np.abs(residuals)) * 1.4826  # a normal's sigma, robustly
    return mean[region], float(noise)
