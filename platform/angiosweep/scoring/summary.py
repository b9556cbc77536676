"""From the scores of images to the scores of a set."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from statistics import fmean
from typing import Any

from angiosweep.scoring.metrics import METRICS

_NEED_A_UNIT = ("nsd", "hd", "hd95", "assd")


def group_mean(values: Iterable[float | None], groups: Iterable[Hashable]) -> float | None:
    """The mean of the groups' means. None is skipped, and is the answer if nothing is left."""
    members = defaultdict(list)
    for value, group in zip(values, groups, strict=True):
        if value is not None:
            members[group].append(value)
    return _mean(fmean(scores) for scores in members.values())


def summarise(rows: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The summary of `score_case` rows, each with its `group`.

    Where some images are measured in px and some in mm, the metrics that depend on the unit are
    None, and so is `unit`.
    """
    every = list(rows)
    scored = [row for row in every if row["tp"] + row["fn"]]
    units = {row["unit"] for row in scored or every}
    summary = {
        "images": len(every),
        "groups": len({row["group"] for row in every}),
        "empty": len(every) - len(scored),
        "misses": sum(row["tp"] + row["fp"] == 0 for row in scored),
        "empty_fp": _mean(row["fp"] for row in every if not row["tp"] + row["fn"]),
    }
    means, plain = {}, {}
    for metric in METRICS:
        usable = [] if metric in _NEED_A_UNIT and len(units) > 1 else scored
        values = [row[metric] for row in usable]
        means[metric] = group_mean(values, (row["group"] for row in usable))
        plain[f"image_{metric}"] = _mean(values)
    return {**summary, **means, **plain, "unit": units.pop() if len(units) == 1 else None}


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None
