"""Timing whole commands and trials, each side with nothing left from another."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from angiosweep.data.prepare import prepare
from angiosweep.data.splits import Fold
from angiosweep.study.load import Study
from angiosweep.sweep.connection import WORKER_SETTINGS, environment


@contextmanager
def fresh(study: Study) -> Iterator[tuple[Fold, str]]:
    """A cache that holds only the study's packed data, and the place of an empty store."""
    with tempfile.TemporaryDirectory() as scratch:
        store = f"{scratch}/store"
        with environment({"ANGIOSWEEP_CACHE": f"{scratch}/cache", "ANGIOSWEEP_STORE": store}):
            yield prepare(study.data).folds[0], store


def timed(module: str, *arguments: object) -> float:
    started, command = time.perf_counter(), [sys.executable, "-m", module, *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def on_every_core(trial: Callable[..., Any], study: Study, fold: Fold) -> dict[Any, Any]:
    """What `trial(config, seed, fold)` gives, by arm and seed, from one-threaded processes.

    They get the allocator settings that angiosweep gives its own workers.
    """
    with (
        environment({**WORKER_SETTINGS, "OMP_NUM_THREADS": "1"}),
        ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool,
    ):
        results = {
            (arm.name, seed): pool.submit(trial, arm.config, seed, fold)
            for seed in study.definition.seed_list
            for arm in study.arms
        }
        return {key: result.result() for key, result in results.items()}
