"""A training step on a GPU, beside timm and eager PyTorch in bf16. It needs only torch and timm.

    PYTHONPATH=platform python -m benchmarks.gpu_step [sam] [transcc] [--batch N]

The peer gets the same untuned modules, autocast, fused AdamW, cuDNN's autotuner, batches that are
already on the card, and the better of two memory layouts. angiosweep's time includes making each
batch from 512 px images on the host. Weights are random, which does not affect the time.
"""

import argparse
import gc
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from angiosweep.models.moe_adapter import MoEAdapter
from angiosweep.models.transcc import TransCC
from angiosweep.training.batches import Batches
from angiosweep.training.config import Execution, TrainConfig, TrialConfig
from angiosweep.training.step import Stepper
from angiosweep.training.tuned import tune

DEVICE, ROUNDS, ROUND_SECONDS = "cuda:0", 5, 0.5
MODELS = {"sam": (MoEAdapter(weights="random"), 1024), "transcc": (TransCC(), 224)}
Step = Callable[[], object]


class Noise:
    """Stands in for a pack."""

    images = np.random.default_rng(0).uniform(-1, 1, (16, 512, 512)).astype(np.float32)

    def image(self, index: int) -> np.ndarray:
        return self.images[index]

    def mask(self, index: int) -> np.ndarray:
        return self.images[index] < -0.8


def batches_of(config: TrialConfig) -> Batches:
    return Batches(Noise(), tuple(range(len(Noise.images))), config.train, 1, DEVICE)


def eager(config: TrialConfig, layout: torch.memory_format = torch.contiguous_format) -> Step:
    torch.backends.cudnn.benchmark = True
    with torch.device(DEVICE):
        model = config.model.build(config.train.size).to(memory_format=layout)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    loss, batches = config.train.loss.build(), batches_of(config)
    images, masks = batches.load(batches.draws(0))

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(images)
        loss(logits, masks).mean().backward()
        optimizer.step()

    return step


def ours(config: TrialConfig, compile: bool) -> Step:
    torch.backends.cudnn.benchmark = False
    batches, numbers = batches_of(config), count()
    with torch.device(DEVICE):  # only so that the random weights are drawn quickly
        stepper = Stepper(config, 1, Execution(DEVICE, compile=compile), batches.steps)
    return lambda: stepper.step(batches, next(numbers))


def seconds(step: Step, times: int) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(times):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / times


def measure(make: Callable[[], Step]) -> tuple[list[float], float, float]:
    """Seconds a step in each round, the peak GiB of tensors, and the first steps' seconds."""
    gc.collect()
    torch.cuda.empty_cache()
    step = make()
    first = 2 * seconds(step, 2)
    torch.cuda.reset_peak_memory_stats()  # after the autotuners' trials, before any recording
    seconds(step, 1)
    steps = math.ceil(ROUND_SECONDS / seconds(step, 1))
    rounds = [seconds(step, steps) for _ in range(ROUNDS)]
    return rounds, torch.cuda.max_memory_allocated() / 2**30, first


def step_flops(config: TrialConfig) -> int:
    """Of the plain model, so that padding and recomputing earn nothing."""
    step = eager(config)
    torch.backends.cudnn.benchmark = False
    with FlopCounterMode(display=False) as counter:
        step()
    return counter.get_total_flops()


def peak_flops() -> float:
    matrix = torch.randn(8192, 8192, device=DEVICE, dtype=torch.bfloat16)
    return 2 * 8192**3 / min(seconds(lambda: matrix @ matrix, 10) for _ in range(3))


def frozen_forward(config: TrialConfig) -> None:
    """Whether keeping a frozen backbone's features on the node would pay, as it does on a CPU."""
    with torch.device(DEVICE):
        backbone = tune(config.model.build(config.train.size), config, DEVICE).backbone
        image = torch.rand(1, 1, config.train.size, config.train.size)
    taps = [backbone.depth * stage // 4 for stage in (1, 2, 3, 4)]
    with torch.autocast("cuda", torch.bfloat16), tempfile.TemporaryDirectory() as scratch:
        path, tokens = Path(scratch, "features"), backbone.through(image, taps)[0].values()
        path.write_bytes(torch.cat(list(tokens)).float().cpu().numpy().tobytes())

        def read() -> None:
            torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8).to(DEVICE)

        again, kept = seconds(lambda: backbone.through(image, taps), 10), seconds(read, 10)
    print(
        f"  an image's frozen features: {again * 1e3:.0f} ms to compute, {kept * 1e3:.0f} to read"
    )


def compare(name: str, batch: int, peak: float) -> None:
    model, size = MODELS[name]
    config = TrialConfig(model, TrainConfig(batch_size=batch, image_size=size, precision="bf16"))
    flops = step_flops(config)
    print(f"{name}, {batch} x {size} px, {flops / 1e12:.2f} TFLOP a step")
    sides = {
        "eager": partial(eager, config),
        "eager, channels last": partial(eager, config, torch.channels_last),
        "angiosweep, not compiled": partial(ours, config, False),
        "angiosweep": partial(ours, config, True),
    }
    for side, make in sides.items():
        rounds, memory, first = measure(make)
        middle = statistics.median(rounds)
        print(
            f"  {side:25} {batch / middle:6.1f} images/s "
            f"({batch / max(rounds):.1f} to {batch / min(rounds):.1f}), {memory:5.2f} GiB, "
            f"{flops / middle / peak:4.0%} of peak, first steps {first:.0f} s",
            flush=True,
        )
    if name == "sam":
        frozen_forward(config)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--batch", type=int, default=4)
    arguments, peak = parser.parse_args(), peak_flops()
    card = torch.cuda.get_device_name()
    print(f"{card}, torch {torch.__version__}; a large bf16 product: {peak / 1e12:.0f} TFLOP/s")
    for name in arguments.models:
        compare(name, arguments.batch, peak)


if __name__ == "__main__":
    main()
