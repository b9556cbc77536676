"""A trial of several workers: the same `execute`, under Ray Train.

Train has no way back from the driver to its workers, so the first worker posts each message to a
mailbox actor and waits there for the answer.
"""

import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from angiosweep.sweep import worker
from angiosweep.sweep.mailbox import Mailbox
from angiosweep.sweep.messages import MACHINE, Ended, Job, Post, Progress, Work, worker_death
from angiosweep.sweep.node import node_id
from angiosweep.training import team

NO_RETRIES: dict[str, Any] = {"max_failures": 0, "controller_failure_limit": 0}


def execute(job: Job, work: Work, post: Post) -> Ended:
    """Returns once Train has given its workers' resources back."""
    resources = job.resources
    here = NodeAffinitySchedulingStrategy(node_id(), soft=False)
    mailbox: Any = ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=here).remote()
    with tempfile.TemporaryDirectory(prefix="angiosweep-") as scratch, ThreadPoolExecutor() as pool:
        trainer = TorchTrainer(
            _work,
            train_loop_config={"job": job, "work": work, "mailbox": mailbox},
            torch_config=TorchConfig(backend="nccl" if resources.gpus_per_worker else "gloo"),
            scaling_config=ScalingConfig(
                num_workers=1 if work.trained else resources.workers,
                use_gpu=bool(resources.gpus_per_worker),
                resources_per_worker=resources.bundle,
            ),
            # The store holds all state and the driver decides on retries, so Train keeps neither.
            run_config=RunConfig(
                name=work.attempt,
                storage_path=scratch,
                failure_config=FailureConfig(**NO_RETRIES),
            ),
        )
        fitting = pool.submit(trainer.fit)
        fitting.add_done_callback(lambda _: mailbox.tell.remote(None))
        endings = []
        while (data := ray.get(mailbox.take.remote())) is not None:
            message = pickle.loads(data)
            if isinstance(message, Progress):
                mailbox.answer.remote(post(message))
            else:
                endings.append(message)
    ray.kill(mailbox)
    # When one worker fails, the others lose their peer: the first cause is the real one.
    real = [ended for ended in endings if ended.facts.get("cause") != MACHINE]
    return next(iter(real or endings), None) or worker_death(str(fitting.exception()))


def _work(config: dict[str, Any]) -> None:
    mailbox = config["mailbox"]

    def post(progress: Progress) -> bool:
        return ray.get(mailbox.ask.remote(pickle.dumps(progress)))

    ended = worker.execute(config["job"], config["work"], post)
    if ended.state == "failed" or team.rank() == 0:
        ray.get(mailbox.tell.remote(pickle.dumps(ended)))
    if ended.state == "failed":
        raise RuntimeError(ended.facts["error"])  # so that Train ends the other workers
