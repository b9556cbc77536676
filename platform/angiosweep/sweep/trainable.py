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
    reset or cleaned up instead tells it to stop, so pruning never kills anything.

    One thread serves all trials: each new one would leave its heap and its kernels' buffers behind.
    """

    def setup(self, config: dict[str, Any], job: Job) -> None:  # type: ignore[override]
        self.job, self.execute = job, self.launcher(job)
        self.works: SimpleQueue[Work] = SimpleQueue()
        self.messages: SimpleQueue[Progress | Ended] = SimpleQueue()
        self.answers: SimpleQueue[bool] = SimpleQueue()
        self.waiting = False
        self.reset_config(config)
        gc.freeze()  # so that collecting after each trial passes over the libraries
        threading.Thread(target=self._serve, daemon=True).start()

    def launcher(self, job: Job) -> Callable[[Job, Work, Post], Ended]:
        module = "distributed" if job.resources.workers > 1 else "worker"
        return import_module(f"angiosweep.sweep.{module}").execute

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.work: Work = new_config["work"]
        return True

    def step(self) -> dict[str, Any]:
        if self.waiting:
            self.answers.put(True)
        else:
            self.works.put(self.work)
        return {"message": self._next_message(), "done": not self.waiting}

    def cleanup(self) -> None:
        while self.waiting:
            self.answers.put(False)
            self._next_message()

    def post(self, progress: Progress) -> bool:
        self.messages.put(progress)
        return self.answers.get()

    def _next_message(self) -> Progress | Ended:
        message = self.messages.get()
        self.waiting = isinstance(message, Progress)
        return message

    def _serve(self) -> None:
        while work := self.works.get():
            try:
                ended = self.execute(self.job, work, self.post)
            except BaseException as error:  # a step must not wait for a thread that is gone
                ended = failure(MACHINE, f"{type(error).__name__}: {error}")
            gc.collect()  # the next trial needs this one's memory
            self.messages.put(ended)
