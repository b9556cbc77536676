"""What the driver gives a worker, and what the worker tells it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from angiosweep.data.splits import Fold
from angiosweep.study.definition import Resources
from angiosweep.study.identity import Recipe
from angiosweep.study.plugins import Plugin

Row = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """The same for every trial of a run."""

    run: str
    store: str
    folds: tuple[Fold, ...]
    plugins: tuple[Plugin, ...]
    resources: Resources
    scoring: str
    tolerance: float
    cache: Path
    """The driver's, which workers on its node use."""
    driver_node: str = ""


@dataclass(frozen=True)
class Work:
    """A trial to train as far as it is not trained, and the sets to score it on."""

    trial: str
    recipe: Recipe
    seed: int
    fold: int
    splits: tuple[str, ...]
    label: str
    attempt: str = ""
    trained: bool = False
    """The attempt is complete, and only evaluations are missing."""
    prunable: bool = False
    """It waits for an answer after each epoch; any other trial saves in the background."""

    @property
    def epochs(self) -> int:
        return self.recipe.config["train"]["epochs"]


@dataclass(frozen=True)
class Progress:
    """Sent when a trial starts or resumes, and after each epoch. The answer is whether to go on."""

    attempt: str
    epochs: list[Row]
    facts: Row
    """Columns of `trials`."""


@dataclass(frozen=True)
class Evaluation:
    summary: Row
    cases: list[Row]


@dataclass(frozen=True)
class Ended:
    state: str
    """complete, paused, diverged or failed."""
    facts: Row = field(default_factory=dict)
    routing: list[Row] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)


# A failure's cause. Only a machine's is tried again; the store's ends the run and blames no trial.
BUG, OUT_OF_MEMORY, MACHINE, STORE = "bug", "out_of_memory", "machine", "store"

Post = Callable[[Progress], bool]


def failure(cause: str, error: str) -> Ended:
    return Ended("failed", {"cause": cause, "error": error})


def worker_death(error: str) -> Ended:
    """From Ray's account of why a process is gone."""
    killed = "OutOfMemoryError" in error or "running low on memory" in error
    return failure(OUT_OF_MEMORY if killed else MACHINE, f"a worker was lost\n\n{error}")
