"""Scoring a set's predicted masks into rows for the store."""

from collections.abc import Iterable, Iterator

import numpy as np

from angiosweep.data.pack import Pack
from angiosweep.data.splits import Fold, Subset
from angiosweep.scoring.masks import pack_masks
from angiosweep.scoring.metrics import score_case
from angiosweep.scoring.summary import summarise
from angiosweep.store.files import Files
from angiosweep.store.layout import masks_file
from angiosweep.study.identity import evaluation_id
from angiosweep.sweep.messages import Evaluation, Job, Row


def scored_sets(fold: Fold) -> dict[str, Subset]:
    return {subset.name: subset for subset in (fold.val, fold.test, *fold.external) if subset}


def evaluate(
    masks: Iterable[np.ndarray],
    pack: Pack,
    subset: Subset,
    job: Job,
    files: Files,
    trial: str,
    attempt: str,
) -> Evaluation:
    """Score one mask for each of the subset's images. Those of unseen sets are kept for reports."""
    evaluation = evaluation_id(trial, subset, job.scoring)
    key = {"evaluation": evaluation, "trial": trial, "attempt": attempt, "split": subset.name}
    rows: list[Row] = []

    def scored() -> Iterator[tuple[str, np.ndarray]]:
        for index, group, mask in zip(subset.indices, subset.groups, masks, strict=True):
            case = pack.cases[index]
            scores = score_case(mask, pack.mask(index), case.spacing, job.tolerance)
            rows.append({**key, "case": case.name, "group": group, **scores})
            yield case.name, mask

    packed = pack_masks(pair for pair in scored() if subset.name != "val")
    if subset.name != "val":
        files.write(masks_file(trial, attempt, evaluation), packed)
    summary = {**key, "data": subset.digest, "scoring": job.scoring, **summarise(rows)}
    return Evaluation(summary, rows)
