"""timm's ViT, DINOv2, DINOv3 and SAM encoders behind one interface: tokens in, tokens out."""

import copy
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from timm.layers import resample_abs_pos_embed_nhwc
from timm.models.eva import Eva
from timm.models.vision_transformer import VisionTransformer
from timm.models.vision_transformer_sam import VisionTransformerSAM
from torch import Tensor, nn

from angiosweep.models.pretrained import RANDOM, Pretrained, timm_arguments

FAMILIES = ("vision_transformer", "vision_transformer_sam", "eva")


class Layout(NamedTuple):
    """How a sequence `[B, prefix + rows * columns, C]` maps to the patch grid."""

    prefix: int
    rows: int
    columns: int
    rope: Tensor | None = None

    def grid(self, tokens: Tensor) -> Tensor:
        return tokens[:, self.prefix :].unflatten(1, (self.rows, self.columns))


class Backbone(nn.Module):
    """The first `depth` blocks of an encoder, without its neck or head."""

    def __init__(self, settings: Pretrained, depth: int | None, size: int, frozen: bool) -> None:
        super().__init__()
        if settings.weights in (None, RANDOM):
            version = None
        else:
            version = Path(str(settings.weights)).stat().st_ctime_ns
        source = Pretrained(settings.backbone, settings.weights)
        if settings.weights == RANDOM:
            self.encoder = _create(source, depth, size)
        else:
            self.encoder = copy.deepcopy(_loaded(source, depth, size, version))
        self.encoder.requires_grad_(not frozen)
        self.frozen = frozen
        self.unchanged = frozen and settings.weights != RANDOM  # so not saved with the weights
        self.width: int = self.encoder.embed_dim
        self.patch: int = self.encoder.patch_embed.patch_size[0]
        self.depth = len(self.encoder.blocks)
        self.memo: Callable[[Tensor, list[int]], tuple[dict[int, Tensor], Layout]] | None = None
        """A faster `through`, which training may set."""

    def through(
        self, image: Tensor, blocks: list[int], start: tuple[int, Tensor, Layout] | None = None
    ) -> tuple[dict[int, Tensor], Layout]:
        """The tokens after some blocks, numbered from 1, with 0 for the first block's input.

        `start` is an earlier block's number and output to go on from.
        """
        done, tokens, layout = start or (0, *self.embed(image))
        found = {done: tokens}
        for number in range(done + 1, blocks[-1] + 1):
            tokens = self.block(number - 1, tokens, layout)
            if number in blocks:
                found[number] = tokens
        return {number: found[number] for number in blocks}, layout

    def embed(self, image: Tensor) -> tuple[Tensor, Layout]:
        """The input of the first block. The image's sides are multiples of the patch."""
        encoder, rope = self.encoder, None
        grid = encoder.patch_embed(image.expand(-1, 3, -1, -1))  # [B, H, W, C]
        rows, columns = grid.shape[1:3]
        if isinstance(encoder, VisionTransformerSAM):
            if encoder.pos_embed is not None:
                grid = grid + resample_abs_pos_embed_nhwc(encoder.pos_embed, [rows, columns])
            tokens = grid.flatten(1, 2)
        elif isinstance(encoder, Eva):
            tokens, rope = encoder._pos_embed(grid)
        else:
            tokens = encoder._pos_embed(grid)
        layout = Layout(tokens.shape[1] - rows * columns, rows, columns, rope)
        return encoder.norm_pre(tokens), layout

    def block(self, index: int, tokens: Tensor, layout: Layout) -> Tensor:
        block = self.encoder.blocks[index]
        if isinstance(self.encoder, VisionTransformerSAM):
            return block(layout.grid(tokens)).flatten(1, 2)
        if layout.rope is None:
            return block(tokens)
        mixed = getattr(self.encoder, "rope_mixed", False)
        return block(tokens, rope=layout.rope[index] if mixed else layout.rope)

    def block_and_mlp_input(
        self, index: int, tokens: Tensor, layout: Layout
    ) -> tuple[Tensor, Tensor]:
        """A block's output, and the residual stream where its MLP branches off."""
        seen: list[Tensor] = []
        norm = self.encoder.blocks[index].norm2
        with norm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            return self.block(index, tokens, layout), seen[0]


@lru_cache(maxsize=1)  # a warm worker's next trial nearly always wants the same one
def _loaded(settings: Pretrained, depth: int | None, size: int, version: int | None) -> Any:
    # The trial's random stream must not depend on whether this was cached.
    with torch.random.fork_rng(devices=[]):
        return _create(settings, depth, size)


def _create(settings: Pretrained, depth: int | None, size: int) -> Any:
    name = settings.backbone
    if not timm.models.is_model_in_modules(name, FAMILIES):
        raise ValueError(f"the backbone '{name}' is not one of timm's ViT, DINO or SAM encoders")
    options: dict[str, Any] = {"num_classes": 0, **timm_arguments(settings)}
    if not timm.models.is_model_in_modules(name, ["vision_transformer_sam"]):
        # Positions are resampled once, for the training size. SAM loads only at its own size.
        options |= {"img_size": size, "dynamic_img_size": True}
    encoder: Any = timm.create_model(name, **options)
    if not isinstance(encoder, VisionTransformer | VisionTransformerSAM | Eva):
        raise ValueError(f"the backbone '{name}' is not a plain vision transformer")
    if not 4 <= (depth or len(encoder.blocks)) <= len(encoder.blocks):
        raise ValueError(
            f"the backbone '{name}' has {len(encoder.blocks)} blocks; depth must be from 4, "
            "one block to a stage, to that"
        )
    encoder.blocks = encoder.blocks[:depth]
    for unused in ("neck", "norm", "fc_norm", "attn_pool", "head"):
        setattr(encoder, unused, None)
    return encoder
