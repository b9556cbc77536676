"""A frozen ViT with adapters and a light decoder: eq. 1, 8 and 9 of "MoE-based Feature Adapter for
Prompt-free Binary Coronary Artery Segmentation in X-ray Angiography"."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor, nn
from torch.nn import functional as F

from angiosweep.models.backbone import Backbone, Layout
from angiosweep.models.decoder import Decoder
from angiosweep.models.moe import MixtureOfAdapters, Router
from angiosweep.models.pretrained import Pretrained
from angiosweep.models.registry import component, register
from angiosweep.settings import require_positive, require_within

_ROUTER = {"routing", "renormalise", "balance"}
_MIXTURE = {"experts", "top_k", "bottleneck_ratio", "activation", *_ROUTER}


@register("model", "moe_adapter")
@dataclass(frozen=True)
class MoEAdapter(Pretrained):
    libraries: ClassVar = ("timm",)

    backbone: str = "samvit_large_patch16.sa1b"
    depth: int | None = None
    """Use only the backbone's first blocks."""
    frozen: bool = True
    stages: tuple[int, ...] = (1, 2, 3, 4)
    """The quarters of the backbone that get adapters."""
    sites: Literal["block", "stage", "mlp", "taps"] = "block"
    """After every block, after a stage's last, beside every MLP, or on the decoder's inputs."""
    scale: float = 0.1
    """Lambda of eq. 8."""
    experts: int = 4
    top_k: int | Literal["all"] = 2
    bottleneck_ratio: float = 0.25
    activation: Literal["relu", "gelu"] = "relu"
    routing: Literal["image", "token"] = "image"
    renormalise: bool = True
    balance: float = 0.0
    """The weight of a load-balancing loss."""
    adapter: Any = component("adapter", None)
    """A plug-in's adapter, in place of the mixture."""
    decoder_width: int = 256
    image_branch: bool = False

    def __post_init__(self) -> None:
        if self.top_k == "all":
            object.__setattr__(self, "top_k", self.experts)
        object.__setattr__(self, "stages", tuple(sorted(set(self.stages))))
        if self.sites == "stage" and self.depth == 4:
            object.__setattr__(self, "sites", "block")
        require_positive(self, "experts", "top_k", "bottleneck_ratio", "scale", "decoder_width")
        require_within(self, 0, 1000, "balance")
        require_within(self, 4, 1000, "depth")
        if not set(self.stages) <= {1, 2, 3, 4}:
            raise ValueError(f"stages are numbered 1 to 4, not {list(self.stages)}")
        if self.decoder_width % 8:
            raise ValueError(f"decoder_width must be a multiple of 8, not {self.decoder_width}")
        if "top_k" not in self.unused() and int(self.top_k) > self.experts:
            raise ValueError(
                f"top_k is {self.top_k}, above experts ({self.experts}); "
                "lower top_k or raise experts"
            )

    def unused(self) -> set[str]:
        if not self.stages:
            return {"sites", "scale", "adapter", *_MIXTURE}
        if self.adapter is not None:
            return _MIXTURE
        if self.experts == 1:
            return _ROUTER
        return {"renormalise", "balance"} if self.top_k in ("all", self.experts) else set()

    def note(self) -> str | None:
        if not self.unused() and self.top_k == 1 and self.renormalise:
            return "top-1 with eq. 6 has weight 1, so the router cannot learn from the masks"
        return None

    def build(self, size: int) -> nn.Module:
        return AdaptedViT(self, size)

    def build_adapter(self, width: int) -> nn.Module:
        if self.adapter is not None:
            return self.adapter.build(width)
        router = None
        if self.experts > 1:
            per_token = self.routing == "token"
            router = Router(
                width, self.experts, int(self.top_k), per_token, self.renormalise, self.balance
            )
        activation = nn.ReLU() if self.activation == "relu" else nn.GELU()
        bottleneck = max(1, round(self.bottleneck_ratio * width))
        return MixtureOfAdapters(width, bottleneck, activation, router)


class AdaptedViT(nn.Module):
    def __init__(self, settings: MoEAdapter, size: int) -> None:
        super().__init__()
        self.backbone = Backbone(settings, settings.depth, size, settings.frozen)
        width, depth = self.backbone.width, self.backbone.depth
        # Built before the adapters, so that for one seed every arm starts from the same decoder.
        self.decoder = Decoder(width, settings.decoder_width, settings.image_branch)
        self.sites, self.scale = settings.sites, settings.scale
        bounds = [depth * stage // 4 for stage in range(5)]
        self.taps = bounds[1:]  # blocks are numbered from 1
        every_block = self.sites in ("block", "mlp")
        self.adapters = nn.ModuleDict(
            {
                str(number): settings.build_adapter(width)
                for stage in settings.stages
                for number in range(bounds[stage - 1] + 1, bounds[stage] + 1)
                if every_block or number == bounds[stage]
            }
        )
        # The last block whose output nothing trainable has touched.
        first = min(map(int, self.adapters), default=depth + 1) - (self.sites == "mlp")
        self.fixed = depth if self.sites == "taps" or not self.adapters else first

    def forward(self, image: Tensor) -> Tensor:
        height, width, patch = *image.shape[-2:], self.backbone.patch
        if height % patch or width % patch:
            image = F.pad(image, (0, -width % patch, 0, -height % patch), mode="replicate")
        return self.decoder(self.encode(image), image)[..., :height, :width]  # eq. 1

    def encode(self, image: Tensor) -> list[Tensor]:
        """Each stage's token grid, `[B, H, W, C]`."""
        needed = [*(tap for tap in self.taps if tap < self.fixed), self.fixed]
        through = (self.backbone.frozen and self.backbone.memo) or self.backbone.through
        known, layout = through(image, needed)
        tokens, grids = known[self.fixed], []
        for number in sorted({*needed, *range(self.fixed, self.backbone.depth + 1)}):
            adapted = str(number) in self.adapters
            if number in known:
                tokens = source = known[number]
            elif adapted and self.sites == "mlp":
                tokens, source = self.backbone.block_and_mlp_input(number - 1, tokens, layout)
            else:
                tokens = source = self.backbone.block(number - 1, tokens, layout)
            refined = self._refine(number, tokens, source, layout) if adapted else tokens
            if number in self.taps:
                grids.append(layout.grid(refined))  # eq. 9
            if self.sites != "taps":
                tokens = refined
        return grids

    def _refine(self, number: int, tokens: Tensor, source: Tensor, layout: Layout) -> Tensor:
        """Eq. 8 on the patch tokens. Class and register tokens pass unchanged."""
        grid = layout.grid(source)
        update = self.adapters[str(number)](grid)
        if update.shape != grid.shape:
            raise ValueError(
                f"the adapter returned shape {list(update.shape)}; "
                f"it must keep its input's, {list(grid.shape)}"
            )
        return tokens.add(F.pad(update.flatten(1, 2), (0, 0, layout.prefix, 0)), alpha=self.scale)

    def recomputed(self) -> list[nn.Module]:
        """The parts whose activations are worth recomputing."""
        return [*self.backbone.encoder.blocks, *self.adapters.values(), self.decoder]

    def regions(self) -> list[nn.Module]:
        """The parts to compile. Those that are hooked in training are left out."""
        blocks = list(self.backbone.encoder.blocks)
        if self.sites == "mlp":
            blocks = [part for block in blocks for part in (block.attn, block.mlp)]
        balanced = any(part.balance for part in self.modules() if isinstance(part, Router))
        return [*blocks, *([] if balanced else self.adapters.values()), self.decoder]
