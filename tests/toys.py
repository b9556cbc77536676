"""Studies small enough to train in a blink, and a way to run them without Ray."""

import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import polars as pl
from PIL import Image
from ruamel.yaml import YAML

import angiosweep
from angiosweep.data.load import load_pack
from angiosweep.data.settings import DataSettings, PhantomSettings
from angiosweep.study.merging import merge
from angiosweep.sweep import run, worker
from tests.tiny import DATA, TRAIN

PLUGIN = """
import time
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from angiosweep import register


class Net(nn.Module):
    def __init__(self, toy):
        super().__init__()
        self.toy = toy
        norm = nn.BatchNorm2d(toy.width) if toy.batch_norm else nn.Identity()
        first, last = nn.Conv2d(1, toy.width, 5, padding=2), nn.Conv2d(toy.width, 1, 3, padding=1)
        self.layers = nn.Sequential(first, norm, nn.ReLU(), nn.Dropout(toy.dropout), last)

    def forward(self, image):
        time.sleep(self.toy.pause)
        if self.toy.fault == "raises":
            raise KeyError("a slip")
        if self.toy.fault == "memory":
            torch.empty(2**50)
        logits = self.layers(4 * (image - image.mean(dim=(2, 3), keepdim=True)))
        if self.toy.fault == "shape":
            return logits[:, 0]
        return logits * float("nan") if self.toy.fault == "nan" else logits


@register("model", "toy")
@dataclass(frozen=True)
class Toy:
    width: int = 4
    dropout: float = 0.0
    batch_norm: bool = False
    pause: float = 0.0
    fault: Literal["none", "raises", "shape", "nan", "memory"] = "none"

    def build(self, size):
        return Net(self)
"""


def toy_study(folder, **changes):
    """Write a study of the toy plug-in, with `changes` laid over it, and return its path."""
    plugin, path = Path(folder, "toy.py"), Path(folder, f"{changes.get('name', 'toys')}.yaml")
    if not plugin.exists():
        plugin.write_text(PLUGIN)
    study = {"plugins": ["toy.py"], "data": DATA, "seeds": 1}
    study["base"] = {"model": {"name": "toy"}, "train": TRAIN}
    yaml = YAML()
    yaml.dump(merge(study, changes), path)
    return path


class Killed(BaseException):
    """Stands for the death of the process."""


class Bench:
    """Runs studies with Tune replaced by a loop in this process. All else is the product's."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.store = folder, folder / "store"
        self.epochs = []  # (trial, epoch) for each that was really trained
        self.die_after = None
        self.restore = monkeypatch.undo
        nothing = lambda *_: None  # noqa: E731
        cluster = SimpleNamespace(capacity=1, queue=0, stage=nothing, ask_for=nothing, needs="")
        monkeypatch.setattr(run, "_launcher", lambda ledger: nullcontext((cluster, self._loop)))

    def run(self, *overrides, options=None, **changes):
        study = toy_study(self.folder, **changes)
        return angiosweep.run(study, overrides, **{"store": self.store, **(options or {})})

    def table(self, name):
        return getattr(angiosweep.open_store(self.store), name).collect()

    def _loop(self, dispatcher):
        deadline = time.monotonic() + 60
        while not dispatcher.finished:
            assert time.monotonic() < deadline
            if work := dispatcher.take("ticket"):
                ended = worker.execute(dispatcher.ledger.job, work, self._post(dispatcher, work))
                if "ticket" in dispatcher.tickets:
                    dispatcher.receive("ticket", ended)
            dispatcher.ledger.flush()
            dispatcher.tick()

    def _post(self, dispatcher, work):
        def post(progress):
            if dispatcher.tickets["ticket"].started:
                self.epochs.append((work.trial, len(progress.epochs)))
            if len(self.epochs) == self.die_after:
                self.die_after = None
                dispatcher.ledger.flush = lambda: None  # what was not written yet is lost
                raise Killed
            return dispatcher.receive("ticket", progress)

        return post


def scores(store):
    """Every per-image score, in an order that does not depend on how the run went."""
    cases = angiosweep.open_store(store).cases.drop("attempt")
    return cases.sort("evaluation", "case").collect()


def by_arm(store, study=None):
    """Each arm's rows of `trials`."""
    opened = angiosweep.open_store(store)
    members = opened.studies.filter(pl.lit(study is None) | (pl.col("study") == (study or "")))
    rows = members.select("arm", "trial").unique().join(opened.trials, on="trial").collect()
    return {row["arm"]: row for row in rows.to_dicts()}


def write_phantoms(folder, seed):
    """Twelve phantoms as a user's folder of images and masks."""
    pack = load_pack(DataSettings(phantoms=PhantomSettings(12, 1, 32, seed)))
    for kind, read in (("images", pack.grey), ("masks", pack.mask)):
        (folder / kind).mkdir(parents=True)
        for index in range(len(pack.cases)):
            Image.fromarray(read(index)).save(folder / kind / f"{index}.png")
    return folder
