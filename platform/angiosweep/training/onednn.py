"""fp32 linear layers on a CPU through oneDNN, which torch already uses for convolutions.

Torch's default, MKL, leaves half of an AMD processor's vector width idle. The arithmetic is the
same fp32, summed in another order.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

LEAST_WORK = 2**22  # multiplications; below this the call costs more than it saves
AVAILABLE = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()


class OneDnnLinear(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.linear and not kwargs and _suits(*args):
            return _Linear.apply(*args, *[None] * (3 - len(args)))
        return func(*args, **(kwargs or {}))


def _suits(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    plain = inputs.dtype == weight.dtype == torch.float32 and inputs.is_cpu and weight.dim() == 2
    return AVAILABLE and plain and inputs.numel() * len(weight) >= LEAST_WORK


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return _linear(inputs, weight.contiguous(), bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        rows = gradient.reshape(-1, len(weight))
        return (
            _linear(gradient, weight.T) if for_inputs else None,
            _linear(rows.T, inputs.reshape(len(rows), -1).T) if for_weight else None,
            rows.sum(dim=0) if for_bias else None,
        )
