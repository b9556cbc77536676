"""nnWNet (Zhou et al. 2025): two U shapes in series, joined at every scale by pooling bridges."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from angiosweep.models.blocks import AnySize, conv_block, conv_stack
from angiosweep.models.registry import register
from angiosweep.settings import require_within

SCALES = 5


@register("model", "nnwnet")
@dataclass(frozen=True)
class NnWNet:
    width: int = 16
    """Local channels at full resolution; they double at each scale. Bridges have half as many."""
    deep_supervision: bool = True

    def __post_init__(self) -> None:
        require_within(self, 2, 1024, "width")

    def build(self, size: int) -> nn.Module:
        return AnySize(NnWNetNet(self), 2 ** (SCALES - 1))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv_block(inputs, outputs, activation=nn.GELU),
            conv_block(outputs, outputs, activation=nn.Identity),
        )
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs:
            self.shortcut = conv_block(inputs, outputs, 1, activation=nn.Identity)

    def forward(self, features: Tensor) -> Tensor:
        return F.gelu(self.body(features) + self.shortcut(features))


class Bridge(nn.Module):
    """A projection, then a transformer block that mixes by pooling in place of attention."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(inputs, width, 3, padding=1)
        self.norm = nn.GroupNorm(1, width)
        self.mlp = nn.Sequential(
            nn.GroupNorm(1, width),
            nn.Conv2d(width, 4 * width, 1),
            nn.GELU(),
            nn.Conv2d(4 * width, width, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        features = self.project(features)
        normed = self.norm(features)
        features = features + F.avg_pool2d(normed, 3, 1, 1, count_include_pad=False) - normed
        return features + self.mlp(features)


def _down(width: int) -> nn.Module:
    return conv_block(width, 2 * width, stride=2, bias=False, activation=nn.GELU)


def _up(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
        conv_block(width, width // 2, bias=False, activation=nn.GELU),
    )


class Step(nn.Module):
    """One scale of an encoder or decoder.

    The local features, joined by the last bridge at this scale if there is one, go on to the next
    scale through `local`, and to the next visit of this scale through a new bridge.
    """

    def __init__(self, local: nn.Module, bridge: nn.Module) -> None:
        super().__init__()
        self.local = local
        self.bridge = bridge

    def forward(self, features: Tensor, bridged: Tensor | None) -> tuple[Tensor, Tensor]:
        if bridged is not None:
            features = torch.cat([features, bridged], 1)
        return self.local(features), self.bridge(features)


class NnWNetNet(nn.Module):
    def __init__(self, settings: NnWNet) -> None:
        super().__init__()
        widths = [settings.width * 2**scale for scale in range(SCALES)]
        finest, coarsest = widths[0], widths[-1]

        def joined(w: int) -> int:
            return w + w // 2

        def step(inputs: int, w: int, *local: nn.Module) -> Step:
            return Step(nn.Sequential(*local), Bridge(inputs, w // 2))

        self.stem = conv_stack(1, finest, finest, activation=nn.GELU)
        self.steps = nn.ModuleList(
            [
                *(step(w, w, conv_block(w, w, activation=nn.GELU), _down(w)) for w in widths[:-1]),
                step(coarsest, coarsest, Residual(coarsest, coarsest), _up(coarsest)),
                *(step(joined(w), w, Residual(joined(w), w), _up(w)) for w in widths[-2:0:-1]),
                *(step(joined(w), w, Residual(joined(w), w), _down(w)) for w in widths[:-1]),
            ]
        )
        self.scales = (0, 1, 2, 3, 4, 3, 2, 1, 0, 1, 2, 3)  # encoder 1, decoder 1, encoder 2
        self.decoder = nn.ModuleList(
            [
                *(nn.Sequential(Residual(joined(w), w), _up(w)) for w in widths[:0:-1]),
                nn.Sequential(Residual(joined(finest), finest), nn.Conv2d(finest, 1, 1)),
            ]
        )
        supervised = widths[1:] if settings.deep_supervision else []
        self.heads = nn.ModuleList(nn.Conv2d(w, 1, 1) for w in supervised)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):  # nnU-Net's He initialisation
                nn.init.kaiming_normal_(layer.weight, a=0.01)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor) -> Tensor | list[Tensor]:
        features = self.stem(images)
        bridged: dict[int, Tensor] = {}
        for scale, step in zip(self.scales, self.steps, strict=True):
            features, bridged[scale] = step(features, bridged.get(scale))
        local = {}
        for scale, block in zip(reversed(range(SCALES)), self.decoder, strict=True):
            local[scale] = features
            features = block(torch.cat([features, bridged[scale]], 1))
        if not self.training:
            return features
        return [features, *(head(local[scale]) for scale, head in enumerate(self.heads, 1))]
