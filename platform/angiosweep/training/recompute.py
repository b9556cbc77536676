"""Activation checkpointing that leaves weights and BatchNorm statistics as they would be."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint


def recompute_activations(model: nn.Module) -> None:
    """Keep only the inputs of the model's parts: those it names in `recomputed()`, else the
    members of its lists and the other children of the modules that hold those."""
    named: Any = getattr(model, "recomputed", None)
    for part in named() if named else _parts(model):
        part.forward = partial(_forward, part, part.forward)


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [part for part in model.modules() if isinstance(part, _BatchNorm)]


def _parts(module: nn.Module) -> Iterator[nn.Module]:
    children = list(module.children())
    for child in children:
        lists = any(isinstance(part, nn.ModuleList | nn.ModuleDict) for part in child.modules())
        if lists or len(children) == 1:
            yield from _parts(child)
        elif next(child.children(), None) is not None:
            yield child


def _forward(part: nn.Module, forward: Any, *inputs: Any, **options: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*inputs, **options)
    return checkpoint(
        partial(forward, **options),
        *inputs,
        use_reentrant=False,
        context_fn=lambda: (nullcontext(), _statistics_held(part)),
    )


@contextmanager
def _statistics_held(part: nn.Module) -> Iterator[None]:
    momenta = {norm: norm.momentum for norm in batch_norms(part)}
    for norm in momenta:
        norm.momentum = 0.0
    try:
        yield
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
