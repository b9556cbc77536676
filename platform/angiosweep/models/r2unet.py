"""R2U-Net (Alom et al. 2018): a U-Net of recurrent residual blocks."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from angiosweep.models.blocks import AnySize, conv_block
from angiosweep.models.registry import register
from angiosweep.settings import require_positive


@register("model", "r2unet")
@dataclass(frozen=True)
class R2UNet:
    width: int = 64
    """Channels at full resolution; they double at each of four coarser scales."""
    recurrences: int = 2
    shared_norm: bool = False
    """One BatchNorm for all steps of a unit, as in the public code. Its running statistics then
    fit no step, and the model predicts far worse than it trains."""

    def __post_init__(self) -> None:
        require_positive(self, "width", "recurrences")

    def build(self, size: int) -> nn.Module:
        return AnySize(R2UNetNet(self), 16)


class RecurrentUnit(nn.Module):
    """h = f(x), then h = f(x + h) for each recurrence, with one convolution in every f."""

    def __init__(self, width: int, settings: R2UNet) -> None:
        super().__init__()
        self.steps = 1 + settings.recurrences
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        norms = 1 if settings.shared_norm else self.steps
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in range(norms))

    def forward(self, features: Tensor) -> Tensor:
        state = F.relu(self.norms[0](self.conv(features)))
        for step in range(1, self.steps):
            state = F.relu(self.norms[step % len(self.norms)](self.conv(features + state)))
        return state


class RecurrentResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, settings: R2UNet) -> None:
        super().__init__()
        self.project = nn.Conv2d(inputs, outputs, 1)
        self.units = nn.Sequential(*(RecurrentUnit(outputs, settings) for _ in range(2)))

    def forward(self, features: Tensor) -> Tensor:
        features = self.project(features)
        return features + self.units(features)


class R2UNetNet(nn.Module):
    def __init__(self, settings: R2UNet) -> None:
        super().__init__()
        widths = [settings.width * 2**scale for scale in range(4)]
        self.stem = RecurrentResidual(1, settings.width, settings)
        self.encoder = nn.ModuleList(RecurrentResidual(w, 2 * w, settings) for w in widths)
        self.ups = nn.ModuleList(conv_block(2 * w, w) for w in reversed(widths))
        self.decoder = nn.ModuleList(RecurrentResidual(2 * w, w, settings) for w in widths[::-1])
        self.head = nn.Conv2d(settings.width, 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        features, skips = self.stem(images), []
        for block in self.encoder:
            skips.append(features)
            features = block(F.max_pool2d(features, 2))
        for up, block in zip(self.ups, self.decoder, strict=True):
            finer = up(F.interpolate(features, scale_factor=2))
            features = block(torch.cat([skips.pop(), finer], 1))
        return self.head(features)
