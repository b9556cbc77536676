"""The mixture-of-experts feature adapter: eq. 2-7 of "MoE-based Feature Adapter for Prompt-free
Binary Coronary Artery Segmentation in X-ray Angiography"."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Route(NamedTuple):
    """A router's decision for each image (R = 1) or each token (R = N)."""

    probabilities: Tensor  # [B, R, M], eq. 5
    chosen: Tensor  # [B, R, k]
    weights: Tensor  # [B, R, k], eq. 6


class Router(nn.Module):
    """`balance` is the weight that training gives this router's load-balancing loss."""

    def __init__(
        self,
        width: int,
        experts: int,
        top_k: int,
        per_token: bool = False,
        renormalise: bool = True,
        balance: float = 0,
    ) -> None:
        super().__init__()
        self.project = nn.Linear(width, experts, bias=False)
        self.top_k, self.per_token = top_k, per_token
        self.renormalise, self.balance = renormalise, balance

    def forward(self, tokens: Tensor) -> Route:
        pooled = tokens if self.per_token else tokens.mean(dim=1, keepdim=True)
        with torch.autocast(tokens.device.type, enabled=False):  # bf16 logits would often tie
            logits = self.project(pooled.to(self.project.weight.dtype))
        probabilities = logits.softmax(dim=-1)  # eq. 5
        top, chosen = logits.topk(self.top_k, dim=-1)
        # Eq. 6 as a softmax over the chosen logits. Dividing would leave rounding noise in
        # top-1's gradient, which is zero, and AdamW would amplify it.
        weights = top.softmax(dim=-1) if self.renormalise else probabilities.gather(-1, chosen)
        return Route(probabilities, chosen, weights)


class MixtureOfAdapters(nn.Module):
    """A token grid `[B, H, W, C]` to its update. With no router it is the one adapter of eq. 2."""

    def __init__(
        self, width: int, bottleneck: int, activation: nn.Module, router: Router | None
    ) -> None:
        super().__init__()
        experts = router.project.out_features if router else 1
        self.router, self.activation = router, activation
        self.down = nn.Parameter(torch.empty(experts, bottleneck, width))
        self.up = nn.Parameter(torch.zeros(experts, bottleneck, width))
        nn.init.kaiming_uniform_(self.down.data.view(-1, width), a=5**0.5)  # as AdaptFormer

    def forward(self, grid: Tensor) -> Tensor:
        tokens = grid.flatten(1, 2)  # [B, N, C]
        if self.router is None:
            return (self.activation(tokens @ self.down[0].T) @ self.up[0]).view_as(grid)
        route = self.router(tokens)
        if self.router.per_token:
            # Every expert runs and the others are weighted by zero: no shape depends on the data.
            down, up = self.down.flatten(0, 1), self.up.flatten(0, 1)  # [M d, C]
            weights = torch.zeros_like(route.probabilities).scatter(-1, route.chosen, route.weights)
        else:
            # An image's k experts, side by side, are one wider adapter.
            chosen, shape = route.chosen.flatten(), (grid.shape[0], -1, grid.shape[-1])
            down = self.down.index_select(0, chosen).view(shape)  # [B, k d, C]
            up = self.up.index_select(0, chosen).view(shape)
            weights = route.weights
        hidden = self.activation(tokens @ down.mT).unflatten(-1, (weights.shape[-1], -1))
        weighted = hidden * weights.unsqueeze(-1).to(hidden.dtype)  # [B, N, k, d]
        return (weighted.flatten(-2) @ up).view_as(grid)  # eq. 7

    def idle_parameters(self) -> int:
        """How many parameters a token does not pass through."""
        idle = len(self.down) - self.router.top_k if self.router else 0
        return idle * 2 * self.down[0].numel()
