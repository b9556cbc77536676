"""From images to masks at the images' own size: resizing, sliding windows and the threshold."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby, islice, product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from angiosweep.training.config import TrainConfig
from angiosweep.training.onednn import OneDnnLinear

Network = Callable[[Tensor], Tensor]

PIXELS_PER_BATCH = {"cpu": 4 * 256 * 256, "cuda": 2 * 1024 * 1024}
OVERLAP = 0.25  # of neighbouring windows, at least


def predict_masks(
    network: Network, images: Iterable[np.ndarray], config: TrainConfig, device: str = "cpu"
) -> Iterator[np.ndarray]:
    """A boolean mask for each `[H, W]` image in [-1, 1]. A module must be in evaluation mode."""
    at_once = max(1, PIXELS_PER_BATCH[torch.device(device).type] // config.size**2)
    for _, alike in groupby(images, key=np.shape):
        while batch := list(islice(alike, 1 if config.crop else at_once)):
            with torch.no_grad(), precision(config, device):
                native = torch.from_numpy(np.stack(batch)).unsqueeze(1).to(device)
                inputs = resize(native, config.image_size)
                if config.crop:
                    logits = _sliding(network, inputs, config.crop, at_once)
                else:
                    logits = network(inputs).float()
                if logits.shape != native.shape:
                    logits = F.interpolate(logits, native.shape[-2:], mode="bilinear")
            yield from (logits[:, 0] > 0).cpu().numpy()


def precision(
    config: TrainConfig, device: str, recompute: bool = False
) -> AbstractContextManager[Any]:
    """The context for a forward pass. One that is recomputed must use torch's own layers."""
    if config.precision == "bf16":
        return torch.autocast(torch.device(device).type, torch.bfloat16)
    return OneDnnLinear() if device == "cpu" and not recompute else nullcontext()


def sent(tensor: Tensor, device: str | torch.device) -> Tensor:
    """The tensor on a device, with no wait for the work that is queued there."""
    return tensor if str(device) == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def resize(images: Tensor, size: int | None) -> Tensor:
    if size is None or images.shape[-2:] == (size, size):
        return images
    return F.interpolate(images, (size, size), mode="bilinear", antialias=True)


def pad_to(images: Tensor, side: int) -> Tensor:
    """Images no smaller than `side`, their last row and column repeated."""
    rows, columns = (max(0, side - length) for length in images.shape[-2:])
    return F.pad(images, (0, columns, 0, rows), mode="replicate") if rows or columns else images


def _sliding(network: Network, image: Tensor, side: int, at_once: int) -> Tensor:
    """Logits of overlapping windows, averaged with weights that fall towards their edges."""
    padded = pad_to(image, side)
    ramp = torch.hann_window(side + 2, periodic=False, device=image.device)[1:-1] + 1e-3
    weight = ramp[:, None] * ramp
    total, weights = torch.zeros_like(padded), torch.zeros_like(padded)
    windows = [
        (..., slice(top, top + side), slice(left, left + side))
        for top, left in product(*(_starts(length, side) for length in padded.shape[-2:]))
    ]
    for first in range(0, len(windows), at_once):
        some = windows[first : first + at_once]
        logits = network(torch.cat([padded[window] for window in some])).float()
        for window, piece in zip(some, logits, strict=True):
            total[window] += piece * weight
            weights[window] += weight
    return (total / weights)[..., : image.shape[-2], : image.shape[-1]]


def _starts(length: int, side: int) -> list[int]:
    count = 1 + int(np.ceil((length - side) / (side * (1 - OVERLAP))))
    return np.linspace(0, length - side, count).round().astype(int).tolist()
