"""Arms that name folders of an outside method's masks. The driver scores them itself."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from angiosweep.data.pack import Pack, open_pack
from angiosweep.data.splits import Subset
from angiosweep.digests import digest
from angiosweep.errors import UserError
from angiosweep.scoring.masks import pack_masks
from angiosweep.scoring.predictions import read_predictions
from angiosweep.study.arms import Arm
from angiosweep.study.identity import Recipe, trial_id
from angiosweep.sweep.evaluate import evaluate, scored_sets
from angiosweep.sweep.ledger import Ledger
from angiosweep.sweep.locations import for_reading
from angiosweep.sweep.messages import Ended, Job, Work
from angiosweep.sweep.plan import Planned, Planner


def plan_imported(arm: Arm, planner: Planner) -> list[Planned]:
    """One trial for each folder and fold, identified by the masks themselves."""
    job = planner.job
    found: dict[tuple[int, int], dict[str, str]] = {}
    for seed, folder in enumerate(arm.predictions, start=1):
        for fold in job.folds:
            found[seed, fold.number] = contents = {}
            for name, subset in scored_sets(fold).items():
                if (masks := _read(job, folder, subset)[1]) is not None:
                    contents[name] = digest(pack_masks((str(n), m) for n, m in enumerate(masks)))
            if not contents:
                raise UserError(
                    f"{folder}, named by the arm {arm.name}, holds no mask of a validation, test "
                    "or external image. Name masks like their images, or as `data export` does."
                )
    recipe = Recipe({"model": {"name": "predictions"}}, {"masks": digest(list(found.values()))})
    planned = []
    for (seed, number), contents in found.items():
        trial = trial_id(recipe, seed, job.folds[number])
        each = planner.check(Work(trial, recipe, seed, number, tuple(contents), arm.name))
        planned.append(replace(each, action="score") if each.pending else each)
    return planned


def score_imported(arm: Arm, planned: Planned, ledger: Ledger) -> None:
    job, work = ledger.job, replace(planned.work, attempt="imported")
    evaluations = []
    for subset in map(scored_sets(job.folds[work.fold]).__getitem__, work.splits):
        pack, masks = _read(job, arm.predictions[work.seed - 1], subset)
        files = ledger.store.files
        evaluations.append(
            evaluate(masks or (), pack, subset, job, files, work.trial, work.attempt)
        )
    ledger.results(work, Ended("complete", evaluations=evaluations))
    if not work.trained:
        dice = [e.summary["dice"] for e in evaluations if e.summary["split"] == "val"]
        ledger.state(work, "complete", {"best_dice": next(iter(dice), None)})


def _read(job: Job, folder: Path, subset: Subset) -> tuple[Pack, Iterator[np.ndarray] | None]:
    pack = open_pack(job.cache / "packs" / subset.pack)
    return pack, read_predictions(Path(for_reading(str(folder))), pack, subset)
