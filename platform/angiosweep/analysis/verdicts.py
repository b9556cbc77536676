"""Whether one arm beats another, on data that neither has seen."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from angiosweep.analysis import statistics
from angiosweep.analysis.leaderboard import ACCEPTED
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


@dataclass(frozen=True)
class Scores:
    """One arm on one set: each seed's score for each group, and when it was asked for and made."""

    by_seed: dict[int, dict[str, float]]
    asked: dict[int, datetime]
    scored: dict[int, datetime]
    units: set[str | None]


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
    splits = [split] if split else selection.unseen_splits() or [VALIDATION]
    scores = _group_scores(selection, splits, wanted, metric)
    sets = selection.sets().sort("fold").select("run", "split", "data")
    digests = sets.rows_by_key(["run", "split"])
    verdicts = []
    for name in splits:
        for pair in pairs:
            rows = (pair.arm, pair.reference)
            ours, theirs = (digests.get((row["run"], name), []) for row in rows)
            if not ours and not theirs:
                continue
            result = _unjudged(pair, runs[pair.arm["run"]], name, metric, margin)
            result.folds = max(len(ours), len(theirs))
            if ours == theirs:
                _measure(result, pair, [scores.get((name, row["entry"])) for row in rows])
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
    selection: Selection, splits: Sequence[str], wanted: Sequence[int], metric: str
) -> dict[tuple[str, int], Scores]:
    """By split and entry. The folds that scored a group are averaged."""
    joined = selection.members.group_by("entry", "seed").agg(pl.col("joined").min())
    cases = selection.cases(splits, wanted).with_columns(score=finite(metric)).drop_nulls("score")
    units = cases.group_by("split", "entry").agg(pl.col("unit").unique())
    seeds = (
        cases.group_by("split", "entry", "seed", "group")
        .agg(pl.col("score").mean(), pl.col("scored").max())
        .group_by("split", "entry", "seed")
        .agg("group", "score", pl.col("scored").max())
        .join(joined, on=("entry", "seed"))
    )
    found = {(split, entry): Scores({}, {}, {}, set(own)) for split, entry, own in units.rows()}
    for split, entry, seed, groups, values, scored, asked in seeds.rows():
        scores = found[split, entry]
        scores.by_seed[seed] = dict(zip(groups, values, strict=True))
        scores.asked[seed], scores.scored[seed] = asked, scored or asked
    return found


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


def _measure(result: Verdict, pair: Pair, found: list[Scores | None]) -> None:
    """Fill in all that the scores allow, then a verdict if nothing forbids one."""
    rows = (pair.arm, pair.reference)
    if None in found:
        result.reason = f"{rows[found.index(None)]['arm']} has no score on this set"
        return
    sides = list(filter(None, found))
    seeds = [set(side.by_seed) for side in sides]
    lone = any(
        row["model"] == "predictions" and len(own) == 1
        for row, own in zip(rows, seeds, strict=True)
    )
    first, second = _paired(sides, average_seeds=lone)
    if not first.size:
        result.reason = "the arms share no seed that has a score"
        return
    differences = first - second
    result.seeds, result.groups = differences.shape
    result.arm_score, result.reference_score = float(first.mean()), float(second.mean())
    result.difference = float(differences.mean())
    units = sides[0].units | sides[1].units
    if result.metric in DISTANCES:
        result.unit = " and ".join(sorted(filter(None, units))) or None
    groups = {group for side in sides for own in side.by_seed.values() for group in own}
    if left_out := len(groups) - result.groups:
        result.flags.append(f"patients left out for lack of a score in both arms: {left_out}")

    if result.groups > 1 and (result.seeds > 1 or lone):
        interval = statistics.paired_interval(differences, result.contrasts)
        result.low, result.high, result.p = interval.low, interval.high, interval.p
        result.interval = "patients only" if lone else "seeds and patients"
    result.reason = _objection(result, pair, seeds, lone, len(units))
    if result.reason:
        return

    result.verdict = statistics.verdict(interval, result.margin, result.metric in DISTANCES)
    result.provisional = result.seeds < statistics.ENOUGH_SEEDS
    if _gained_seeds(sides):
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


def _paired(sides: list[Scores], average_seeds: bool) -> list[np.ndarray]:
    """Both arms' scores by seed and group, for the seeds and groups that both have."""
    shared = sorted(sides[0].by_seed.keys() & sides[1].by_seed.keys())
    used = [
        [side.by_seed[seed] for seed in (sorted(side.by_seed) if average_seeds else shared)]
        for side in sides
    ]
    every = [set(scores) for side in used for scores in side]
    groups = sorted(set.intersection(*every), key=str) if every else []
    tables = [np.array([[scores[group] for group in groups] for scores in side]) for side in used]
    return [table.mean(axis=0, keepdims=True) for table in tables] if average_seeds else tables


def _objection(
    result: Verdict, pair: Pair, seeds: list[set[int]], one_outside_run: bool, units: int
) -> str | None:
    if pair.arm["recipe"] == pair.reference["recipe"]:
        return "the arms are identical"
    if result.split == VALIDATION:
        return "validation data chose the checkpoints, so it cannot judge them"
    if result.metric in (*DISTANCES, "nsd") and units > 1:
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


def _gained_seeds(sides: list[Scores]) -> bool:
    """Whether enough seeds for a verdict had been scored when the last one was asked for."""
    seeds = sides[0].by_seed
    last = max(min(side.asked[seed] for side in sides) for seed in seeds)
    known = sum(all(max(s.asked[seed], s.scored[seed]) < last for s in sides) for seed in seeds)
    return known >= statistics.FEWEST_SEEDS
