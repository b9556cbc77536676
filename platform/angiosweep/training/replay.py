"""A step's thousands of kernels as one CUDA graph, so that the GPU does not wait for Python."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

PLAIN_CALLS = 2  # in which libraries choose and compile their kernels


class Replay:
    """Stands in for a function whose kernels depend only on its inputs' shapes, which are fixed."""

    def __init__(self, function: Callable[..., Tensor], device: str) -> None:
        self.function, self.stream, self.calls = function, torch.cuda.Stream(device), 0
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> Tensor:
        self.calls += 1
        if self.calls <= PLAIN_CALLS:
            return self._plainly(inputs)
        if self.calls == PLAIN_CALLS + 1:
            self._record(inputs)
        for held, new in zip(self.inputs, inputs, strict=True):
            held.copy_(new)
        self.graph.replay()
        return self.output.clone()

    def _plainly(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """On the stream that will be recorded, as autograd remembers where it first ran."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            output = self.function(*inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        return output.clone()

    def _record(self, inputs: tuple[Tensor, ...]) -> None:
        """Runs nothing."""
        gc.collect()  # an earlier trial's graph must not be freed during the recording
        self.inputs = [each.clone() for each in inputs]
        with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
            self.output = self.function(*self.inputs)
