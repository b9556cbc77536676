"""One arm's search: an Optuna study in memory, rebuilt from the store whenever it starts."""

import json
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import optuna
import polars as pl
from optuna.trial import TrialState

from angiosweep.errors import UserError
from angiosweep.study.config import Conflict, parse_config
from angiosweep.study.definition import Definition
from angiosweep.study.identity import data_id, recipe_of
from angiosweep.study.merging import flattened, with_settings
from angiosweep.study.space import Params, Space
from angiosweep.sweep.ablation import enrol
from angiosweep.sweep.ledger import Ledger
from angiosweep.sweep.messages import Row, Work
from angiosweep.sweep.plan import Planned, Planner
from angiosweep.sweep.samplers import make_pruner, make_sampler

SEED = 1  # every ablation's first, so that ablations and searches share trials
ASKS, DRAWS = 8, 100  # suggestions, then random draws, before the space is walked for a new point
MOST_FAILURES = 20  # in a row


@dataclass
class Candidate:
    number: int
    role: str
    params: Params
    planned: Planned
    trial: optuna.Trial
    state: str = "running"
    values: tuple[float, ...] = ()
    reported: int = 0
    seconds: float = 0.0


class ArmSearch:
    def __init__(
        self, name: str, space: Space, study: Definition, planner: Planner, ledger: Ledger
    ) -> None:
        assert study.budget
        self.name, self.space, self.budget, self.objectives = (
            name,
            space,
            study.budget,
            study.objectives,
        )
        self.planner, self.ledger = planner, ledger
        self.candidates: dict[str, Candidate] = {}
        self.unfinished: deque[Work] = deque()
        self.spent, self.used_up, self._failing = 0, False, 0
        self._conflict: Conflict | None = None
        self._unwalked: Iterator[Params] = space.points()
        history = list(self._compatible())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.optuna = optuna.create_study(
            study_name=name,
            directions=["maximize" if each == "dice" else "minimize" for each in self.objectives],
            sampler=make_sampler(study.sampler, len(history)),
            pruner=make_pruner(study.pruner),
        )
        self._random = optuna.create_study(sampler=make_sampler("random", len(history) + 1))
        self._restore(history)
        points = chain((self._draw() for _ in range(DRAWS)), space.points())
        valid = next((params for params in points if self._plan(params)), None)
        if valid is None:
            raise UserError(f"no point of the space works for the arm {name}: {self._conflict}")
        self.sample = parse_config(with_settings(space.base, valid))

    @property
    def left(self) -> int:
        """Trials that may still be suggested; under a budget of hours, an estimate."""
        if self.used_up or self._failing >= MOST_FAILURES:
            return 0
        left = (self.budget.trials or math.inf) - self.spent
        if self.budget.hours:
            used = sum(c.seconds for c in self.candidates.values() if c.role == "candidate")
            remaining = 3600 * self.budget.hours - used
            left = min(left, math.ceil(remaining * self.spent / used) if used else 100)
        return max(0, int(left))

    @property
    def over(self) -> bool:
        return not self.left and all(c.state != "running" for c in self.candidates.values())

    def suggest(self) -> Work | None:
        """A trial that is new to this search. One that the store can answer costs nothing."""
        while self.left and (found := self._ask()):
            self.spent += 1
            candidate = self._enrol("candidate", *found)
            if candidate.planned.pending:
                return candidate.planned.work
            self.tell(candidate.planned.work.trial, candidate.planned.stored or {})
        return None

    def report(self, trial: str, epochs: list[Row]) -> bool:
        """Whether to go on. Optuna does not prune under several objectives."""
        candidate, prune = self.candidates[trial], False
        candidate.seconds = sum(epoch["seconds"] for epoch in epochs)
        for epoch in epochs[candidate.reported :] if len(self.objectives) == 1 else ():
            candidate.trial.report(epoch["dice"], epoch["epoch"])
            prune = candidate.trial.should_prune()
        candidate.reported = len(epochs)
        return not prune

    def tell(self, trial: str, row: Row) -> None:
        candidate = self.candidates[trial]
        candidate.state = "pruned" if row["state"] == "paused" else row["state"]
        candidate.trial.set_user_attr("state", candidate.state)
        self._failing = self._failing + 1 if candidate.state in ("failed", "diverged") else 0
        if candidate.state == "complete":
            candidate.values = (row["best_dice"], *(row[name] for name in self.objectives[1:]))
            self.optuna.tell(candidate.trial, candidate.values)
        elif candidate.state == "pruned":
            self.optuna.tell(candidate.trial, state=TrialState.PRUNED)
            self._record(candidate, pruned=True, pruned_epoch=row["epochs"])
        else:
            self.optuna.tell(candidate.trial, state=TrialState.FAIL)

    def best(self) -> list[Candidate]:
        """Complete candidates by validation Dice, those on the Pareto front first."""
        front = {trial.number for trial in self.optuna.best_trials}
        complete = [c for c in self.candidates.values() if c.state == "complete"]
        return sorted(complete, key=lambda c: (c.trial.number not in front, -c.values[0], c.number))

    def _ask(self) -> tuple[Params, Planned, optuna.Trial] | None:
        for _ in range(ASKS):
            trial = self.optuna.ask()
            params = self._draw(trial)
            if params is not None and (planned := self._new(params)):
                return params, planned, trial
            # A repeat, or no config at all. A failed trial is one that the sampler ignores.
            self.optuna.tell(trial, state=TrialState.FAIL)
        for points in ((self._draw() for _ in range(DRAWS)), self._unwalked):
            for params in points:
                if params is not None and (planned := self._new(params)):
                    return params, planned, self._trial_at(params)
        self.used_up = True
        return None

    def _draw(self, trial: optuna.Trial | None = None) -> Params | None:
        try:
            return self.space.sample(trial or self._random.ask())
        except Conflict as conflict:
            self._conflict = conflict
            return None

    def _plan(self, params: Params | None) -> Planned | None:
        if params is None:
            return None
        try:
            config = parse_config(with_settings(self.space.base, params))
        except Conflict as conflict:
            self._conflict = conflict
            return None
        return self.planner.plan("", recipe_of(config), SEED, candidate=True)

    def _new(self, params: Params) -> Planned | None:
        planned = self._plan(params)
        return None if planned is None or planned.work.trial in self.candidates else planned

    def _trial_at(self, params: Params) -> optuna.Trial:
        self.optuna.enqueue_trial(self.space.chosen(params))
        trial = self.optuna.ask()
        self.space.sample(trial)
        return trial

    def _enrol(self, role: str, params: Params, planned: Planned, trial: optuna.Trial) -> Candidate:
        number = len(self.candidates) + 1
        planned = replace(planned, work=replace(planned.work, label=f"{self.name} #{number}"))
        candidate = self.candidates[planned.work.trial] = Candidate(
            number, role, params, planned, trial
        )
        self._record(candidate)
        return candidate

    def _record(self, candidate: Candidate, **columns: object) -> None:
        columns |= {"role": candidate.role, "number": candidate.number, "params": candidate.params}
        enrol(self.ledger, self.name, candidate.planned, **columns)

    def _compatible(self) -> Iterator[tuple[str, Params, Planned, int | None]]:
        """Earlier trials that are points of today's space, whichever study ran them: each with
        its role, and the epoch at which this search pruned it."""
        planner = self.planner
        mine = planner.members.filter(pl.col("role") != "finalist", arm=self.name)
        pruned = dict(mine.filter("pruned")["trial", "pruned_epoch"].iter_rows())
        own = mine.unique("trial", keep="first", maintain_order=True)
        earlier = [(t, r, json.loads(p)) for t, r, p in own["trial", "role", "params"].iter_rows()]
        others = planner.trials.filter(
            ~pl.col("trial").is_in(own["trial"].implode()),
            state="complete",
            seed=SEED,
            data=data_id(planner.job.folds[0]),
        )
        for trial, config in others.sort("created")["trial", "config"].iter_rows():
            earlier.append((trial, "prior", flattened(json.loads(config))))
        for trial, role, values in earlier:
            # A setting that has only now become an axis had the value in the stored config.
            stored = flattened(json.loads((planner.stored(trial) or {}).get("config", "{}")))
            params = self.space.replay(stored | values)
            planned = self._plan(params)
            if params is not None and planned and planned.work.trial == trial:
                yield (
                    "candidate" if role == "candidate" else "prior",
                    params,
                    planned,
                    pruned.get(trial),
                )

    def _restore(self, history: list[tuple[str, Params, Planned, int | None]]) -> None:
        """Go through the old trials epoch by epoch, so that the pruner too has its history."""
        ids = pl.Series([planned.work.trial for _, _, planned, _ in history], dtype=pl.String)
        owners = self.planner.trials.filter(pl.col("trial").is_in(ids.implode()))
        curves = self.planner.store.details("epochs", owners).sort("epoch")
        epochs = curves.rows_by_key("trial", named=True)
        for role, params, planned, pruned in history:
            trial, row = planned.work.trial, planned.stored
            if role == "prior" and planned.action in ("train", "resume"):
                continue
            self.spent += role == "candidate"
            candidate = self._enrol(role, params, planned, self._trial_at(params))
            self.report(trial, epochs.get(trial, [])[:pruned])
            if pruned is not None:
                self.tell(trial, {"state": "paused", "epochs": pruned})
            elif planned.pending or row is None:
                self.unfinished.append(candidate.planned.work)
            else:
                self.tell(trial, row)
