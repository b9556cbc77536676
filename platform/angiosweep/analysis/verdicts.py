"""Whether one arm beats another, on data that neither has seen."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import polars as pl

from angiosweep.analysis import statistics
from angiosweep.analysis.leaderboard import ACCEPTED, entries
from angiosweep.analysis.lookup import contenders
from angiosweep.analysis.selection import VALIDATION, Selection, finite
from angiosweep.store.schema import DISTANCES

NO_VERDICT = "no verdict"
DEFAULT_MARGIN = 0.005

Row = dict[str, Any]


@dataclass(frozen=True)
class Pair:
    """Two rows of a leaderboard, to be compared as one of `contrasts` comparisons."""

    arm: Row
    reference: Row
    contrasts: int = 1
    declared: bool = False


@dataclass
class Verdict:
    study: str
    arm: str
    reference_study: str
    reference: str
    split: str
    metric: str
    dataset: str
    cohort: str
    synthetic: bool
    contrasts: int
    margin: float | None
    verdict: str = NO_VERDICT
    reason: str | None = None
    """Why there is no verdict, or what would settle an inconclusive one."""
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    arm_score: float | None = None
    reference_score: float | None = None
    unit: str | None = None
    seeds: int = 0
    groups: int = 0
    folds: int = 1
    interval: str | None = None
    seeds_needed: int | None = None
    provisional: bool = False
    exploratory: bool = False
    flags: list[str] = field(default_factory=list)


def declared_pairs(selection: Selection, board: pl.DataFrame) -> list[Pair]:
    """Each run's contrasts. Where it declares none, every arm meets the best by validation."""
    pairs = []
    for run in selection.latest():
        rows = board.filter(run=run["run"])
        # An arm of a search that has no finalist yet is still listed, with no verdict.
        arms = {
            row["arm"]: row for row in [*rows.reverse().to_dicts(), *contenders(rows).to_dicts()]
        }
        names = [(each["arm"], each["reference"]) for each in run["contrasts"] or []]
        declared = bool(names)
        if not declared and arms:
            best = rows["arm"][0]
            names = [(arm, best) for arm in rows["arm"].unique(maintain_order=True) if arm != best]
        pairs += [
            Pair(arms[arm], arms[reference], len(names), declared)
            for arm, reference in names
            if arm in arms and reference in arms
        ]
    return pairs


def study_verdicts(selection: Selection, metric: str = "dice") -> list[Verdict]:
    return judge(selection, declared_pairs(selection, entries(selection)), metric)


def judge(
    selection: Selection,
    pairs: Sequence[Pair],
    metric: str = "dice",
    split: str | None = None,
    margin: float | None = None,
) -> list[Verdict]:
    """A verdict for each pair on `split`, or else on the test split and each external set."""
    if split is not None:
        selection.require_split(split)
    wanted = [row["entry"] for pair in pairs for row in (pair.arm, pair.reference)]
    runs = {run["run"]: run for run in selection.latest()}
    verdicts = []
    for name in [split] if split else selection.unseen_splits() or [VALIDATION]:
        scores = _group_scores(selection, name, wanted, metric)
        sets = selection.sets().filter(split=name).sort("fold")
        for pair in pairs:
            ours, theirs = (
                sets.filter(run=row["run"])["data"].to_list() for row in (pair.arm, pair.reference)
            )
            if not ours and not theirs:
                continue
            result = _unjudged(pair, runs[pair.arm["run"]], name, metric, margin)
            result.folds = max(len(ours), len(theirs))
            if ours == theirs:
                _measure(result, pair, scores)
            else:
                result.reason = f"the two were not scored on the same '{name}' images and masks"
            verdicts.append(result)
    newest_first = [run["cohort"] for run in runs.values()]
    return sorted(verdicts, key=lambda result: newest_first.index(result.cohort))


def as_frame(verdicts: Sequence[Verdict]) -> pl.DataFrame:
    kinds = {
        pl.String: "study arm reference_study reference split metric verdict",
        pl.Float64: "difference low high p arm_score reference_score margin",
        pl.Int64: "seeds groups folds contrasts seeds_needed",
        pl.Boolean: "provisional exploratory synthetic",
    }
    schema = {name: kind for kind, names in kinds.items() for name in names.split()}
    schema |= dict.fromkeys(["interval", "unit", "reason", "flags", "dataset", "cohort"], pl.String)
    rows = [asdict(result) | {"flags": "; ".join(result.flags)} for result in verdicts]
    return pl.DataFrame(rows, schema=schema)


def _group_scores(
    selection: Selection, split: str, wanted: Sequence[int], metric: str
) -> pl.DataFrame:
    """One score per entry, seed and group. The folds that scored a group are averaged."""
    joined = selection.members.group_by("entry", "seed").agg(pl.col("joined").min())
    return (
        selection.cases(split, wanted)
        .with_columns(score=finite(metric))
        .drop_nulls("score")
        .group_by("entry", "seed", "group")
        .agg(pl.col("score").mean(), pl.col("scored").max(), pl.col("unit").unique())
        .join(joined, on=("entry", "seed"))
    )


