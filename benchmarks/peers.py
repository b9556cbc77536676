"""What a user would write from Ray's guides instead, around the same `fit`, data and cores."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from angiosweep.data.load import packed
from angiosweep.data.splits import Fold
from angiosweep.study.config import parse_config
from angiosweep.training.fit import fit


def train(values: dict, seed: int, fold: Fold, report: Callable[[dict, Path], None]) -> Any:
    """One trial. `report` gets each epoch's row and the folder that holds its checkpoint."""

    def on_epoch(history: Any, file: Path) -> bool:
        report(history.epochs[-1], file.parent)
        return True

    with tempfile.TemporaryDirectory() as scratch:
        config, file = parse_config(values), Path(scratch, "state.safetensors")
        return fit(config, seed, packed(fold.train.pack), fold.train, fold.val, file, on_epoch)


def tune_around_train(trials: list[tuple[dict, int]], fold: Fold, at_once: int) -> list[float]:
    """Ray's "Hyperparameter Tuning with Ray Tune" guide for Train: a `TorchTrainer` in each trial.

    The guide's trial drivers reserve a core each, which on a small machine leaves half for
    training. Here they reserve none, so every core trains. Returns each trial's epoch seconds.
    """
    import ray.train
    from ray import tune
    from ray.train.torch import TorchTrainer
    from ray.tune.integration.ray_train import TuneReportCallback

    def worker(config: dict) -> None:
        spent = []

        def report(row: dict, folder: Path) -> None:
            spent.append(row["seconds"])
            checkpoint = ray.train.Checkpoint.from_directory(folder)
            ray.train.report(row | {"spent": sum(spent)}, checkpoint=checkpoint)

        train(*trials[config["number"]], fold, report)

    with tempfile.TemporaryDirectory() as storage:

        def driver(config: dict) -> None:
            TorchTrainer(
                worker,
                train_loop_config=config,
                scaling_config=ray.train.ScalingConfig(num_workers=1),
                run_config=ray.train.RunConfig(
                    name=f"train-{tune.get_context().get_trial_id()}",
                    storage_path=storage,
                    callbacks=[TuneReportCallback()],
                ),
            ).fit()

        results = tune.Tuner(
            tune.with_resources(driver, {"node:__internal_head__": 0.001}),
            param_space={"number": tune.grid_search(list(range(len(trials))))},
            tune_config=tune.TuneConfig(max_concurrent_trials=at_once),
            run_config=tune.RunConfig(storage_path=storage, verbose=0),
        ).fit()
        if results.errors:
            raise results.errors[0]
        return [result.metrics["spent"] for result in results]
