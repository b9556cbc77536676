"""Train one trial, alone or as one of several workers. It knows local files, and nothing of Ray."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import nn

from angiosweep.data.pack import Pack
from angiosweep.data.splits import Subset
from angiosweep.training import costs, team
from angiosweep.training.batches import Batches
from angiosweep.training.checkpoint import History, State, load_checkpoint, snapshot
from angiosweep.training.config import Execution, TrialConfig
from angiosweep.training.features import reuse_features
from angiosweep.training.step import Stepper, seed_everything, without_denormals
from angiosweep.training.validation import Masks, validate
from angiosweep.training.weights import load_own_state, own_state, write_tensors

OnEpoch = Callable[[History, Path], bool]


@dataclass(frozen=True)
class Fitted:
    state: Literal["complete", "paused", "diverged"]
    history: History
    model: nn.Module
    """In evaluation mode; if complete, with the best epoch's weights."""
    masks: Masks | None = None
    """The best epoch's validation masks, if they were kept."""


@without_denormals()
def fit(
    config: TrialConfig,
    seed: int,
    pack: Pack,
    train: Subset,
    val: Subset,
    file: Path,
    on_epoch: OnEpoch = lambda history, file: True,
    execution: Execution = Execution(),  # noqa: B008 - frozen
    resume: Path | None = None,
    wait: bool = True,
) -> Fitted:
    """Train from the start, or from the checkpoint `resume`.

    After each epoch the first worker writes `file` and calls `on_epoch`, which returns whether to
    go on. The file is a checkpoint, or after the last epoch the best epoch's weights. Without
    `wait` both happen while the next epoch trains, which is lost if the answer is no.
    """
    device = execution.device
    costs.reset_peak_memory(device)
    batches = Batches(pack, train.indices, config.train, seed, device)
    stepper = Stepper(config, seed, execution, batches.steps)
    model = stepper.model
    if resume:
        best, history = load_checkpoint(resume, stepper)
    else:
        best, history = {}, History({"window": pack.window}, stepper.costs)
    reuse_features(model, config.train, device)

    def save(tensors: State, history: History) -> bool:
        write_tensors(tensors, file, asdict(history))
        return on_epoch(history, file)

    def may_go_on() -> bool:
        return team.gathered(saving.result() if saving else True)[0]

    saving: Future[bool] | None = None
    best_masks = None
    with ThreadPoolExecutor(1) as background:
        for epoch in range(len(history.epochs) + 1, config.train.epochs + 1):
            started = time.perf_counter()
            loss = _train_epoch(stepper, batches, epoch)
            state = own_state(model.eval())
            if not may_go_on():
                return Fitted("paused", history, model)
            if not math.isfinite(loss) or any(tensor.isnan().any() for tensor in state.values()):
                return Fitted("diverged", history, model)
            dice, usage, masks = validate(model, pack, val, config.train, device)
            if all(dice > earlier["dice"] for earlier in history.epochs):
                best, history.best_epoch, history.routing = state, epoch, usage
                best_masks = masks
            lr, seconds = stepper.optimizer.param_groups[0]["lr"], time.perf_counter() - started
            history.epochs.append(
                {"epoch": epoch, "loss": loss, "dice": dice, "lr": lr, "seconds": seconds}
            )
            history.peak_memory = max(history.peak_memory, costs.peak_memory(device))
            last = epoch == config.train.epochs
            if team.rank() == 0:
                tensors = best if last else snapshot(stepper, state, best)
                saving = background.submit(save, tensors, deepcopy(history))
            if (wait or last) and not may_go_on() and not last:
                return Fitted("paused", history, model)
    load_own_state(model, best)
    return Fitted("complete", history, model, best_masks)


def _train_epoch(stepper: Stepper, batches: Batches, epoch: int) -> float:
    """The mean loss. Reading it is the only time that the host waits for the device."""
    seed_everything(batches.seed, epoch, team.rank())
    stepper.model.train()
    steps = range((epoch - 1) * batches.steps_per_epoch, epoch * batches.steps_per_epoch)
    return float(team.summed(torch.stack([stepper.step(batches, s) for s in steps]).mean()))
