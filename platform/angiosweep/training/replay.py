"""A step's thousands of kernels as one CUDA graph, so that the GPU does not wait for Python."""

import gc
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

PLAIN_CALLS = 2  # in which libraries choose and compile their kernels


class Replay:
    """Stands in for a function whose kernels depend only on its inputs' shapes, which are fixed.

    One that waits for the device, as some of timm's encoders do, cannot be recorded and is called.
    """

    def __init__(self, function: Callable[..., Tensor], device: str) -> None:
        self.function, self.stream, self.calls = function, torch.cuda.Stream(device), 0
        self.graph, self.waits = torch.cuda.CUDAGraph(), False

    def __call__(self, *inputs: Tensor) -> Tensor:
        self.calls += 1
        if self.calls == PLAIN_CALLS:
            return self._watching(inputs)
        if self.calls < PLAIN_CALLS or self.waits:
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

    def _watching(self, inputs: tuple[Tensor, ...]) -> Tensor:
        with warnings.catch_warnings(record=True, action="always") as seen:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                output = self._plainly(inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        self.waits = any("called a synchronizing" in str(each.message) for each in seen)
        return output

    def _record(self, inputs: tuple[Tensor, ...]) -> None:
        """Runs nothing."""
        gc.collect()  # an earlier trial's graph must not be freed during the recording
        self.inputs = [each.clone() for each in inputs]
        with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
            self.output = self.function(*self.inputs)
