"""What a model costs: parameters, FLOPs and memory."""

import ctypes
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count


def count_parameters(model: nn.Module) -> dict[str, int]:
    """Total, trainable, and active: those that one token passes through."""
    total = sum(parameter.numel() for parameter in model.parameters())
    parts: list[Any] = [part for part in model.modules() if hasattr(part, "idle_parameters")]
    return {
        "parameters": total,
        "trainable_parameters": sum(p.numel() for p in model.parameters() if p.requires_grad),
        "active_parameters": total - sum(part.idle_parameters() for part in parts),
    }


def count_flops(model: nn.Module, size: int, device: str) -> int:
    """Operations in the matrix products and convolutions of one image's forward pass."""
    cpu_attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    formulas = {cpu_attention: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v)}
    with torch.no_grad(), FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        model(torch.zeros(1, 1, size, size, device=device))
    return counter.get_total_flops()


def reset_peak_memory(device: str) -> None:
    if device.startswith("cuda"):
        torch.cuda.init()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    else:
        with suppress(AttributeError):  # glibc keeps what earlier trials freed
            ctypes.CDLL(None).malloc_trim(0)
        with suppress(OSError):  # only Linux can; elsewhere the peak is the process's own
            Path("/proc/self/clear_refs").write_text("5")


def peak_memory(device: str) -> int:
    """Bytes since the last reset: of tensors on a GPU, of the whole process on a CPU."""
    if device.startswith("cuda"):
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "linux" and (
        peak := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    ):
        return int(peak[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
