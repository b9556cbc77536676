"""An ablation as a source of work: every arm's first seed, then every arm's second, and so on."""

import math
from collections import deque
from collections.abc import Iterable
from itertools import islice, takewhile

from angiosweep.study.arms import Arm
from angiosweep.study.identity import recipe_of
from angiosweep.study.load import Study
from angiosweep.sweep.ledger import Ledger
from angiosweep.sweep.messages import Row, Work
from angiosweep.sweep.plan import Planned, Planner

Members = list[tuple[Arm, Planned]]
LOOKAHEAD = 256  # trials, among which the longest is chosen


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
    """A fixed list of trials. Arms that are identical share theirs.

    Within a seed the longest go first, so that the short ones fill the cores at the end.
    """

    def __init__(self, planned: Iterable[Planned] = ()) -> None:
        self.queue: deque[Work] = deque()
        self.failures: dict[str, str] = {}
        self._seen: set[str] = set()
        self._seconds: dict[str, float] = {}  # by recipe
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
        if not self.queue:
            return None
        seed = self.queue[0].seed
        same = takewhile(lambda work: work.seed == seed, islice(self.queue, LOOKAHEAD))
        self.queue.remove(longest := max(same, key=self._length))
        return longest

    def on_epochs(self, work: Work, epochs: list[Row]) -> bool:
        if epochs:
            self._seconds[work.recipe.id] = epochs[-1]["seconds"] * work.epochs
        return True

    def on_end(self, work: Work, row: Row) -> None:
        if row["state"] == "complete" and row.get("seconds"):
            self._seconds[work.recipe.id] = row["seconds"]
        if row["state"] in ("failed", "diverged"):
            self.failures[work.label] = f"{row['state']}: {row['error'].splitlines()[0]}"

    def _length(self, work: Work) -> tuple[float, int]:
        """What its other seeds took. One that was never timed goes first, by the pixels it sees."""
        train = work.recipe.config["train"]
        pixels = work.epochs * (train["crop"] or train["image_size"]) ** 2
        return (0, 0) if work.trained else (self._seconds.get(work.recipe.id, math.inf), pixels)


def _label(arm: Arm, seed: int, fold: int, folds: int) -> str:
    return f"{arm.name} seed {seed}" + (f" fold {fold}" if folds > 1 else "")
