"""The MoE ablation as a whole command, beside Ray's documented Tune + Train recipe.

    python -m benchmarks.ablation [KEY=VALUE ...]      # such as data.path=FOLDER seeds=1

Both sides train the same trials with the same `fit`, one on each core, in a new process with a new
Ray and no cached features. Only angiosweep also scores the test set and writes a store.
"""

import os
import subprocess
import sys
import tempfile
import time

from angiosweep.data.prepare import prepare
from angiosweep.study.config import canonical
from angiosweep.study.load import load_study
from angiosweep.sweep.connection import environment, private_ray
from benchmarks.peers import tune_around_train

STUDY = "moe_ablation"


def recipe(overrides: list[str]) -> None:
    study = load_study(STUDY, overrides)
    trials = [
        (canonical(a.config), seed) for seed in study.definition.seed_list for a in study.arms
    ]
    with private_ray(dashboard=True):
        tune_around_train(trials, prepare(study.data).folds[0], at_once=os.cpu_count())


def timed(arguments: list[str], overrides: list[str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        places = {"ANGIOSWEEP_CACHE": f"{scratch}/cache", "ANGIOSWEEP_STORE": f"{scratch}/store"}
        with environment(places):
            prepare(load_study(STUDY, overrides).data)
            started = time.perf_counter()
            command = [sys.executable, "-m", *arguments, *overrides]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            return time.perf_counter() - started


def main(overrides: list[str]) -> None:
    ours = timed(["angiosweep", "run", STUDY], overrides)
    theirs = timed([__spec__.name, "--recipe"], overrides)
    print(
        f"angiosweep {ours:.0f} s, Tune + Train {theirs:.0f} s: {theirs / ours:.2f} times as long"
    )


if __name__ == "__main__":
    recipe(sys.argv[2:]) if sys.argv[1:2] == ["--recipe"] else main(sys.argv[1:])
