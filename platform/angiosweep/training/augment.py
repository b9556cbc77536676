"""Random views of an image and its mask, `[1, 2, H, W]` with the mask as second channel.

Every choice comes from the generator that is passed in, never from torch's global one.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from angiosweep.training.predict import pad_to, sent

ON_VESSEL = 0.5  # the share of crops centred on a vessel


def crop(pair: Tensor, mask: np.ndarray, side: int, rng: np.random.Generator) -> Tensor:
    """A random square. `mask` is the truth at any resolution, to find vessels on the host."""
    size = np.array(pair.shape[-2:])
    centre = rng.integers(size)  # drawing the corner instead would rarely show the image's edge
    if rng.random() < ON_VESSEL and len(vessel := np.flatnonzero(mask)):
        centre = np.array(np.unravel_index(rng.choice(vessel), mask.shape)) * size // mask.shape
    top, left = np.clip(centre - side // 2, 0, np.maximum(size - side, 0)).tolist()
    return pad_to(pair[..., top : top + side, left : left + side], side)


def flip(pair: Tensor, rng: np.random.Generator) -> Tensor:
    return pair.flip([axis for axis in (-2, -1) if rng.random() < 0.5])


def warp(pair: Tensor, rng: np.random.Generator) -> Tensor:
    """Turn by up to 20 degrees, zoom by up to a fifth and shift by up to 5%."""
    angle, zoom = math.radians(rng.uniform(-20, 20)), 1.2 ** rng.uniform(-1, 1)
    cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
    x, y = rng.uniform(-0.1, 0.1, 2)
    matrix = sent(torch.tensor([[[cos, -sin, x], [sin, cos, y]]], dtype=pair.dtype), pair.device)
    grid = F.affine_grid(matrix, list(pair.shape), align_corners=False)
    return F.grid_sample(pair, grid, padding_mode="reflection", align_corners=False)


def expose(pair: Tensor, rng: np.random.Generator) -> Tensor:
    """Change the image's gamma, contrast and brightness, and add noise."""
    image, mask = pair.split(1, dim=1)
    image = ((image + 1) / 2).clamp(0, 1) ** (1.4 ** rng.uniform(-1, 1)) * 2 - 1
    image = image * 1.25 ** rng.uniform(-1, 1) + rng.uniform(-0.1, 0.1)
    generator = torch.Generator(pair.device).manual_seed(int(rng.integers(2**62)))
    noise = torch.randn(image.shape, generator=generator, device=pair.device)
    return torch.cat([(image + noise * rng.uniform(0, 0.04)).clamp(-1, 1), mask], dim=1)
