"""A trial's first steps, to learn what it will cost and what it will leave untrained."""

import time
from typing import Any

import torch

from angiosweep.data.pack import Pack
from angiosweep.data.splits import Subset
from angiosweep.training import costs
from angiosweep.training.batches import Batches
from angiosweep.training.config import Execution, TrialConfig
from angiosweep.training.predict import predict_masks
from angiosweep.training.step import Stepper, without_denormals


@without_denormals()
def probe(
    config: TrialConfig, pack: Pack, train: Subset, val: Subset, execution: Execution
) -> dict[str, Any]:
    """Parameter counts, peak memory, the parameters that get no gradient, and one worker's seconds.

    The second step is the one that counts: before it, zero-initialised layers block gradients.
    """
    costs.reset_peak_memory(execution.device)
    batches = Batches(pack, train.indices, config.train, 1, execution.device)
    stepper = Stepper(config, 1, execution, steps=2)
    float(stepper.step(batches, 0))
    started = time.perf_counter()
    float(stepper.step(batches, 1 % batches.steps))
    stepped = time.perf_counter()
    some = val.indices[:4]
    list(predict_masks(stepper.model.eval(), map(pack.image, some), config.train, execution.device))
    per_image = (time.perf_counter() - stepped) / len(some)
    epoch = (stepped - started) * batches.steps_per_epoch + per_image * len(val.indices)
    return costs.count_parameters(stepper.model) | {
        "peak_memory": costs.peak_memory(execution.device),
        "no_gradient": [
            name
            for name, parameter in stepper.model.named_parameters()
            if parameter.requires_grad and (parameter.grad is None or not torch.any(parameter.grad))
        ],
        "seconds": epoch * config.train.epochs,
    }
