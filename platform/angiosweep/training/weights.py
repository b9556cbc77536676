"""A model's state as safetensors: all of it but pretrained tensors that training cannot change."""

import json
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn


def own_state(model: nn.Module) -> dict[str, Tensor]:
    """A copy, on the CPU, of the state outside modules that are marked `unchanged`."""
    skipped = _unchanged(model)
    return {
        name: host_copy(tensor)
        for name, tensor in model.state_dict().items()
        if not name.startswith(skipped)
    }


def host_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def load_own_state(model: nn.Module, state: dict[str, Tensor]) -> None:
    missing, unexpected = model.load_state_dict(state, strict=False)
    wrong = [name for name in missing if not name.startswith(_unchanged(model))] + unexpected
    if wrong:
        raise ValueError(f"the saved weights do not fit this model: {', '.join(wrong[:5])}")


def write_tensors(tensors: dict[str, Tensor], path: Path, metadata: dict[str, Any]) -> None:
    text = json.dumps(metadata)
    # Through Python, so that a full disk is an OSError.
    path.write_bytes(save(tensors, {"angiosweep": text, "crc32": _checksum(tensors, text)}))


def is_sound(path: Path) -> bool:
    """Whether a file is as `write_tensors` left it."""
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
        return header.get("crc32") == _checksum(load_file(path), header.get("angiosweep", ""))
    except SafetensorError:
        return False


def read_metadata(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["angiosweep"])


def save_weights(model: nn.Module, path: Path, metadata: dict[str, Any]) -> None:
    write_tensors(own_state(model), path, metadata)


def load_weights(model: nn.Module, path: Path) -> dict[str, Any]:
    """Load saved weights into a newly built model, and return their metadata."""
    load_own_state(model, load_file(path))
    return read_metadata(path)


def _unchanged(model: nn.Module) -> tuple[str, ...]:
    modules = model.named_modules()
    return tuple(f"{name}." for name, part in modules if getattr(part, "unchanged", None) is True)


def _checksum(tensors: dict[str, Tensor], text: str) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return str(crc)
