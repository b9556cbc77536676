"""Ray Tune runs what the dispatcher hands out. It keeps no state that a resumed run needs."""

import logging
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from ray import tune
from ray.tune.search import Searcher

from angiosweep.sweep.connection import environment
from angiosweep.sweep.dispatch import Dispatcher
from angiosweep.sweep.messages import Job, Work, worker_death
from angiosweep.sweep.trainable import TrialActor

T = TypeVar("T")

# Tune remembers every trial and looks through them all at each step, so a long study takes
# several Tuners, each for this many trials or for this many a slot, whichever is more.
ROUND, ROUND_PER_SLOT = 1000, 50

_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "256",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_WARN_THRESHOLD_S": "1000000000",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def run_trials(dispatcher: Dispatcher, job: Job) -> None:
    # Ray Train reserves a team's resources itself; the actor that waits for it needs none, and
    # stays on the head, where spot instances cannot take it.
    alone = job.resources.workers == 1
    bundle = job.resources.bundle if alone else {"node:__internal_head__": 0.001}
    trainable = tune.with_resources(
        tune.with_parameters(TrialActor, job=job), tune.PlacementGroupFactory([bundle])
    )
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        while not dispatcher.finished:
            _round(trainable, _Round(dispatcher))
    finally:
        logger.setLevel(level)


class _Round:
    """One Tuner's view of the dispatcher. An error ends the round in good order, and is kept."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher, self.given = dispatcher, 0
        self.error: Exception | None = None

    def suggest(self, ticket: str) -> dict[str, Work] | str | None:
        dispatcher = self.dispatcher
        while True:
            size = max(ROUND, ROUND_PER_SLOT * dispatcher.cluster.capacity)
            if self.error or dispatcher.finished or self.given >= size:
                return Searcher.FINISHED
            if work := self.guarded(dispatcher.take, ticket):
                self.given += 1
                return {"work": work}
            if dispatcher.tickets:
                return None
            self.guarded(dispatcher.tick)  # with nothing running, Tune would not call back
            time.sleep(0.2)

    def guarded(self, call: Callable[..., T], *arguments: Any) -> T | None:
        try:
            return None if self.error else call(*arguments)
        except Exception as error:
            self.error = error
            return None


class _Hook:
    """What Tune's three kinds of hook share: the round, which stays out of Tune's snapshots."""

    def __init__(self, round_: _Round) -> None:
        super().__init__()
        self.round = round_

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "round"}


class _Searcher(_Hook, Searcher):
    def suggest(self, trial_id: str) -> Any:
        return self.round.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The stopper and the callback have seen to it."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        """The store holds all there is to save."""


class _Stopper(_Hook, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        message = result.pop("message")  # or Tune would keep it
        return not self.round.guarded(self.round.dispatcher.receive, trial_id, message)

    def stop_all(self) -> bool:
        self.round.guarded(self.round.dispatcher.tick)
        return self.round.error is not None


class _Deaths(_Hook, tune.Callback):
    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        dispatcher = self.round.dispatcher
        if trial.trial_id in dispatcher.tickets:
            death = worker_death(str(trial.get_error()))
            self.round.guarded(dispatcher.receive, trial.trial_id, death)


def _round(trainable: Any, round_: _Round) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="angiosweep-") as scratch,
        environment(_SETTINGS),
        warnings.catch_warnings(action="ignore"),
    ):
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(round_),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                stop=_Stopper(round_),
                callbacks=[_Deaths(round_)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    if round_.error:
        raise round_.error
