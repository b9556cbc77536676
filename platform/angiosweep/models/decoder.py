"""The adapter models' decoder: four token grids, fused progressively from the deepest."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _conv(inputs: int, outputs: int) -> nn.Sequential:
    # GroupNorm keeps images independent, so a batch can be split over workers or steps.
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.GroupNorm(2, outputs), nn.ReLU()
    )


class Unfold(nn.Module):
    """Each token becomes a `scale` x `scale` patch of features: where a vessel lies within it."""

    def __init__(self, width: int, channels: int, scale: int) -> None:
        super().__init__()
        self.norm, self.scale = nn.LayerNorm(width), scale
        self.project = nn.Linear(width, scale * scale * channels)

    def forward(self, grid: Tensor) -> Tensor:
        patches = self.project(self.norm(grid)).unflatten(-1, (self.scale, self.scale, -1))
        pixels = patches.transpose(2, 3).flatten(3, 4).flatten(1, 2)  # [B, H s, W s, channels]
        return pixels.permute(0, 3, 1, 2)


class Decoder(nn.Module):
    def __init__(self, width: int, channels: int, image_branch: bool) -> None:
        super().__init__()
        widths = [channels, channels // 2, channels // 4, channels // 4]
        self.taps = nn.ModuleList(Unfold(width, w, 2**level) for level, w in enumerate(widths))
        self.fuse = nn.ModuleList(map(_conv, widths, [*widths[1:], widths[-1]]))
        last = widths[-1]
        self.branch = nn.Sequential(_conv(1, 8), _conv(8, 8)) if image_branch else None
        self.join = _conv(last + 8, 8) if image_branch else None
        self.head = nn.Conv2d(8, 1, 1) if image_branch else nn.Conv2d(last, 4, 3, padding=1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, -2.5)  # vessels cover a few percent of an image

    def forward(self, grids: list[Tensor], image: Tensor) -> Tensor:
        features = self.fuse[0](self.taps[0](grids[-1]))
        for level in (1, 2, 3):
            coarse = F.interpolate(features, scale_factor=2, mode="nearest")
            features = self.fuse[level](coarse + self.taps[level](grids[-1 - level]))
        if self.branch is None or self.join is None:
            return _resized(F.pixel_shuffle(self.head(features), 2), image)
        joined = torch.cat([_resized(features, image), self.branch(image)], dim=1)
        return self.head(self.join(joined))


def _resized(features: Tensor, like: Tensor) -> Tensor:
    if features.shape[-2:] == like.shape[-2:]:
        return features
    return F.interpolate(features, like.shape[-2:], mode="bilinear")
