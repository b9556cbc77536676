"""From an image to tokens, for the transformers that are trained from scratch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

PATCH = 16


class Tokens(nn.Module):
    """Adds learned positions to the output of `embed`, whose stride is `PATCH`, and flattens it.

    The table fits images of side `size`, and is interpolated for any other.
    """

    def __init__(self, embed: nn.Module, width: int, size: int) -> None:
        super().__init__()
        side = max(2, -(-size // PATCH))
        self.embed = embed
        self.positions = nn.Parameter(torch.empty(1, width, side, side))
        nn.init.trunc_normal_(self.positions, std=0.02)

    def forward(self, images: Tensor) -> Tensor:
        grid = self.embed(images)  # [B, C, h, w]
        positions: Tensor = self.positions
        if positions.shape[-2:] != grid.shape[-2:]:
            positions = F.interpolate(positions, grid.shape[-2:], mode="bilinear")
        return (grid + positions).flatten(2).transpose(1, 2)  # [B, h * w, C]


def require_whole_heads(width: int, heads: int) -> None:
    """Raise `ValueError` unless the width splits evenly among the attention heads."""
    if width % heads:
        raise ValueError(f"width ({width}) must be a multiple of heads ({heads})")
