"""ResUNet++ (Jha et al. 2019): ResUNet with squeeze-excitation, attention and atrous pyramids."""

from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from angiosweep.models.blocks import AnySize, PreactivatedResidual, conv_block, preactivated_conv
from angiosweep.models.registry import register
from angiosweep.settings import require_positive


@register("model", "resunet_plus_plus")
@dataclass(frozen=True)
class ResUNetPlusPlus:
    width: int = 16
    """Channels at full resolution; they double at each of three coarser scales and the bridge."""

    def __post_init__(self) -> None:
        require_positive(self, "width")

    def build(self, size: int) -> nn.Module:
        return AnySize(ResUNetPlusPlusNet(self.width), 8)


class ExcitedResidual(nn.Module):
    """A residual block, its channels then weighted by squeeze-excitation with a reduction of 8."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, *, stem: bool = False) -> None:
        super().__init__()
        self.residual = PreactivatedResidual(inputs, outputs, stride, stem=stem)
        self.excite = nn.Sequential(
            nn.Conv2d(outputs, ceil(outputs / 8), 1, bias=False),
            nn.ReLU(),
            nn.Conv2d(ceil(outputs / 8), outputs, 1, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        features = self.residual(features)
        return features * self.excite(features.mean((2, 3), keepdim=True))


class AtrousPyramid(nn.Module):
    """ASPP: the sum of four dilated convolutions, then a 1x1."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            conv_block(inputs, outputs, dilation=dilation, activation=nn.Identity)
            for dilation in (1, 6, 12, 18)
        )
        self.mix = nn.Conv2d(outputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.mix(sum(branch(features) for branch in self.branches))


class AttentiveUp(nn.Module):
    """Weights the coarse features by attention (with no sigmoid), and joins them to the skip."""

    def __init__(self, skip: int, coarse: int, outputs: int) -> None:
        super().__init__()
        self.from_skip = nn.Sequential(preactivated_conv(skip, coarse), nn.MaxPool2d(2))
        self.from_coarse = preactivated_conv(coarse, coarse)
        self.attend = preactivated_conv(coarse, coarse)
        self.block = ExcitedResidual(coarse + skip, outputs)

    def forward(self, skip: Tensor, coarse: Tensor) -> Tensor:
        attended = coarse * self.attend(self.from_skip(skip) + self.from_coarse(coarse))
        return self.block(torch.cat([F.interpolate(attended, scale_factor=2), skip], 1))


class ResUNetPlusPlusNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width * 2**scale for scale in range(3)]
        self.stem = ExcitedResidual(1, width, stem=True)
        self.encoder = nn.ModuleList(ExcitedResidual(w, 2 * w, stride=2) for w in widths)
        self.bridge = AtrousPyramid(8 * width, 16 * width)
        self.decoder = nn.ModuleList(AttentiveUp(w, 4 * w, 2 * w) for w in reversed(widths))
        self.head = nn.Sequential(AtrousPyramid(2 * width, width), nn.Conv2d(width, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        features, skips = self.stem(images), []
        for block in self.encoder:
            skips.append(features)
            features = block(features)
        features = self.bridge(features)
        for up in self.decoder:
            features = up(skips.pop(), features)
        return self.head(features)
