"""An ablation as a source of work: every arm's first seed, then every arm's second, and so on."""

from collections import deque
from collections.abc import Iterable

from angiosweep.study.arms import Arm
from angiosweep.study.identity import recipe_of
from angiosweep.study.load import Study
from angiosweep.sweep.ledger import Ledger
from angiosweep.sweep.messages import Row, Work
from angiosweep.sweep.plan import Planned, Planner

Members = list[tuple[Arm, Planned]]


def plan_ablation(study: Study, planner: Planner) -> Members:
    recipes = [(arm, recipe_of(arm.config)) for arm in study.arms if arm.config]
    folds = range(len(planner.job.folds))
    return [
        (arm, planner.plan(_label(arm, seed, fold, len(folds)), recipe, seed, fold))
        for seed in study.definition.seed_list
        for fold in folds
        for arm, recipe in recipes
    ]


def enrol(ledger: Ledger, arm: str, planned: Planned, **columns: object) -> None:
    work = planned.work
    columns |= {"fold": work.fold, "accepted_for": planned.accepted_for}
    ledger.member(arm, work.trial, work.recipe, work.seed, **columns)


class Ablation:
    """A fixed list of trials. Arms that are identical share theirs."""

    def __init__(self, planned: Iterable[Planned] = ()) -> None:
        self.queue: deque[Work] = deque()
        self.failures: dict[str, str] = {}
        self._seen: set[str] = set()
        self.extend(planned)

    def extend(self, planned: Iterable[Planned]) -> None:
        for each in planned:
            if each.work.trial in self._seen:
                continue
            self._seen.add(each.work.trial)
            if each.pending:
                self.queue.append(each.work)
            elif each.stored:
                self.on_end(each.work, each.stored)

    @property
    def left(self) -> int:
        return len(self.queue)

    def next(self) -> Work | None:
        return self.queue.popleft() if self.queue else None

    def on_epochs(self, work: Work, epochs: list[Row]) -> bool:
        return True

    def on_end(self, work: Work, row: Row) -> None:
        if row["state"] in ("failed", "diverged"):
            self.failures[work.label] = f"{row['state']}: {row['error'].splitlines()[0]}"


def _label(arm: Arm, seed: int, fold: int, folds: int) -> str:
    return f"{arm.name} seed {seed}" + (f" fold {fold}" if folds > 1 else "")
