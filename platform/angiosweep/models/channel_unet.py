"""Channel-UNet as the UNET-ZOO repository has it: a U-Net with a second, channel-gated upward path.

Chen et al. (2019) give the name to another network; TransCC most likely compared with this one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from angiosweep.models.blocks import AnySize, conv_block, conv_stack, transposed_up
from angiosweep.models.registry import register
from angiosweep.settings import require_positive


@register("model", "channel_unet")
@dataclass(frozen=True)
class ChannelUNet:
    width: int = 64
    """Channels at full resolution; they double at each of four coarser scales."""

    def __post_init__(self) -> None:
        require_positive(self, "width")

    def build(self, size: int) -> nn.Module:
        return AnySize(ChannelUNetNet(self.width), 16)


class GatedUp(nn.Module):
    """The upsampled coarse features, plus the skip with its channels weighted by their mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Conv2d(2 * width, width, 1, bias=False)
        self.skip = conv_block(width, width, bias=False, activation=nn.Identity)
        self.up = nn.Sequential(
            nn.ConvTranspose2d(2 * width, width, 4, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(width),
        )

    def forward(self, skip: Tensor, coarse: Tensor) -> Tensor:
        weights = F.relu(self.gate(coarse.mean((2, 3), keepdim=True)))  # [B, width, 1, 1]
        return F.relu(self.up(coarse) + weights * self.skip(skip))


class ChannelUNetNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width * 2**scale for scale in range(4)]
        self.stem = conv_stack(1, width, width)
        self.encoder = nn.ModuleList(conv_stack(w, 2 * w, 2 * w) for w in widths)
        self.gates = nn.ModuleList(GatedUp(w) for w in reversed(widths))
        self.ups = nn.ModuleList(transposed_up(2 * w, w) for w in reversed(widths))
        self.decoder = nn.ModuleList(conv_stack(3 * w, w, w) for w in reversed(widths))
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        features, skips = self.stem(images), []
        for block in self.encoder:
            skips.append(features)
            features = block(F.max_pool2d(features, 2))
        gated = features
        for gate, up, block in zip(self.gates, self.ups, self.decoder, strict=True):
            skip = skips.pop()
            gated = gate(skip, gated)
            features = block(torch.cat([skip, up(features), gated], 1))
        return self.head(features)
