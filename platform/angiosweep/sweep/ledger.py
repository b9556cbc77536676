"""A run's rows. The driver writes them all, in batches, so that the store gets few files."""

import json
import math
import time
from collections import defaultdict
from datetime import UTC, datetime

from angiosweep.store.layout import check_format, shelf_of, write_format
from angiosweep.store.parts import FAN_IN
from angiosweep.store.schema import TABLES
from angiosweep.store.tables import Store
from angiosweep.study.identity import Recipe, data_id
from angiosweep.sweep.messages import Ended, Job, Row, Work

FLUSH_SECONDS = 1.0


class Ledger:
    """Rows that are lost with the driver cost nothing: checkpoints and weights hold their facts."""

    def __init__(self, store: Store, job: Job, study: str) -> None:
        self.store, self.job, self.study = store, job, study
        self.shelf = shelf_of(study)
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._flushed, self._flushes = -math.inf, 0

    def add(self, table: str, row: Row) -> Row:
        row = {"run": self.job.run, "study": self.study, "shelf": self.shelf, **row}
        row["created"] = datetime.now(UTC)
        self._rows[table].append(row)
        return row

    def member(self, arm: str, trial: str, recipe: Recipe, seed: int, **columns: object) -> None:
        row = {"arm": arm, "trial": trial, "recipe": recipe.id, "seed": seed}
        row |= {"role": "arm", "fold": 0, "pruned": False, **columns}
        self.add("studies", row | {"params": json.dumps(row.get("params", {}))})

    def epochs(self, work: Work, epochs: list[Row]) -> None:
        for epoch in epochs:
            self.add("epochs", {"trial": work.trial, "attempt": work.attempt, **epoch})

    def state(self, work: Work, state: str, facts: Row) -> Row:
        recipe = work.recipe
        row = {
            "trial": work.trial,
            "attempt": work.attempt,
            "state": state,
            "recipe": recipe.id,
            "seed": work.seed,
            "data": data_id(self.job.folds[work.fold]),
            "model": recipe.config["model"]["name"],
            "config": json.dumps(recipe.config),
            "code": json.dumps(recipe.code),
            "note": recipe.note,
        }
        return self.add("trials", row | facts)

    def results(self, work: Work, ended: Ended) -> None:
        for row in [] if work.trained else ended.routing:
            self.add("routing", {"trial": work.trial, "attempt": work.attempt, **row})
        for evaluation in ended.evaluations:
            self._rows["cases"] += evaluation.cases
            self.add("evaluations", evaluation.summary)

    def flush(self, now: bool = True) -> bool:
        """Write the rows, completion markers last. Without `now`, at most once a second.

        Returns whether all of them are in the store.
        """
        if not self._rows or not (now or time.monotonic() - self._flushed > FLUSH_SECONDS):
            return not self._rows
        if not self._flushes and not check_format(self.store.files):
            write_format(self.store.files)
        for table in TABLES:
            if table in self._rows:
                self.store.append(table, self._rows[table], self.shelf)
                del self._rows[table]
        self._flushed, self._flushes = time.monotonic(), self._flushes + 1
        if self._flushes % FAN_IN == 0:
            self.store.compact(self.shelf)
        return True

    def close(self) -> None:
        self.flush()
        self.store.compact(self.shelf)
