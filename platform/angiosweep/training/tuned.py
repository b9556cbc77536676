"""Faster ways to run a built model. They change its arithmetic by rounding at most."""

from typing import Any

import torch
from torch import nn

from angiosweep.models.backbone import Backbone
from angiosweep.training.config import TrialConfig
from angiosweep.training.folded import fold_attention


def is_static(config: TrialConfig) -> bool:
    """Whether a step runs the same kernels whatever its data, on tensors of any memory layout.

    Ours do. A plug-in does if it says so.
    """
    return _static(config.model) and _static(config.train.loss)


def tune(model: nn.Module, config: TrialConfig, device: str) -> nn.Module:
    """The model, changed in place. Count its FLOPs first."""
    for backbone in (part for part in model.modules() if isinstance(part, Backbone)):
        fold_attention(backbone)
        if config.train.precision == "bf16" and backbone.frozen:
            # Autocast would make these copies at every step, and keep them for the backward pass.
            for part in backbone.modules():
                if isinstance(part, nn.Linear):
                    part.bfloat16()
    # Not on a CPU, where torch 2.14's narrow strided convolutions corrupt memory in this layout.
    if device != "cpu" and _static(config.model):
        for part in model.modules():
            if isinstance(part, nn.Conv2d | nn.ConvTranspose2d):
                part.to(memory_format=torch.channels_last)
    return model


def _static(settings: Any) -> bool:
    ours = type(settings).__module__.startswith("angiosweep.")
    adapter = getattr(settings, "adapter", None)
    return getattr(settings, "static", ours) and (adapter is None or _static(adapter))
