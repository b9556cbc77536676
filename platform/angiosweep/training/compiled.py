"""`torch.compile`, region by region, so that a model's equal blocks are compiled once.

Inductor keeps what it compiles on the node's disk, where later trials and other workers find it.
"""

import shutil
from functools import partial
from typing import Any

import torch
from torch import nn

from angiosweep.training.config import TrialConfig
from angiosweep.training.tuned import is_static

LEAST_PIXELS = 2e9  # that a trial trains on; a shorter one ends before compiling has paid
MOST_GRAPHS = 64  # of one function: equal blocks differ in their windows and in needing gradients


def worth_compiling(config: TrialConfig, steps: int, device: str) -> bool:
    pixels = steps * config.train.batch_size * config.train.size**2
    if not device.startswith("cuda") or pixels < LEAST_PIXELS or not is_static(config):
        return False
    # What Triton needs.
    return torch.cuda.get_device_capability(device) >= (8, 0) and bool(shutil.which("gcc"))


def compile_regions(model: nn.Module) -> None:
    """Compile the parts that the model names in `regions()`, else all of it, for training only:
    prediction has batches of many shapes, and hooks that compiled code would not notice."""
    torch.compiler.reset()  # an earlier trial's graphs would count towards the limit
    torch._dynamo.config.recompile_limit = MOST_GRAPHS
    owner: Any = next((part for part in model.modules() if hasattr(part, "regions")), None)
    for part in [model] if owner is None else owner.regions():
        # With torch's own random numbers, dropout drops what it would have.
        fast = torch.compile(part.forward, dynamic=False, options={"fallback_random": True})
        part.forward = partial(_forward, part, part.forward, fast)


def _forward(part: nn.Module, plain: Any, fast: Any, *inputs: Any, **options: Any) -> Any:
    return (fast if part.training else plain)(*inputs, **options)
