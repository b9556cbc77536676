"""ResUNet (Zhang et al., "Road Extraction by Deep Residual U-Net", 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from angiosweep.models.blocks import AnySize, PreactivatedResidual
from angiosweep.models.registry import register
from angiosweep.settings import require_positive


@register("model", "resunet")
@dataclass(frozen=True)
class ResUNet:
    width: int = 64
    """Channels at full resolution; they double at each of three coarser scales."""

    def __post_init__(self) -> None:
        require_positive(self, "width")

    def build(self, size: int) -> nn.Module:
        return AnySize(ResUNetNet(self.width), 8)


class ResUNetNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width * 2**scale for scale in range(3)]
        self.stem = PreactivatedResidual(1, width, stem=True)
        self.encoder = nn.ModuleList(PreactivatedResidual(w, 2 * w, stride=2) for w in widths)
        self.decoder = nn.ModuleList(PreactivatedResidual(3 * w, w) for w in reversed(widths))
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        features, skips = self.stem(images), []
        for block in self.encoder:
            skips.append(features)
            features = block(features)
        for block in self.decoder:
            features = block(torch.cat([F.interpolate(features, scale_factor=2), skips.pop()], 1))
        return self.head(features)
