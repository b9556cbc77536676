"""Seconds that a trial costs beyond its epochs, once workers are warm.

    python -m benchmarks.trial_overhead

Trials are the `quick` MoE model for one epoch on a few phantoms, one at a time. Everything but the
epoch counts: scheduling, building the model, saving and uploading weights, scoring, the store.
"""

import statistics
import tempfile
import time

import angiosweep
from angiosweep.data.prepare import prepare
from angiosweep.study.config import canonical
from angiosweep.study.load import load_study
from angiosweep.sweep.connection import private_ray
from benchmarks.peers import tune_around_train

TRIALS, PEER_TRIALS = 31, 3
SMALL = ["only=[top_k]", "base.train.epochs=1", "data.phantoms={patients: 7, frames: 1}"]


def main() -> None:
    with private_ray(dashboard=True), tempfile.TemporaryDirectory() as store:
        settings = [*SMALL, f"seeds={TRIALS}", "resources.max_concurrent=1"]
        trials = angiosweep.run("moe_ablation", settings, store=store).store.trials.sort("created")
        ends, epochs, memory = trials.collect()["created", "seconds", "peak_memory"]
        overheads = (ends.diff().dt.total_microseconds() / 1e6 - epochs)[1:].to_list()

        study = load_study("moe_ablation", SMALL)
        work = [(canonical(study.arms[0].config), seed) for seed in range(PEER_TRIALS)]
        started = time.perf_counter()
        spent = tune_around_train(work, prepare(study.data).folds[0], at_once=1)
        peer = (time.perf_counter() - started - sum(spent)) / PEER_TRIALS
    print(
        f"angiosweep: {statistics.mean(overheads):.2f} s a trial "
        f"({min(overheads):.2f} to {max(overheads):.2f} over {len(overheads)}); the worker's "
        f"peak is {memory[1] / 1e6:.0f} MB in the second, {memory[-1] / 1e6:.0f} MB in the last\n"
        f"Tune around a TorchTrainer: {peer:.1f} s a trial (mean of {PEER_TRIALS})"
    )


if __name__ == "__main__":
    main()
