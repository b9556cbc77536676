"""A search as a source of work: each arm's candidates, then its finalists on fresh seeds."""

from angiosweep.study.load import Study
from angiosweep.sweep.ablation import Ablation, enrol
from angiosweep.sweep.arm_search import SEED, ArmSearch
from angiosweep.sweep.ledger import Ledger
from angiosweep.sweep.messages import Row, Work
from angiosweep.sweep.plan import Planner
from angiosweep.sweep.progress import say


class Search:
    def __init__(self, study: Study, planner: Planner, ledger: Ledger) -> None:
        self.definition, self.planner, self.ledger = study.definition, planner, ledger
        self.arms = [
            ArmSearch(arm.name, arm.space, self.definition, planner, ledger)
            for arm in study.arms
            if arm.space
        ]
        seeds = self.definition.seed_list
        counted = isinstance(self.definition.seeds, int)
        self.fresh = [seed + SEED for seed in seeds] if counted else [s for s in seeds if s != SEED]
        self.finals = Ablation()
        self.failures = self.finals.failures
        self._searching = list(self.arms)
        self._out: set[str] = set()
        self._ended: dict[str, Row] = {}
        for arm in self.arms:
            for candidate in arm.candidates.values():
                if candidate.state == "failed":
                    self.finals.on_end(candidate.planned.work, candidate.planned.stored or {})
        self._promote()

    @property
    def left(self) -> int:
        finals = self.definition.finalists * len(self.fresh)
        ahead = sum(arm.left + len(arm.unfinished) + finals for arm in self._searching)
        return ahead + self.finals.left

    def next(self) -> Work | None:
        for arm in sorted(self._searching, key=lambda arm: arm.spent):
            while work := (arm.unfinished.popleft() if arm.unfinished else arm.suggest()):
                # Two arms' spaces may share a point. It is trained once, and both are told.
                if work.trial in self._ended:
                    arm.tell(work.trial, self._ended[work.trial])
                elif work.trial not in self._out:
                    self._out.add(work.trial)
                    self.ledger.flush()  # or a kill could leave a checkpoint that no search knows
                    return work
        self._promote()
        return self.finals.next()

    def on_epochs(self, work: Work, epochs: list[Row]) -> bool:
        return any([arm.report(work.trial, epochs) for arm in self._awaiting(work)] or [True])

    def on_end(self, work: Work, row: Row) -> None:
        arms = self._awaiting(work)
        for arm in arms:
            arm.tell(work.trial, row)
        if arms and len(self.arms) > 1:
            self._ended[work.trial] = row
        if not arms or row["state"] == "failed":  # a candidate that diverges is only a bad point
            self.finals.on_end(work, row)
        self._promote()

    def _awaiting(self, work: Work) -> list[ArmSearch]:
        found = [(arm, arm.candidates.get(work.trial)) for arm in self.arms]
        return [arm for arm, candidate in found if candidate and candidate.state == "running"]

    def _promote(self) -> None:
        """Enrol the finalists of each arm whose search is over."""
        for arm in [arm for arm in self._searching if arm.over]:
            self._searching.remove(arm)
            best = arm.best()
            if arm.used_up:
                say(f"{arm.name}: the space is used up after {len(arm.candidates)} trial(s).")
            if not best:
                self.failures[arm.name] = "no candidate trained to its end"
            for seed in self.fresh:
                for candidate in best[: self.definition.finalists]:
                    label = f"{candidate.planned.work.label} as finalist, seed {seed}"
                    planned = self.planner.plan(label, candidate.planned.work.recipe, seed)
                    place = {"number": candidate.number, "params": candidate.params}
                    enrol(self.ledger, arm.name, planned, role="finalist", **place)
                    self.finals.extend([planned])
