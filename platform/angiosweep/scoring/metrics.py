"""The scores of one predicted mask. Boundary distances follow MONAI's definitions."""

import math
from typing import Any

import numpy as np

OVERLAPS = ("dice", "iou", "precision", "recall", "cldice")
DISTANCES = ("hd", "hd95", "assd")
METRICS = (*OVERLAPS, "nsd", *DISTANCES)


def overlap(prediction: np.ndarray, truth: np.ndarray) -> tuple[int, int, int]:
    """The numbers of true-positive, false-positive and false-negative pixels."""
    if prediction.shape != truth.shape:
        raise ValueError(f"a prediction of {prediction.shape} for a mask of {truth.shape}")
    tp = int(np.count_nonzero(np.logical_and(prediction, truth)))
    return tp, int(np.count_nonzero(prediction)) - tp, int(np.count_nonzero(truth)) - tp


def score_case(
    prediction: np.ndarray,
    truth: np.ndarray,
    spacing: tuple[float, float] | None,
    tolerance: float,
) -> dict[str, Any]:
    """Counts, every metric and the distances' unit.

    With no vessel in the truth the metrics are None. With none in the prediction the overlaps are
    0 and the distances are the image's diagonal, so that a miss never improves a mean.
    """
    prediction, truth = prediction.astype(bool, copy=False), truth.astype(bool, copy=False)
    tp, fp, fn = overlap(prediction, truth)
    row = {"tp": tp, "fp": fp, "fn": fn, "unit": "px" if spacing is None else "mm"}
    spacing = spacing or (1.0, 1.0)
    if tp + fn == 0:
        return row | dict.fromkeys(METRICS)
    if tp + fp == 0:
        diagonal = math.hypot(truth.shape[0] * spacing[0], truth.shape[1] * spacing[1])
        return row | dict.fromkeys(METRICS, 0.0) | dict.fromkeys(DISTANCES, diagonal)
    return {
        **row,
        "dice": 2 * tp / (2 * tp + fp + fn),
        "iou": tp / (tp + fp + fn),
        "precision": tp / (tp + fp),
        "recall": tp / (tp + fn),
        "cldice": centreline_dice(prediction, truth),
        **boundary_scores(prediction, truth, spacing, tolerance),
    }


def boundary_scores(
    prediction: np.ndarray, truth: np.ndarray, spacing: tuple[float, float], tolerance: float
) -> dict[str, float]:
    """NSD, HD, HD95 and ASSD of two boolean masks, neither of them empty."""
    from scipy.spatial import cKDTree

    ours, theirs = _boundary(prediction) * spacing, _boundary(truth) * spacing
    directed = [
        cKDTree(target, balanced_tree=False, compact_nodes=False).query(points)[0]
        for points, target in ((ours, theirs), (theirs, ours))
    ]
    both = np.concatenate(directed)
    return {
        "nsd": float(np.mean(both <= tolerance + 1e-9)),  # exactly at the tolerance is within it
        "hd": float(both.max()),
        "hd95": float(max(np.percentile(distances, 95) for distances in directed)),
        "assd": float(both.mean()),
    }


def centreline_dice(prediction: np.ndarray, truth: np.ndarray) -> float:
    """clDice (Shit et al., CVPR 2021) of two boolean masks, from hard skeletons."""
    precision, sensitivity = (
        _skeleton_within(prediction, truth),
        _skeleton_within(truth, prediction),
    )
    total = precision + sensitivity
    return 2 * precision * sensitivity / total if total else 0.0


def _skeleton_within(mask: np.ndarray, other: np.ndarray) -> float:
    from skimage.morphology import skeletonize

    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    skeleton = skeletonize(mask[box].copy())
    return float(other[box][skeleton if skeleton.any() else mask[box]].mean())


def _boundary(mask: np.ndarray) -> np.ndarray:
    """[N, 2]: the foreground pixels with the background, or the image's edge, on any side."""
    edge = mask.copy()
    edge[1:-1, 1:-1] &= ~(mask[:-2, 1:-1] & mask[2:, 1:-1] & mask[1:-1, :-2] & mask[1:-1, 2:])
    return np.column_stack(np.divmod(np.flatnonzero(edge), mask.shape[1]))
