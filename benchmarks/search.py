"""Wall time until a search first sees a fixed validation Dice, beside Ray Tune's own searches.

    python -m benchmarks.search DATA [--seeds 0 1 2] [--peers optuna_asha ...]

All methods train the same MoE model with the same `fit`, on the same space, data and cores, each in
a new process with a new Ray; the clock starts with the process. With one seed, all draw their
random start-up trials from the same stream, so luck there favours none.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from angiosweep.data.prepare import prepare
from angiosweep.data.settings import DataSettings
from angiosweep.sweep.connection import environment, private_ray
from benchmarks.rig import end

TARGET = 0.60  # the best Dice of a 30-trial search with another sampler seed, rounded down
LIMIT = 150  # seconds; a method that takes longer counts as taking this
PEERS = ("optuna_asha", "optuna_asha_reused", "random")
EPOCHS = 9
STUDY = {
    "name": "benchmark",
    "base": {
        "model": {
            "name": "moe_adapter",
            "backbone": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
            "depth": 4,
            "scale": 1,
            "decoder_width": 64,
        },
        "train": {"epochs": EPOCHS, "images_per_epoch": 64, "image_size": 128, "augment": "flips"},
    },
    "space": {
        "model.experts": [1, 2, 4, 8],
        "model.top_k": {"low": 1, "high": "model.experts"},
        "model.bottleneck_ratio": {"low": 0.0625, "high": 1, "log": True},
        "model.stages": [[1], [4], [1, 2], [3, 4], [1, 2, 3, 4]],
        "train.lr": {"low": 1e-5, "high": 1e-1, "log": True},
        "train.batch_size": [2, 4, 8, 16],
    },
    "budget": {"trials": 500},
}


def note(log: str, dice: float) -> None:
    with Path(log).open("a") as file:
        file.write(json.dumps([time.time(), dice]) + "\n")


def ours(data: str, seed: int, scratch: str, log: str) -> None:
    import angiosweep
    from angiosweep.sweep.progress import Display

    Display.epoch = lambda _, work, epochs: epochs and note(log, epochs[-1]["dice"])
    angiosweep.run(STUDY, [f"sampler={{name: tpe, seed: {seed}}}"], data=data, store=scratch)


def define(space, trial) -> dict:
    from angiosweep.study.merging import with_settings

    return {"values": json.dumps(with_settings(STUDY["base"], space.sample(trial)))}


def rays(method: str, data: str, seed: int, scratch: str, log: str) -> None:
    from angiosweep.study.load import load_study

    study = load_study(STUDY, data=data)
    space, fold = study.arms[0].space, prepare(study.data).folds[0]
    with private_ray():
        import optuna
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        def trial(config: dict) -> None:
            from benchmarks.peers import train

            def report(row: dict, folder: Path) -> None:
                note(log, row["dice"])
                tune.report(row, checkpoint=tune.Checkpoint.from_directory(folder))

            train(json.loads(config["values"]), 1, fold, report)

        sampler = (
            optuna.samplers.RandomSampler if method == "random" else optuna.samplers.TPESampler
        )
        asha = ASHAScheduler(max_t=EPOCHS, grace_period=1, reduction_factor=3)
        tune.Tuner(
            trial,
            tune_config=tune.TuneConfig(
                search_alg=OptunaSearch(
                    partial(define, space), "dice", "max", sampler=sampler(seed=seed)
                ),
                scheduler=None if method == "random" else asha,
                metric="dice",
                mode="max",
                num_samples=500,
                max_concurrent_trials=os.cpu_count(),
                reuse_actors=method.endswith("reused"),
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0),
        ).fit()


def race(method: str, data: str, seed: int) -> tuple[float | None, int]:
    """Seconds to the target, None past the limit, and the epochs trained until then."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        environment({"ANGIOSWEEP_CACHE": f"{scratch}/cache"}),  # so none inherits features
    ):
        prepare(DataSettings(data))  # and none pays for decoding the images
        log, started = Path(scratch, "epochs"), time.time()
        log.touch()
        command = [sys.executable, "-m", __spec__.name, "--one", method, data, str(seed), scratch]
        with Path(scratch, "said").open("wb") as said:
            process = subprocess.Popen(command, stdout=said, stderr=said)
        try:
            while time.time() - started < LIMIT:
                epochs = [json.loads(line) for line in log.read_text().splitlines()]
                for count, (when, dice) in enumerate(epochs, start=1):
                    if dice >= TARGET:
                        return when - started, count
                assert process.poll() is None, Path(scratch, "said").read_text()
                time.sleep(0.5)
            return None, len(epochs)
        finally:
            end(process)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    times: dict[str, list[float]] = {method: [] for method in ("angiosweep", *options.peers)}
    for seed in options.seeds:
        for method in times:
            seconds, epochs = race(method, options.data, seed)
            times[method].append(seconds or LIMIT)
            took = f"{seconds:.0f} s" if seconds else f"over {LIMIT} s"
            print(f"seed {seed}, {method}: {took}, {epochs} epochs", flush=True)
    for peer in options.peers:
        ratios = [
            theirs / own for theirs, own in zip(times[peer], times["angiosweep"], strict=True)
        ]
        middle = statistics.geometric_mean(ratios)
        print(f"{peer} takes {middle:.2f} times as long ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    if sys.argv[1] == "--one":
        method, data, seed, scratch = sys.argv[2:]
        arguments = data, int(seed), f"{scratch}/results", f"{scratch}/epochs"
        ours(*arguments) if method == "angiosweep" else rays(method, *arguments)
    else:
        main()
