"""What the store already holds of a trial, and so what is left to do, and why."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import polars as pl

from angiosweep.store.tables import Store
from angiosweep.study.identity import Recipe, data_id, evaluation_id, trial_id
from angiosweep.study.merging import flattened
from angiosweep.sweep.evaluate import scored_sets
from angiosweep.sweep.messages import MACHINE, Job, Row, Work

Action = Literal["train", "resume", "score", "done", "failed", "diverged"]


@dataclass(frozen=True)
class Planned:
    work: Work
    action: Action
    stored: Row | None = None
    """Its row of `trials`."""
    accepted_for: str | None = None

    @property
    def pending(self) -> bool:
        return self.action in ("train", "resume", "score")


class Planner:
    """Answers from the store as it was at the last `refresh`."""

    def __init__(
        self, store: Store, job: Job, study: str, accept_old: bool = False, retry: bool = False
    ) -> None:
        self.store, self.job, self.study = store, job, study
        self.accept_old, self.retry = accept_old, retry
        self.members = store.studies.filter(study=study).sort("created").collect()
        accepted = self.members.drop_nulls("accepted_for").select("accepted_for", "trial")
        self._accepted: dict[str, str] = dict(accepted.iter_rows())
        self.refresh()

    def refresh(self) -> None:
        self.trials = self.store.trials.collect()
        self._place = {trial: place for place, trial in enumerate(self.trials["trial"])}
        evaluations = self.store.scan("evaluations").filter(scoring=self.job.scoring)
        self._scored = set(evaluations.select("evaluation", "attempt").collect().iter_rows())

    def stored(self, trial: str) -> Row | None:
        return self.trials.row(self._place[trial], named=True) if trial in self._place else None

    def plan(
        self, label: str, recipe: Recipe, seed: int, fold: int = 0, candidate: bool = False
    ) -> Planned:
        """A search's candidate may be pruned, and is scored on validation alone."""
        splits = ("val",) if candidate else tuple(scored_sets(self.job.folds[fold]))
        trial = trial_id(recipe, seed, self.job.folds[fold])
        work = Work(trial, recipe, seed, fold, splits, label, prunable=candidate)
        planned = self.check(work)
        if planned.action in ("train", "resume") and (older := self._stand_in(work)):
            return replace(self.check(replace(work, trial=older)), accepted_for=trial)
        return planned

    def check(self, work: Work) -> Planned:
        row = self.stored(work.trial)
        if row is None:
            return Planned(work, "train")
        if row["state"] == "complete":
            sets = scored_sets(self.job.folds[work.fold])
            ids = {s: evaluation_id(work.trial, sets[s], self.job.scoring) for s in work.splits}
            missing = tuple(s for s in work.splits if (ids[s], row["attempt"]) not in self._scored)
            work = replace(work, splits=missing, attempt=row["attempt"], trained=True)
            return Planned(work, "score" if missing else "done", row)
        if row["state"] == "diverged":
            return Planned(work, "diverged", row)
        if row["state"] == "failed" and row["cause"] != MACHINE and not self.retry:
            return Planned(work, "failed", row)
        return Planned(work, "resume", row)

    def why(self, arm: str, planned: Planned) -> str:
        work, row = planned.work, planned.stored or {}
        if planned.action == "score":
            return f"trained; not yet scored on {', '.join(work.splits)}"
        if planned.action == "done":
            return "older results, accepted" if planned.accepted_for else "in the store"
        if planned.action == "resume":
            return f"{row['state']} earlier; goes on from its last checkpoint, if it has one"
        if planned.action != "train":
            return row["error"].splitlines()[0]
        earlier = self._earlier.get((arm, work.seed, work.fold))
        old = self._same_but_for_code(work) or (earlier and self.stored(earlier))
        if not old:
            return "a new seed" if arm in self._arms else "new"
        changes = {
            "settings": _changed(
                flattened(json.loads(old["config"])), flattened(work.recipe.config)
            ),
            "code": _changed(json.loads(old["code"]), work.recipe.code),
            "data": ["the images, masks or split"] * (old["data"] != self._data(work)),
        }
        return "; ".join(f"{k} changed: {', '.join(v)}" for k, v in changes.items() if v)

    def _stand_in(self, work: Work) -> str | None:
        """A complete trial of older code that the user accepts, now or in an earlier run."""
        if work.trial in self._accepted:
            return self._accepted[work.trial]
        older = self._same_but_for_code(work) if self.accept_old else None
        if older and json.loads(older["code"]).get("weights") == work.recipe.code.get("weights"):
            return older["trial"]
        return None

    def _same_but_for_code(self, work: Work) -> Row | None:
        trial = self._by_config.get((json.dumps(work.recipe.config), work.seed, self._data(work)))
        return self.stored(trial) if trial else None

    def _data(self, work: Work) -> str:
        return data_id(self.job.folds[work.fold])

    @cached_property
    def _by_config(self) -> dict[tuple[str, int, str], str]:
        complete = self.trials.filter(state="complete").sort("created")
        return {row[:3]: row[3] for row in complete["config", "seed", "data", "trial"].iter_rows()}

    @cached_property
    def _earlier(self) -> dict[tuple[str, int, int], str]:
        started = self.members.filter(pl.col("trial").is_in(self.trials["trial"].implode()))
        return {row[:3]: row[3] for row in started["arm", "seed", "fold", "trial"].iter_rows()}

    @cached_property
    def _arms(self) -> set[str]:
        return {arm for arm, _, _ in self._earlier}


def _changed(old: Row, new: Row) -> list[str]:
    return sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
