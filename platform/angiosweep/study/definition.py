"""What a study file may say. `base` and the arms are checked when they become trials."""

from dataclasses import dataclass, field
from typing import Any, Literal

from angiosweep.data.settings import DataSettings
from angiosweep.settings import require_positive, require_within
from angiosweep.training.config import Execution

MAX_TRIALS = 100_000


@dataclass(frozen=True)
class Resources:
    """What one trial gets. None of it is part of a trial's identity."""

    workers: int = 1
    cpus_per_worker: int = 1
    gpus_per_worker: float = 0.0
    micro_batch: int | None = None
    recompute: bool = False
    compile: bool | None = None
    max_concurrent: int | None = None
    """Trials at once; by default as many as the cluster holds."""
    wait_minutes: float = 60.0
    """How long to wait for room on the cluster while nothing runs."""

    def __post_init__(self) -> None:
        require_positive(
            self, "workers", "cpus_per_worker", "micro_batch", "max_concurrent", "wait_minutes"
        )
        require_within(self, 0, 1, "gpus_per_worker")
        if self.workers > 1 and 0 < self.gpus_per_worker < 1:
            raise ValueError("several workers need a whole GPU each; set gpus_per_worker to 1")

    @property
    def bundle(self) -> dict[str, float]:
        """One worker's needs, by Ray's names."""
        needs = {"CPU": self.cpus_per_worker, "GPU": self.gpus_per_worker}
        return {name: amount for name, amount in needs.items() if amount}

    def execution(self, device: str) -> Execution:
        return Execution(device, self.micro_batch, self.recompute, self.compile)


@dataclass(frozen=True)
class Budget:
    """For each arm of a search."""

    trials: int | None = None
    hours: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "trials", "hours")
        require_within(self, 1, MAX_TRIALS, "trials")
        if self.trials is None and self.hours is None:
            raise ValueError("give trials, hours or both")


@dataclass(frozen=True)
class Match:
    """Size an arm's model like another arm's, by turning one of its settings."""

    arm: str
    parameters: Literal["total", "active", "trainable"] = "total"
    by: str = "bottleneck_ratio"


@dataclass(frozen=True)
class ArmDefinition:
    model: Any = None
    train: Any = None
    space: dict[str, Any] = field(default_factory=dict)
    match: Match | str | None = None
    predictions: tuple[str, ...] = ()
    """Folders of an outside method's masks, one for each of its seeds."""

    def __post_init__(self) -> None:
        if self.predictions and (self.model or self.train or self.space or self.match):
            raise ValueError("an arm of predictions trains nothing, so it takes no other keys")


@dataclass(frozen=True)
class Definition:
    name: str
    base: dict[str, Any] = field(default_factory=dict)
    plugins: tuple[str, ...] = ()
    data: DataSettings = field(default_factory=DataSettings)
    needs_real_data: bool = False
    seeds: int | tuple[int, ...] = 3
    resources: Resources = field(default_factory=Resources)
    arms: dict[str, Any] = field(default_factory=dict)
    only: tuple[str, ...] | None = None
    """Run just these arms."""
    grid: dict[str, Any] = field(default_factory=dict)
    reference: str | None = None
    contrasts: tuple[tuple[str, str], ...] | None = None
    margin: float = 0.005
    space: dict[str, Any] = field(default_factory=dict)
    budget: Budget | None = None
    finalists: int = 3
    objectives: tuple[Literal["dice", "active_parameters", "parameters", "flops"], ...] = ("dice",)
    sampler: str | dict[str, Any] = "tpe"
    pruner: str | dict[str, Any] = "successive_halving"

    def __post_init__(self) -> None:
        require_within(self, 0, 1, "margin")
        require_within(self, 0, 100, "finalists")
        if not self.name.strip():
            raise ValueError("name is empty")
        if isinstance(self.seeds, int):
            require_within(self, 1, MAX_TRIALS, "seeds")
        elif not self.seeds or not all(0 < seed < 2**32 for seed in self.seeds):
            raise ValueError("seeds must be a count, or a list of numbers from 1")
        if self.budget and self.data.folds:
            raise ValueError(
                "a search cannot use data.folds: it would pick its winner on patients that other "
                "folds test. Search on one split, then cross-validate the winner as an arm."
            )
        if self.objectives[:1] != ("dice",) or len(set(self.objectives)) < len(self.objectives):
            raise ValueError("objectives must start with dice, and name each one once")

    @property
    def seed_list(self) -> list[int]:
        if isinstance(self.seeds, int):
            return list(range(1, self.seeds + 1))
        return list(dict.fromkeys(self.seeds))
