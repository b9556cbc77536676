"""All that training needs to go on, in one safetensors file."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from angiosweep.training.step import Stepper
from angiosweep.training.weights import load_own_state, own_state, read_metadata, write_tensors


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


def save_checkpoint(
    path: Path, stepper: Stepper, best: dict[str, Tensor], history: History
) -> None:
    tensors = {f"best/{name}": tensor for name, tensor in best.items()}
    if history.best_epoch != len(history.epochs):
        tensors |= {f"model/{name}": tensor for name, tensor in own_state(stepper.model).items()}
    for number, state in stepper.optimizer.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": tensor.cpu().contiguous() for name, tensor in state.items()}
    write_tensors(tensors, path, asdict(history))


def load_checkpoint(path: Path, stepper: Stepper) -> tuple[dict[str, Tensor], History]:
    """Put the model and its optimiser back. Returns the best epoch's state and the history."""
    sections: dict[str, dict[str, Tensor]] = {}
    for key, tensor in load_file(path).items():
        section, name = key.split("/", 1)
        sections.setdefault(section, {})[name] = tensor.clone()  # not a view of the file
    best = sections.pop("best")
    load_own_state(stepper.model, sections.pop("model", best))
    moments = {int(number): state for number, state in sections.items()}
    stepper.optimizer.load_state_dict(stepper.optimizer.state_dict() | {"state": moments})
    return best, read_history(path)
