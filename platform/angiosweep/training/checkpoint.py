"""All that training needs to go on, in one safetensors file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from angiosweep.training.step import Stepper
from angiosweep.training.weights import host_copy, load_own_state, read_metadata

State = dict[str, Tensor]


@dataclass
class History:
    """What a trial has done so far. It is the metadata of checkpoints and of final weights."""

    preprocessing: dict[str, Any]
    costs: dict[str, int] = field(default_factory=dict)
    """Parameter counts and FLOPs."""
    epochs: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    routing: list[dict[str, Any]] = field(default_factory=list)
    """Of the best epoch."""
    peak_memory: int = 0


def read_history(path: Path) -> History:
    return History(**read_metadata(path))


def snapshot(stepper: Stepper, now: State, best: State) -> State:
    """A checkpoint's tensors, which further training leaves as they are."""
    tensors = {f"best/{name}": tensor for name, tensor in best.items()}
    if now is not best:
        tensors |= {f"model/{name}": tensor for name, tensor in now.items()}
    for number, state in stepper.optimizer.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": host_copy(tensor) for name, tensor in state.items()}
    return tensors


def load_checkpoint(path: Path, stepper: Stepper) -> tuple[State, History]:
    """Put the model and its optimiser back. Returns the best epoch's state and the history."""
    sections: dict[str, State] = {}
    for key, tensor in load_file(path).items():
        section, name = key.split("/", 1)
        sections.setdefault(section, {})[name] = tensor.clone()  # not a view of the file
    best = sections.pop("best")
    load_own_state(stepper.model, sections.pop("model", best))
    moments = {int(number): state for number, state in sections.items()}
    stepper.optimizer.load_state_dict(stepper.optimizer.state_dict() | {"state": moments})
    # The fused optimiser walks a parameter and its moments in memory order.
    for parameter, state in stepper.optimizer.state.items():
        for name in ("exp_avg", "exp_avg_sq"):
            state[name] = torch.empty_like(parameter).copy_(state[name])
    return best, read_history(path)
