"""Scoring a folder of predicted masks, exactly as a trial's own are scored."""

from pathlib import Path
from typing import Any

import numpy as np

from angiosweep.data.decode import in_order
from angiosweep.data.load import load, packed
from angiosweep.data.prepare import prepare
from angiosweep.data.settings import DataSettings
from angiosweep.data.splits import Subset, make_subset, merged_groups
from angiosweep.errors import UserError, suggest
from angiosweep.scoring.metrics import score_case
from angiosweep.scoring.predictions import read_predictions


def score_folder(
    folder: Path, settings: DataSettings, split: str = "all"
) -> tuple[list[dict[str, Any]], list[str]]:
    """A row for each image of the split, or of the whole set, and the notes on the data."""
    subsets, notes = _subsets(settings, split)
    rows = []
    for subset in subsets:
        rows += _score(folder, subset, settings.tolerance, alone=len(subsets) == 1)
    return sorted(rows, key=lambda row: row["case"]), notes


def _subsets(settings: DataSettings, split: str) -> tuple[list[Subset], list[str]]:
    if split == "all":
        pack, findings = load(settings)
        groups = merged_groups(pack.cases)
        return [make_subset(split, pack, range(len(groups)), groups, settings.path)], findings.notes
    prepared = prepare(settings)
    every = [s for f in prepared.folds for s in (f.train, f.val, f.test, *f.external) if s]
    chosen = list(dict.fromkeys(subset for subset in every if subset.name == split))
    if not chosen:
        known = {"all", *(subset.name for subset in every)}
        raise UserError(f"There is no split '{split}'. {suggest(split, known)}")
    if len(chosen) > 1 and split != "test":
        raise UserError(
            f"Each fold has its own '{split}'. Score the split 'test', which joins them."
        )
    return chosen, list(prepared.notes)


def _score(folder: Path, subset: Subset, tolerance: float, alone: bool) -> list[dict[str, Any]]:
    pack = packed(subset.pack)
    masks = read_predictions(folder, pack, subset, alone)
    if masks is None:
        example = pack.cases[subset.indices[0]].name
        raise UserError(
            f"No file under {folder} is named after an image in '{subset.name}', such as "
            f"{example}. Name each mask as its image, or as `angiosweep data export` names it."
        )

    def score(task: tuple[int, str, np.ndarray]) -> dict[str, Any]:
        index, group, mask = task
        case = pack.cases[index]
        scores = score_case(mask, pack.mask(index), case.spacing, tolerance)
        return {"case": case.name, "group": group, **scores}

    return list(in_order(score, zip(subset.indices, subset.groups, masks, strict=True)))
