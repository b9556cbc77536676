"""The MoE ablation as a whole command, beside Ray's documented Tune + Train recipe and bare steps.

    python -m benchmarks.ablation [KEY=VALUE ...]      # such as data.path=FOLDER seeds=1

Both sides train the same trials with the same `fit`, one on each core, in a new process with a new
Ray and no cached features. Only angiosweep also scores the test set and writes a store.

The bare steps are the limit: the same trials' batches and optimisation steps in a process for each
core, with nothing else counted, and their seconds spread evenly over the cores.
"""

import os
import sys
import time

from angiosweep.data.load import packed
from angiosweep.data.prepare import prepare
from angiosweep.data.splits import Fold
from angiosweep.store.tables import open_store
from angiosweep.study.config import canonical
from angiosweep.study.load import load_study
from angiosweep.sweep.connection import private_ray
from angiosweep.training.batches import Batches
from angiosweep.training.config import Execution, TrialConfig
from angiosweep.training.features import reuse_features
from angiosweep.training.step import Stepper, without_denormals
from benchmarks.commands import fresh, on_every_core, timed
from benchmarks.peers import tune_around_train

STUDY = "moe_ablation"


def recipe(overrides: list[str]) -> None:
    study = load_study(STUDY, overrides)
    trials = [
        (canonical(a.config), seed) for seed in study.definition.seed_list for a in study.arms
    ]
    with private_ray(dashboard=True):
        tune_around_train(trials, prepare(study.data).folds[0], at_once=os.cpu_count())


@without_denormals()
def bare_steps(config: TrialConfig, seed: int, fold: Fold) -> float:
    batches = Batches(packed(fold.train.pack), fold.train.indices, config.train, seed, "cpu")
    stepper = Stepper(config, seed, Execution(), batches.steps)
    reuse_features(stepper.model, config.train, "cpu")
    started = time.perf_counter()
    for step in range(batches.steps):
        stepper.step(batches, step)
    return time.perf_counter() - started


def main(overrides: list[str]) -> None:
    study = load_study(STUDY, overrides)
    with fresh(study) as (_, store):
        ours = timed("angiosweep", "run", STUDY, *overrides)
        ends = open_store(store).trials.collect()["created"].sort()
    idle = sum((ends[-1] - end).total_seconds() for end in ends[-os.cpu_count() :])
    print(f"angiosweep {ours:.0f} s; idle at the end: {idle:.1f} core-seconds", flush=True)
    with fresh(study) as (fold, _):
        bare = sum(on_every_core(bare_steps, study, fold).values()) / os.cpu_count()
    print(f"bare steps {bare:.0f} s: angiosweep takes {ours / bare:.2f} times as long", flush=True)
    with fresh(study):
        theirs = timed(__spec__.name, "--recipe", *overrides)
    print(f"Tune + Train {theirs:.0f} s: {theirs / ours:.2f} times as long as angiosweep")


if __name__ == "__main__":
    recipe(sys.argv[2:]) if sys.argv[1:2] == ["--recipe"] else main(sys.argv[1:])