def _unjudged(pair: Pair, run: Row, split: str, metric: str, margin: float | None) -> Verdict:
    arm, reference = pair.arm, pair.reference
    usual = DEFAULT_MARGIN if run["margin"] is None else run["margin"]
    result = Verdict(
        *(arm["study"], arm["arm"], reference["study"], reference["arm"], split, metric),
        *(run["dataset"], run["cohort"], bool(run["synthetic"]), pair.contrasts),
        margin=usual if margin is None and metric not in DISTANCES else margin,
    )
    if not pair.declared:
        _explore(result, "not a declared contrast")
    if metric != "dice":
        _explore(result, "the declared metric is Dice")
    if margin not in (None, usual):
        _explore(result, "not the declared margin")
    for name in ("device", "workers"):
        if None not in (arm[name], reference[name]) and arm[name] != reference[name]:
            result.flags.append(f"the arms differ in {name}: {arm[name]}, {reference[name]}")
    for row in (arm, reference):
        for note in (ACCEPTED, "seeds differ in device or workers"):
            if note in row["notes"]:
                result.flags.append(f"{row['arm']}: {note}")
    return result


def _explore(result: Verdict, why: str) -> None:
    result.exploratory = True
    result.flags.append(f"exploratory: {why}")


def _measure(result: Verdict, pair: Pair, scores: pl.DataFrame) -> None:
    """Fill in all that the scores allow, then a verdict if nothing forbids one."""
    rows = (pair.arm, pair.reference)
    sides = [scores.filter(entry=row["entry"]) for row in rows]
    for row, side in zip(rows, sides, strict=True):
        if side.is_empty():
            result.reason = f"{row['arm']} has no score on this set"
            return
    seeds = [set(side["seed"]) for side in sides]
    lone = [
        row["model"] == "predictions" and len(s) == 1 for row, s in zip(rows, seeds, strict=True)
    ]
    if any(lone):
        sides = [side.with_columns(seed=0) for side in sides]
    first, second = _paired(*sides)
    if not first.size:
        result.reason = "the arms share no seed that has a score"
        return
    differences = first - second
    result.seeds, result.groups = differences.shape
    result.arm_score, result.reference_score = float(first.mean()), float(second.mean())
    result.difference = float(differences.mean())
    units = {unit for side in sides for each in side["unit"].to_list() for unit in each}
    if result.metric in DISTANCES:
        result.unit = " and ".join(sorted(filter(None, units))) or None
    if left_out := len({*sides[0]["group"], *sides[1]["group"]}) - result.groups:
        result.flags.append(f"patients left out for lack of a score in both arms: {left_out}")

    if result.groups > 1 and (result.seeds > 1 or any(lone)):
        interval = statistics.paired_interval(differences, result.contrasts)
        result.low, result.high, result.p = interval.low, interval.high, interval.p
        result.interval = "patients only" if any(lone) else "seeds and patients"
    result.reason = _objection(result, pair, seeds, any(lone), len(units))
    if result.reason:
        return

    result.verdict = statistics.verdict(interval, result.margin, result.metric in DISTANCES)
    result.provisional = result.seeds < statistics.ENOUGH_SEEDS
    if _gained_seeds(pl.concat(sides)):
        _explore(result, "seeds were added after a verdict")
    if any(row["trials"] > result.seeds * result.folds for row in rows):
        result.flags.append("some of the study's seeds have no score in either arm")
    if result.verdict == "inconclusive":
        needed = statistics.seeds_to_settle(differences, result.margin, result.contrasts)
        result.seeds_needed = needed
        result.reason = (
            f"one confirmation on about {needed} fresh seeds should settle it"
            if needed
            else "only more patients can settle it"
        )


def _paired(arm: pl.DataFrame, reference: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Both arms' scores by seed and group, for the seeds and groups that both have."""
    key = ("seed", "group")
    first, second = (side.group_by(key).agg(pl.col("score").mean()) for side in (arm, reference))
    both = first.join(second, on=key, nulls_equal=True)
    seeds = both["seed"].n_unique()
    both = both.filter(pl.len().over("group") == seeds).sort(key)
    shape = (seeds, both.height // max(seeds, 1))
    return both["score"].to_numpy().reshape(shape), both["score_right"].to_numpy().reshape(shape)


def _objection(
    result: Verdict, pair: Pair, seeds: list[set[int]], one_outside_run: bool, units: int
) -> str | None:
    if pair.arm["recipe"] == pair.reference["recipe"]:
        return "the arms are identical"
    if result.split == VALIDATION:
        return "validation data chose the checkpoints, so it cannot judge them"
    if result.metric in DISTANCES and units > 1:
        return "the distances mix millimetres and pixels"
    if result.groups < 2:
        return "a verdict needs at least 2 patients"
    if one_outside_run:
        return "with one outside run the interval is over patients only, and omits training's luck"
    for row, missing in ((pair.arm, seeds[1] - seeds[0]), (pair.reference, seeds[0] - seeds[1])):
        if missing:
            listed = ", ".join(map(str, sorted(missing)))
            return f"{row['arm']} has no score for seed{'s' * (len(missing) > 1)} {listed}"
    if result.seeds < statistics.FEWEST_SEEDS:
        return f"a verdict needs at least {statistics.FEWEST_SEEDS} seeds"
    return None


def _gained_seeds(scores: pl.DataFrame) -> bool:
    """Whether enough seeds for a verdict had been scored when the last one was asked for."""
    seeds = scores.group_by("seed").agg(
        pl.col("scored").max(), pl.col("joined").max(), asked=pl.col("joined").min()
    )
    last = pl.col("asked").max()
    known = seeds.filter(pl.col("joined") < last, pl.col("scored") < last)
    return known.height >= statistics.FEWEST_SEEDS
