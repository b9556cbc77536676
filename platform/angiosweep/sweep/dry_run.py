"""What a run would do, with nothing written and no Ray started."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from angiosweep.analysis.render import render
from angiosweep.analysis.status import duration
from angiosweep.data.pack import open_pack
from angiosweep.study.identity import recipe_of
from angiosweep.study.matching import skeleton
from angiosweep.study.plugins import explain
from angiosweep.sweep.ablation import Members
from angiosweep.sweep.messages import Job, Row
from angiosweep.sweep.plan import Planner
from angiosweep.sweep.progress import say
from angiosweep.training.config import TrialConfig
from angiosweep.training.costs import count_parameters
from angiosweep.training.probe import probe

MOST_PROBES = 32
TRAINS = ("train", "resume")


@dataclass(frozen=True)
class DryRun:
    trials: list[Row]
    """arm, seed, fold, trial, action and why."""
    arms: dict[str, Row]
    """For each arm that would train: its number of trials, and what a step of it showed."""
    estimate: str

    @property
    def failures(self) -> dict[str, str]:
        return {arm: found["error"] for arm, found in self.arms.items() if "error" in found}

    def text(self, format: str = "table") -> str:
        if format != "table":
            return render([row | self._flat(row["arm"]) for row in self.trials], format)
        folds = any(row["fold"] for row in self.trials)
        trials = [{k: v for k, v in row.items() if folds or k != "fold"} for row in self.trials]
        arms = [{"arm": name, **_readable(found)} for name, found in self.arms.items()]
        tables = [render(rows).rstrip() for rows in (trials, arms) if rows]
        return "\n\n".join([*tables, self.estimate])

    def _flat(self, arm: str) -> Row:
        found = self.arms.get(arm, {})
        columns = dict.fromkeys(key for each in self.arms.values() for key in each)
        return {key: found.get(key) for key in columns} | {"no_gradient": _names(found)}


def dry_ablation(members: Members, planner: Planner) -> DryRun:
    trials = [
        {
            "arm": arm.name,
            "seed": planned.work.seed,
            "fold": planned.work.fold,
            "trial": planned.work.trial,
            "action": planned.action,
            "why": planner.why(arm.name, planned),
        }
        for arm, planned in members
    ]
    distinct = {row["trial"]: row for row in trials}.values()
    counts = Counter(str(row["arm"]) for row in distinct if row["action"] in TRAINS)
    configs = {arm.name: arm.config for arm, _ in members if arm.config}
    return _probed(trials, {arm: (configs[arm], n) for arm, n in counts.items()}, planner.job)


def dry_search(search: Any) -> DryRun:
    """The candidates so far. One random point of each arm stands for those to come."""
    trials, ahead = [], {}
    finals = search.definition.finalists * len(search.fresh)
    for arm in search.arms:
        count = arm.left + len(arm.unfinished) + (0 if arm.over else finals)
        count += sum(work.label.startswith(f"{arm.name} #") for work in search.finals.queue)
        for candidate in arm.candidates.values():
            work, running = candidate.planned.work, candidate.state == "running"
            action = candidate.planned.action if running else "done"
            why = f"{candidate.role} {candidate.number}" + (
                "" if running else f", {candidate.state}"
            )
            key = {"arm": arm.name, "seed": work.seed, "fold": 0, "trial": work.trial}
            trials.append({**key, "action": action, "why": why})
        if count:
            ahead[arm.name] = arm.sample, count
    return _probed(trials, ahead, search.planner.job)


def _probed(trials: list[Row], ahead: dict[str, tuple[TrialConfig, int]], job: Job) -> DryRun:
    resources, fold = job.resources, job.folds[0]
    device = "cuda:0" if resources.gpus_per_worker else "cpu"
    can_step = device == "cpu" or torch.cuda.is_available()
    if ahead and not can_step:
        say("This machine has no GPU, so no step is taken and no time is estimated.")
    threads = torch.get_num_threads()
    torch.set_num_threads(resources.cpus_per_worker)
    pack = open_pack(job.cache / "packs" / fold.train.pack)
    execution = resources.execution(device)
    arms: dict[str, Row] = {}
    for name, (config, count) in ahead.items():
        arms[name] = {"trials": count}
        try:
            if len(arms) <= MOST_PROBES and can_step:
                arms[name] |= probe(config, pack, fold.train, fold.val, execution)
            elif len(arms) <= MOST_PROBES:
                arms[name] |= count_parameters(skeleton(config))
        except Exception as error:
            arms[name]["error"] = explain(error, recipe_of(config).plugins)
    torch.set_num_threads(threads)
    return DryRun(trials, arms, _estimate(trials, arms, job))


def _estimate(trials: list[Row], arms: dict[str, Row], job: Job) -> str:
    total, resources = sum(found["trials"] for found in arms.values()), job.resources
    scoring = len({row["trial"] for row in trials if row["action"] == "score"})
    text = f"Would train {total} trial(s) and only score {scoring}."
    timed = [found for found in arms.values() if "seconds" in found]
    if not timed:
        return text
    each = sum(f["seconds"] * f["trials"] for f in timed) / sum(f["trials"] for f in timed)
    slots = (psutil.cpu_count() or 1) // resources.cpus_per_worker
    if resources.gpus_per_worker:
        slots = min(slots, int(torch.cuda.device_count() / resources.gpus_per_worker))
    slots = max(1, min(slots, total * resources.workers))
    return (
        f"{text} That is about {duration(each * total)} of one worker's time, or "
        f"{duration(each * total / slots)} on this machine, less whatever is pruned or resumed."
    )


def _readable(found: Row) -> Row:
    millions = {
        "params": "parameters",
        "trainable": "trainable_parameters",
        "active": "active_parameters",
    }
    return {
        "trials": found["trials"],
        **{
            name: f"{found[key] / 1e6:.2f}M" if key in found else None
            for name, key in millions.items()
        },
        "memory": f"{found['peak_memory'] / 2**30:.1f} GiB" if "peak_memory" in found else None,
        "a trial": duration(found["seconds"]) if "seconds" in found else None,
        "no gradient, or error": found.get("error") or _names(found),
    }


def _names(found: Row) -> str:
    """Parameter names, with those that differ only in a layer's number as one."""
    names = [re.sub(r"\.\d+\.", ".*.", name) for name in found.get("no_gradient", ())]
    return ", ".join(dict.fromkeys(names))
