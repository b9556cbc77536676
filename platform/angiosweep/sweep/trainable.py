"""The Tune actor. It stays warm from trial to trial, and takes one step for each message."""

import gc
import threading
from collections.abc import Callable
from importlib import import_module
from queue import SimpleQueue
from typing import Any

from ray import tune

from angiosweep.sweep.messages import MACHINE, Ended, Job, Post, Progress, Work, failure


class TrialActor(tune.Trainable):
    """`fit` runs in a thread and waits after each epoch. Tune's next step tells it to go on; being
    reset or cleaned up instead tells it to stop, so pruning never kills anything."""

    def setup(self, config: dict[str, Any], job: Job) -> None:  # type: ignore[override]
        self.job = job
        self.thread: threading.Thread | None = None
        self.waiting = False
        self.reset_config(config)
        self.execute = self.launcher()
        gc.freeze()  # so that collecting after each trial passes over the libraries

    def launcher(self) -> Callable[[Job, Work, Post], Ended]:
        module = "distributed" if self.job.resources.workers > 1 else "worker"
        return import_module(f"angiosweep.sweep.{module}").execute

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.work: Work = new_config["work"]
        self.messages: SimpleQueue[Progress | Ended] = SimpleQueue()
        self.answers: SimpleQueue[bool] = SimpleQueue()
        return True

    def step(self) -> dict[str, Any]:
        if self.thread is None:
            self.thread = threading.Thread(target=self._run, daemon=True)
            self.thread.start()
        else:
            self.answers.put(True)
        message = self.messages.get()
        self.waiting = isinstance(message, Progress)
        return {"message": message, "done": not self.waiting}

    def cleanup(self) -> None:
        if self.thread is not None and self.waiting:
            self.answers.put(False)
            self.thread.join()
        self.thread, self.waiting = None, False

    def post(self, progress: Progress) -> bool:
        self.messages.put(progress)
        return self.answers.get()

    def _run(self) -> None:
        try:
            ended = self.execute(self.job, self.work, self.post)
        except BaseException as error:  # the step must not wait for a thread that is gone
            ended = failure(MACHINE, f"{type(error).__name__}: {error}")
        gc.collect()  # the next trial needs this one's memory
        self.messages.put(ended)
