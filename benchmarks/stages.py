"""The insertion-stage ablation on 12 blocks, beside a plain PyTorch loop on each core.

    python -m benchmarks.stages [KEY=VALUE ...]

The loop has the same model but for a loop over experts, a DataLoader over images that are already
resized and in memory, fused AdamW and no denormals. It validates and saves after each epoch, but
scores no test set. An arm's seconds are its epochs', validation included, averaged over seeds.
"""

import statistics
import sys
import tempfile
import time
from dataclasses import fields

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from angiosweep.data.load import packed
from angiosweep.data.splits import Fold, Subset
from angiosweep.models.moe_adapter import MoEAdapter
from angiosweep.store.tables import open_store
from angiosweep.study.load import load_study
from angiosweep.training.config import TrialConfig
from angiosweep.training.predict import resize
from angiosweep.training.step import learning_rate
from benchmarks.commands import fresh, on_every_core, timed

STUDY, TWELVE = "moe_stages", ["base.model.depth=12", "arms.taps_only.model.sites=taps"]


class Experts(nn.Module):
    """Each expert runs on the images that chose it."""

    def __init__(self, width: int, settings: MoEAdapter) -> None:
        super().__init__()
        hidden, self.top_k = round(settings.bottleneck_ratio * width), settings.top_k
        self.router = nn.Linear(width, settings.experts, bias=False)
        self.experts = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width, hidden, False), nn.ReLU(), nn.Linear(hidden, width, False)
            )
            for _ in range(settings.experts)
        )
        for expert in self.experts:
            nn.init.zeros_(expert[-1].weight)

    def forward(self, grid: Tensor) -> Tensor:
        top, chosen = self.router(grid.mean(dim=(1, 2))).topk(self.top_k)
        weights, update = top.softmax(dim=-1), torch.zeros_like(grid)
        for number, expert in enumerate(self.experts):
            images, places = torch.where(chosen == number)
            if len(images):
                part = expert(grid[images]) * weights[images, places, None, None, None]
                update.index_add_(0, images, part)
        return update


class Looped(MoEAdapter):
    def build_adapter(self, width: int) -> nn.Module:
        return Experts(width, self)


class Flipped(TensorDataset):
    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        axes = [axis for axis in (-2, -1) if torch.rand(()) < 0.5]
        return tuple(each.flip(axes) for each in super().__getitem__(index))


def tensors(subset: Subset) -> list[Tensor]:
    pack = packed(subset.pack)
    stacks = (np.stack([read(i) for i in subset.indices]) for read in (pack.image, pack.mask))
    return [torch.from_numpy(stack)[:, None].float() for stack in stacks]


def plain_trial(config: TrialConfig, seed: int, fold: Fold) -> tuple[float, float]:
    """Its epochs' seconds and its best validation Dice."""
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    train, size, loss = config.train, config.train.size, config.train.loss.build()
    model = Looped(**{f.name: getattr(config.model, f.name) for f in fields(Looped)}).build(size)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, train.lr, weight_decay=train.weight_decay, fused=True)
    pairs = Flipped(*(resize(each, size) for each in tensors(fold.train)))
    loader, (images, masks) = DataLoader(pairs, train.batch_size, shuffle=True), tensors(fold.val)
    validation = DataLoader(TensorDataset(resize(images, size), masks), train.batch_size)
    steps, seconds, best = train.epochs * len(loader), 0.0, 0.0
    for epoch in range(train.epochs):
        started, dice = time.perf_counter(), []
        model.train()
        for step, (images, masks) in enumerate(loader, epoch * len(loader)):
            optimizer.param_groups[0]["lr"] = learning_rate(train, step, steps)
            optimizer.zero_grad()
            loss(model(images), masks).mean().backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            for images, masks in validation:
                found = F.interpolate(model(images), masks.shape[-2:], mode="bilinear") > 0
                dice += 2 * (found * masks).sum((1, 2, 3)) / (found + masks).sum((1, 2, 3))
        seconds, best = seconds + time.perf_counter() - started, max(best, float(np.nanmean(dice)))
        with tempfile.TemporaryFile() as file:
            torch.save([trained, optimizer.state_dict()], file)
    return seconds, best


def main(overrides: list[str]) -> None:
    study = load_study(STUDY, overrides)
    with fresh(study) as (fold, place):
        ours, store = timed("angiosweep", "run", STUDY, *overrides), open_store(place)
        trials = store.studies.select("arm", "trial").unique().join(store.trials, on="trial")
        means = (
            trials.group_by("arm").agg(pl.mean("seconds", "best_dice")).sort("seconds").collect()
        )
        started, plain = time.perf_counter(), on_every_core(plain_trial, study, fold)
        theirs = time.perf_counter() - started
    print(f"whole: angiosweep {ours:.0f} s, the loop {theirs:.0f} s, {theirs / ours:.2f}x")
    for arm, seconds, dice in means.iter_rows():
        found = [plain[arm, seed] for seed in study.definition.seed_list]
        slow, their_dice = map(statistics.mean, zip(*found, strict=True))
        print(
            f"{arm:12} {seconds:5.1f} s against {slow:5.1f} s, {slow / seconds:.2f}x; "
            f"Dice {dice:.3f} against {their_dice:.3f}"
        )


if __name__ == "__main__":
    main([*TWELVE, *sys.argv[1:]])
