"""An ablation's trials on one GPU of a machine that has no Ray, with masks in place of a store.

    python -m benchmarks.without_ray STUDY OUT --data FOLDER [--external FOLDER] [--preset NAME]

Each trial is the product's `fit`. It leaves `OUT/ARM/SEED/`, which a study elsewhere can score as
an outside method's `predictions`. The data must be one image to a file, with distinct names.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import torch
from PIL import Image

from angiosweep.data.load import packed
from angiosweep.data.prepare import prepare
from angiosweep.data.splits import Fold
from angiosweep.study.arms import Arm
from angiosweep.study.load import load_study
from angiosweep.training.config import Execution
from angiosweep.training.fit import fit
from angiosweep.training.predict import predict_masks


def trial(fold: Fold, execution: Execution, out: Path, which: tuple[int, Arm]) -> None:
    torch.set_num_threads(1)
    (seed, arm), started = which, time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        data = packed(fold.train.pack), fold.train, fold.val
        fitted = fit(arm.config, seed, *data, Path(scratch, "f"), execution=execution, wait=False)
    folder = out / arm.name / str(seed)
    folder.mkdir(parents=True)
    (folder / "epochs.json").write_text(json.dumps(fitted.history.epochs))
    for subset in (fold.val, fold.test, *fold.external):
        pack = packed(subset.pack)
        images = map(pack.image, subset.indices)
        masks = predict_masks(fitted.model, images, arm.config.train, execution.device)
        for index, mask in zip(subset.indices, masks, strict=True):
            Image.fromarray(mask).save(folder / f"{Path(pack.cases[index].file).stem}.png")
    dice = " ".join(f"{epoch['dice']:.4f}" for epoch in fitted.history.epochs)
    spent = time.perf_counter() - started
    print(f"{arm.name} seed {seed}: {fitted.state}, {spent:.0f} s, val Dice {dice}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("study")
    parser.add_argument("out", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--data")
    parser.add_argument("--external", action="append", default=[])
    parser.add_argument("--preset")
    parser.add_argument("--at-once", type=int, default=1)
    given = parser.parse_args()
    study = load_study(given.study, given.overrides, given.data, given.external, given.preset)
    resources = study.definition.resources
    execution = resources.execution("cuda:0" if resources.gpus_per_worker else "cpu")
    work = partial(trial, prepare(study.data).folds[0], execution, given.out)
    with ProcessPoolExecutor(given.at_once, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(work, product(study.definition.seed_list, study.arms)))


if __name__ == "__main__":
    main()
