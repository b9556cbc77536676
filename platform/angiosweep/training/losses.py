"""Losses. Each maps logits and masks `[B, 1, H, W]` to one float32 loss per image, `[B]`.

No image's loss depends on the others in its batch, so a batch may be split over workers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor
from torch.nn import functional as F

from angiosweep.models.registry import register
from angiosweep.settings import require_positive, require_within

Loss = Callable[[Tensor, Tensor], Tensor]
PIXELS = (1, 2, 3)
SMOOTH = 1.0  # one pixel: an empty prediction of an empty mask is perfect, and has a gradient


def bce(logits: Tensor, masks: Tensor) -> Tensor:
    """Binary cross-entropy, averaged over each image's pixels."""
    return F.binary_cross_entropy_with_logits(logits, masks, reduction="none").mean(PIXELS)


def soft_dice(probabilities: Tensor, masks: Tensor) -> Tensor:
    """One minus the Dice coefficient, with probabilities in place of a mask."""
    overlap = (probabilities * masks).sum(PIXELS)
    return 1 - (2 * overlap + SMOOTH) / (probabilities.sum(PIXELS) + masks.sum(PIXELS) + SMOOTH)


def soft_skeleton(maps: Tensor, iterations: int) -> Tensor:
    """What successive erosions hold that their openings do not (Shit et al. 2021, algorithm 1)."""
    skeleton = torch.zeros_like(maps)
    for _ in range(iterations + 1):
        eroded = _erode_by_cross(maps)
        ridge = F.relu(maps - F.max_pool2d(eroded, 3, 1, 1))
        skeleton = skeleton + F.relu(ridge - skeleton * ridge)
        maps = eroded
    return skeleton


def soft_cldice(probabilities: Tensor, masks: Tensor, iterations: int) -> Tensor:
    """One minus the harmonic mean of how much of each map's centreline lies in the other map."""

    def share(of: Tensor, within: Tensor) -> Tensor:
        skeleton = soft_skeleton(of, iterations)
        return ((skeleton * within).sum(PIXELS) + SMOOTH) / (skeleton.sum(PIXELS) + SMOOTH)

    precision, sensitivity = share(probabilities, masks), share(masks, probabilities)
    return 1 - 2 * precision * sensitivity / (precision + sensitivity)


def connectivity(probabilities: Tensor, masks: Tensor) -> Tensor:
    """MaskVSC's term: how far the opened maps differ in total variation, over the pixel count.

    MaskVSC divides by the label's non-zero count after a sigmoid, which is every pixel.
    """

    def variation(maps: Tensor) -> Tensor:
        opened = torch.sigmoid(10 * (_dilate_by_cross(_erode_by_cross(maps)) - 0.5))
        return opened.diff(dim=2).abs().mean(PIXELS) + opened.diff(dim=3).abs().mean(PIXELS)

    return (variation(probabilities) - variation(masks)).abs() / masks[0].numel()


def _dilate_by_cross(maps: Tensor) -> Tensor:
    return torch.maximum(
        F.max_pool2d(maps, (3, 1), 1, (1, 0)), F.max_pool2d(maps, (1, 3), 1, (0, 1))
    )


def _erode_by_cross(maps: Tensor) -> Tensor:
    return -_dilate_by_cross(-maps)


def _in_float32(loss: Loss) -> Loss:
    """A sum over a million pixels overflows float16 and is coarse in bfloat16."""
    return lambda logits, masks: loss(logits.float(), masks.float())


@register("loss", "bce")
@dataclass(frozen=True)
class BCE:
    """Binary cross-entropy: TransCC's loss (its eq. 12)."""

    def build(self) -> Loss:
        return _in_float32(bce)


@register("loss", "dice_bce")
@dataclass(frozen=True)
class DiceBCE:
    """Dice + alpha BCE: the MoE adapter's loss (its eq. 10)."""

    bce_weight: float = 0.7

    def __post_init__(self) -> None:
        require_within(self, 0, inf, "bce_weight")

    def build(self) -> Loss:
        def loss(logits: Tensor, masks: Tensor) -> Tensor:
            return soft_dice(logits.sigmoid(), masks) + self.bce_weight * bce(logits, masks)

        return _in_float32(loss)


@register("loss", "cldice")
@dataclass(frozen=True)
class ClDice:
    """`dice_bce` plus soft clDice, which rewards unbroken centrelines."""

    bce_weight: float = 0.7
    cldice_weight: float = 0.5
    iterations: int = 10
    """Erosions of the soft skeleton: at least the widest vessel's radius in pixels."""

    def __post_init__(self) -> None:
        require_within(self, 0, inf, "bce_weight", "cldice_weight")
        require_positive(self, "iterations")

    def unused(self) -> tuple[str, ...]:
        return () if self.cldice_weight else ("iterations",)

    def build(self) -> Loss:
        dice_bce = DiceBCE(self.bce_weight).build()
        if not self.cldice_weight:
            return dice_bce

        def loss(logits: Tensor, masks: Tensor) -> Tensor:
            centrelines = soft_cldice(logits.sigmoid(), masks, self.iterations)
            return dice_bce(logits, masks) + self.cldice_weight * centrelines

        return _in_float32(loss)


@register("loss", "bce_connectivity")
@dataclass(frozen=True)
class BCEConnectivity:
    """MaskVSC's loss. At its own weight of 1 the connectivity term is negligible beside BCE."""

    connectivity_weight: float = 1.0

    def __post_init__(self) -> None:
        require_within(self, 0, inf, "connectivity_weight")

    def build(self) -> Loss:
        def loss(logits: Tensor, masks: Tensor) -> Tensor:
            term = connectivity(logits.sigmoid(), masks)
            return bce(logits, masks) + self.connectivity_weight * term

        return _in_float32(loss)
