"""TransCC: a UNETR-like transformer with a convolutional embedding (FIE) and a local MLP (MEP).

Xu et al., "TransCC: Transformer Network for Coronary Artery CCTA Segmentation", 2023.
Equation numbers are the paper's.
"""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from angiosweep.models.blocks import AnySize, conv_block, conv_stack, transposed_up
from angiosweep.models.patches import PATCH, Tokens, require_whole_heads
from angiosweep.models.registry import register
from angiosweep.settings import require_positive, require_within

Grid = tuple[int, int]


@register("model", "transcc")
@dataclass(frozen=True)
class TransCC:
    """With `fie` and `mep` both off, this is the paper's UNETR row."""

    fie: bool = True
    """Embed with stacked convolutions, in place of one 16 x 16 projection."""
    mep: bool = True
    """Put a depthwise convolution in each block's MLP."""
    expansion: float = 4
    """Gamma: the hidden width of the MEP, or of the plain MLP, over `width`."""
    width: int = 768
    depth: int = 12
    heads: int = 12
    decoder_width: int = 64
    """Channels at full resolution; they double at each coarser scale."""
    dropout: float = 0.1
    """After the embedding."""

    def __post_init__(self) -> None:
        require_positive(self, "expansion", "width", "depth", "heads", "decoder_width")
        require_within(self, 0, 0.9, "dropout")
        require_whole_heads(self.width, self.heads)

    def build(self, size: int) -> nn.Module:
        return AnySize(TransCCNet(self, size), PATCH)


def feature_interaction_extraction(width: int) -> nn.Sequential:
    """FIE (section 3.1): four stride-2 convolutions, 128-256-512-768 at full size, and a 1x1."""
    widths = [1, *(ceil(width * sixths / 6) for sixths in (1, 2, 4, 6))]
    halvings = (conv_block(inputs, outputs, stride=2) for inputs, outputs in pairwise(widths))
    return nn.Sequential(*halvings, conv_block(width, width, 1))


class SelfAttention(nn.Module):
    """Multi-head self-attention (eq. 5)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(tokens).unflatten(2, (3, self.heads, -1))  # [B, N, 3, heads, C / heads]
        mixed = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4).unbind())
        return self.project(mixed.transpose(1, 2).flatten(2))  # [B, N, C]


class Perceptron(nn.Module):
    """The MEP (eq. 7-10) if `enhanced`, otherwise the plain MLP of eq. 6."""

    def __init__(self, width: int, hidden: int, enhanced: bool) -> None:
        super().__init__()
        self.expand = nn.Linear(width, hidden)
        self.local = None
        if enhanced:
            depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
            self.local = nn.Sequential(depthwise, nn.BatchNorm2d(hidden))
        self.reduce = nn.Linear(hidden, width)

    def forward(self, tokens: Tensor, grid: Grid) -> Tensor:
        hidden = self.expand(tokens)  # eq. 7: [B, N, gamma * C]
        if self.local is not None:
            maps = hidden.transpose(1, 2).unflatten(2, grid)  # eq. 8: [B, gamma * C, h, w]
            hidden = self.local(maps).flatten(2).transpose(1, 2)  # eq. 9, but for its GELU
        return self.reduce(F.gelu(hidden))  # eq. 10


class Block(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self, settings: TransCC) -> None:
        super().__init__()
        width = settings.width
        self.attention_norm = nn.LayerNorm(width)
        self.attention = SelfAttention(width, settings.heads)
        self.perceptron_norm = nn.LayerNorm(width)
        self.perceptron = Perceptron(width, max(1, round(settings.expansion * width)), settings.mep)

    def forward(self, tokens: Tensor, grid: Grid) -> Tensor:
        tokens = tokens + self.attention(self.attention_norm(tokens))  # eq. 4
        return tokens + self.perceptron(self.perceptron_norm(tokens), grid)  # eq. 11


class Decoder(nn.Module):
    """Section 3.3: from the last tap up to full size, joined by the other taps and the image."""

    def __init__(self, width: int, finest: int) -> None:
        super().__init__()
        full, half, quarter, eighth = (finest * 2**scale for scale in range(4))
        self.skips = nn.ModuleList(
            [
                _lift(width, eighth),
                _lift(width, eighth, quarter),
                _lift(width, eighth, quarter, half),
                conv_stack(1, ceil(full / 2), full),
            ]
        )
        self.ups = nn.ModuleList(
            transposed_up(*step) for step in pairwise((width, eighth, quarter, half, full))
        )
        self.fuse = nn.ModuleList(
            [
                conv_stack(2 * eighth, eighth, eighth, eighth),
                *(conv_stack(2 * level, level, level) for level in (quarter, half, full)),
            ]
        )
        self.head = nn.Conv2d(full, 1, 1)

    def forward(self, images: Tensor, taps: list[Tensor]) -> Tensor:
        features, *sources = *reversed(taps), images
        for source, skip, up, fuse in zip(sources, self.skips, self.ups, self.fuse, strict=True):
            features = fuse(torch.cat([skip(source), up(features)], dim=1))
        return self.head(features)


def _lift(*widths: int) -> nn.Sequential:
    """Doubles the size once for each step from one width to the next."""
    steps = pairwise(widths)
    return nn.Sequential(*(nn.Sequential(transposed_up(a, b), conv_block(b, b)) for a, b in steps))


class TransCCNet(nn.Module):
    """Takes images whose sides are multiples of 16."""

    def __init__(self, settings: TransCC, size: int) -> None:
        super().__init__()
        width = settings.width
        embed = (
            feature_interaction_extraction(width)
            if settings.fie
            else nn.Conv2d(1, width, PATCH, stride=PATCH)
        )
        self.tokens = Tokens(nn.Sequential(embed, nn.Dropout(settings.dropout)), width, size)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.depth))
        self.taps = [ceil(settings.depth * quarter / 4) for quarter in (1, 2, 3, 4)]  # 3, 6, 9, 12
        self.decoder = Decoder(width, settings.decoder_width)

    def forward(self, images: Tensor) -> Tensor:
        grid = images.shape[2] // PATCH, images.shape[3] // PATCH
        states = [self.tokens(images)]  # eq. 3: [B, N, C]
        for block in self.blocks:
            states.append(block(states[-1], grid))
        taps = [states[tap].transpose(1, 2).unflatten(2, grid) for tap in self.taps]  # [B, C, h, w]
        return self.decoder(images, taps)

    def regions(self) -> list[nn.Module]:
        """The parts to compile."""
        return [self.tokens, *self.blocks, self.decoder]
