"""SAM's attention without its bias matrix, which for ViT-L is 512 MiB an image and global block.

The relative-position bias of a query and a key is one term for the key's row plus one for its
column. With those terms appended to the query, and the key's row and column appended to the key as
one-hot vectors, the dot product holds the bias, and any fused attention kernel can compute it.
"""

from functools import partial

import torch
from timm.models.vision_transformer_sam import Attention
from torch import Tensor, nn
from torch.nn import functional as F

ALIGNMENT = 32  # of a head's width, for the fused kernels


def fold_attention(model: nn.Module) -> None:
    for part in model.modules():
        if type(part) is Attention and part.use_rel_pos and not part.attn_drop.p:
            part.forward = partial(_attend, part)  # type: ignore[method-assign]


def _attend(attention: Attention, grid: Tensor) -> Tensor:
    batch, rows, columns, _ = grid.shape
    heads, width = attention.num_heads, attention.head_dim
    q, k, v = attention.qkv(grid).unflatten(-1, (3, heads, width)).unbind(3)  # [B, H, W, heads, d]
    q, k = attention.q_norm(q), attention.k_norm(k)
    by_row = torch.einsum("bhwnc,hkc->bhwnk", q, _by_offset(attention.rel_pos_h, rows))
    by_column = torch.einsum("bhwnc,wkc->bhwnk", q, _by_offset(attention.rel_pos_w, columns))
    row = torch.eye(rows, dtype=k.dtype, device=k.device)[:, None, None].expand_as(by_row)
    column = torch.eye(columns, dtype=k.dtype, device=k.device)[:, None].expand_as(by_column)
    wide = -(-(width + rows + columns) // ALIGNMENT) * ALIGNMENT
    mixed = F.scaled_dot_product_attention(
        _joined([q * attention.scale, by_row, by_column], wide),
        _joined([k, row, column], wide),
        _joined([v], wide),  # most kernels want values as wide as keys
        scale=1,
    )
    mixed = mixed[..., :width].transpose(1, 2).reshape(batch, rows, columns, -1)
    return attention.proj_drop(attention.proj(mixed))


def _by_offset(table: Tensor, length: int) -> Tensor:
    """`[length, length, d]`: the embedding of each query's place less each key's."""
    if len(table) != 2 * length - 1:
        table = F.interpolate(table.T[None], 2 * length - 1, mode="linear")[0].T
    places = torch.arange(length, device=table.device)
    return table[places[:, None] - places + length - 1]


def _joined(parts: list[Tensor], wide: int) -> Tensor:
    """`[B, heads, H W, wide]`, filled up with zeros."""
    if spare := wide - sum(part.shape[-1] for part in parts):
        parts = [*parts, parts[0].new_zeros(*parts[0].shape[:-1], spare)]
    return torch.cat(parts, dim=-1).flatten(1, 2).transpose(1, 2)
