"""Watching a model's routers: the load-balancing loss, and which experts are really used."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from angiosweep.models.moe import Route, Router
from angiosweep.training import team


def routers(model: nn.Module) -> dict[int, Router]:
    """The model's routers, by the block that each belongs to."""
    found = [(name, part) for name, part in model.named_modules() if isinstance(part, Router)]
    blocks = [next(filter(str.isdecimal, name.split(".")), "") for name, _ in found]
    own = all(blocks) and len(set(blocks)) == len(blocks)  # a plug-in's may be laid out otherwise
    return {int(blocks[i]) if own else i + 1: part for i, (_, part) in enumerate(found)}


@contextmanager
def recording(watched: dict[int, Router]) -> Iterator[dict[int, list[Route]]]:
    """The decisions that some routers take while the block runs."""
    routes: dict[int, list[Route]] = {layer: [] for layer in watched}
    with ExitStack() as hooks:
        for layer, router in watched.items():
            keep = routes[layer].append
            hooks.enter_context(router.register_forward_hook(lambda _, __, r, keep=keep: keep(r)))
        yield routes


def balance_loss(route: Route) -> Tensor:
    """Switch Transformer's loss, per image: M times the sum of each expert's share of the whole
    batch's choices and its mean probability. It is 1 when the load is even."""
    counts = team.summed(_per_expert(route, torch.ones_like(route.weights)).sum(dim=(0, 1)))
    return len(counts) * (route.probabilities.mean(dim=1) * counts / counts.sum()).sum(dim=-1)


def tally(routes: list[Route]) -> Tensor:
    """`[3, M]`: for each expert the decisions taken, the times it was chosen, and its weight."""
    total = torch.zeros(())
    for route in routes:
        chosen = _per_expert(route, torch.ones_like(route.weights))
        parts = [torch.ones_like(chosen), chosen, _per_expert(route, route.weights)]
        total = total + torch.stack(parts).sum(dim=(1, 2))
    return total


def usage(tallies: dict[int, Tensor]) -> list[dict[str, Any]]:
    """Rows of the `routing` table."""
    return [
        {"layer": layer, "expert": expert, "share": chosen / taken, "weight": weight / taken}
        for layer, counts in tallies.items()
        for expert, (taken, chosen, weight) in enumerate(counts.T.tolist())
    ]


def experts_used(rows: list[dict[str, Any]]) -> float | None:
    """The effective number of experts (the exponential of the choices' entropy), over layers."""
    if not rows:
        return None
    layers = sorted({row["layer"] for row in rows})
    shares = [torch.tensor([r["share"] for r in rows if r["layer"] == layer]) for layer in layers]
    return sum(float(torch.special.entr(s / s.sum()).sum().exp()) for s in shares) / len(layers)


def _per_expert(route: Route, values: Tensor) -> Tensor:
    return torch.zeros_like(route.probabilities).scatter(-1, route.chosen, values.detach())
