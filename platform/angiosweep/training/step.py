"""One optimisation step over a global batch, however it is split over workers and pieces."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from angiosweep.training import costs, routing, team
from angiosweep.training.batches import Batches
from angiosweep.training.compiled import compile_regions, worth_compiling
from angiosweep.training.config import Execution, TrainConfig, TrialConfig
from angiosweep.training.predict import precision
from angiosweep.training.recompute import batch_norms, recompute_activations
from angiosweep.training.replay import Replay
from angiosweep.training.tuned import is_static, tune


def seed_everything(*key: int) -> None:
    """Seed the global streams, which models use for their initial weights and for dropout."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


@contextmanager
def without_denormals() -> Iterator[None]:
    """Zero-initialised experts make denormal numbers, which are slow on a CPU."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def build_model(config: TrialConfig, seed: int, device: str) -> nn.Module:
    """A new model, the same for one seed whatever ran in this process before."""
    torch.backends.cudnn.allow_tf32 = False  # fp32 means fp32
    seed_everything(seed)
    return config.model.build(config.train.size).to(device)


def split_refusal(
    model: nn.Module, config: TrainConfig, execution: Execution, workers: int
) -> str | None:
    """Why splitting this model's batch as asked would change the experiment, if it would."""
    if workers > config.batch_size:
        return (
            f"a batch of {config.batch_size} cannot be shared by {workers} workers; "
            "raise train.batch_size or lower resources.workers"
        )
    pieces = (execution.micro_batch or config.batch_size) < math.ceil(config.batch_size / workers)
    if batch_norms(model) and workers > 1 and not execution.device.startswith("cuda"):
        return (
            "BatchNorm can be synchronised only on GPUs, so several CPU workers would train "
            "another model than one does; set resources.workers=1"
        )
    if pieces and (batch_norms(model) or any(r.balance for r in routing.routers(model).values())):
        return (
            "BatchNorm and the load-balancing loss need the whole batch at once; "
            "set resources.micro_batch=null, and use resources.recompute or more workers"
        )
    return None


class Stepper:
    """A model with its optimiser and loss, for a trial of so many steps."""

    def __init__(self, config: TrialConfig, seed: int, execution: Execution, steps: int) -> None:
        self.config, self.execution, device = config.train, execution, execution.device
        self.model = build_model(config, seed, device)
        if reason := split_refusal(self.model, self.config, execution, team.size()):
            raise ValueError(reason)
        flops = costs.count_flops(self.model.eval(), config.train.size, device)
        self.costs = costs.count_parameters(self.model) | {"flops": flops}
        tune(self.model.train(), config, device)
        if team.size() > 1 and batch_norms(self.model):
            self.model = nn.SyncBatchNorm.convert_sync_batchnorm(self.model)
        wanted = execution.compile
        if wanted is None:
            wanted = worth_compiling(config, steps, device)
        # Recomputing and synchronising both change BatchNorm in ways that compiled code resists.
        if wanted and not (batch_norms(self.model) and (execution.recompute or team.size() > 1)):
            compile_regions(self.model)
        if execution.recompute:
            recompute_activations(self.model)
        self.shared = None
        if team.size() > 1:
            self.shared = DistributedDataParallel(self.model, broadcast_buffers=False)
        self.loss = self.config.loss.build()
        self.balanced = {n: r for n, r in routing.routers(self.model).items() if r.balance}
        self.optimizer = (
            torch.optim.AdamW if self.config.optimizer == "adamw" else torch.optim.Adam
        )(
            [parameter for parameter in self.model.parameters() if parameter.requires_grad],
            lr=self.config.lr,
            betas=self.config.betas,
            weight_decay=self.config.weight_decay,
            fused=True,
        )
        self.gradients: Callable[[Tensor, Tensor], Tensor] = self._gradients
        if device != "cpu" and is_static(config) and team.size() == 1 and not execution.recompute:
            self.gradients = Replay(self._gradients, device)

    def step(self, batches: Batches, number: int) -> Tensor:
        """Train on one batch. Returns this worker's part of the batch's mean loss."""
        self.optimizer.param_groups[0]["lr"] = learning_rate(self.config, number, batches.steps)
        loss = self.gradients(*batches.load(batches.draws(number)[team.rank() :: team.size()]))
        self.optimizer.step()
        return loss

    def _gradients(self, images: Tensor, masks: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        piece = self.execution.micro_batch or len(images)
        total = torch.zeros((), device=self.execution.device)
        for first in range(0, len(images), piece):
            last = first + piece >= len(images)
            with nullcontext() if last or self.shared is None else self.shared.no_sync():
                losses = self._losses(images[first : first + piece], masks[first : first + piece])
                loss = losses.sum() / self.config.batch_size
                (loss * team.size()).backward()  # DDP averages over workers
            total += loss.detach()
        return total

    def _losses(self, images: Tensor, masks: Tensor) -> Tensor:
        with (
            routing.recording(self.balanced) as routes,
            precision(self.config, self.execution.device, self.execution.recompute),
        ):
            output = (self.model if self.shared is None else self.shared)(images)
        outputs = list(output) if isinstance(output, list | tuple) else [output]
        if getattr(outputs[0], "shape", None) != masks.shape:
            shape = list(outputs[0].shape) if isinstance(outputs[0], Tensor) else type(outputs[0])
            raise ValueError(f"the model returned {shape}; it must return {list(masks.shape)}")
        # Deep supervision as in nnU-Net: each coarser output counts half as much.
        weights = [0.5**level for level in range(len(outputs))]
        losses = torch.zeros(len(images), device=images.device)
        for weight, logits in zip(weights, outputs, strict=True):
            size = logits.shape[-2:]
            target = masks if size == masks.shape[-2:] else F.adaptive_avg_pool2d(masks, size)
            part = self.loss(logits.float(), target)
            if part.shape != losses.shape:
                raise ValueError(
                    f"the loss returned shape {list(part.shape)}; "
                    f"it must return one value per image, {list(losses.shape)}"
                )
            losses = losses + weight / sum(weights) * part
        for layer, (route,) in routes.items():
            share = self.balanced[layer].balance / len(routes)
            losses = losses + share * routing.balance_loss(route)
        return losses


def learning_rate(config: TrainConfig, step: int, steps: int) -> float:
    rising = round(config.warmup * steps)
    if step < rising:
        return config.lr * (step + 1) / rising
    if config.schedule == "constant":
        return config.lr
    return config.lr * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2
