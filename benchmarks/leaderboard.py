"""How fast results are read: `python -m benchmarks.leaderboard`.

Times `leaderboard` and `compare` as whole processes on stores of 10,000 and 100,000 trials, beside
Optuna and Ray Tune loading 10,000 trials of the same settings, and counts requests to a local S3
server (moto). Each study has 20 arms of 5 seeds, with the loose files that compaction leaves
behind. Only the compared study has per-image rows: the others' are in folders never opened.
"""

import argparse
import json
import logging
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from angiosweep.analysis.render import render
from angiosweep.digests import digest
from angiosweep.store import layout
from angiosweep.store.parts import FAN_IN
from angiosweep.store.schema import METRICS
from angiosweep.store.tables import Store, create_store

ARMS, SEEDS, EPOCHS, PATIENTS, FRAMES = 20, 5, 10, 30, 5
COMPARED = "study0"
NOW = datetime(2026, 1, 1, tzinfo=UTC)

# The peak is read from /proc: `getrusage` would count this process's own, through the fork.
PEAK = (
    "import atexit, sys, time\n"
    "peak = lambda: open('/proc/self/status').read().split('VmHWM:')[1].split()[0]\n"
    "atexit.register(lambda: print(peak()))\n"
)
COMMAND = "from angiosweep.cli.app import main; main(sys.argv[1:])"

# The imports, then the work: it is timed alone, and with the whole process.
LOADERS = {
    "angiosweep leaderboard()": (
        "from angiosweep.analysis.leaderboard import leaderboard\n"
        "from angiosweep.store.tables import open_store",
        "count = leaderboard(open_store(path))['seeds'].sum()",
    ),
    "Optuna trials_dataframe()": (
        "import optuna, pandas, optuna.storages._rdb.models",
        "study = optuna.load_study(study_name='all', storage=f'sqlite:///{path}')\n"
        "count = study.trials_dataframe()['value'].count()",
    ),
    "Ray ExperimentAnalysis": (
        "from ray.tune import ExperimentAnalysis",
        "count = ExperimentAnalysis(path).dataframe()['dice'].count()",
    ),
}


def settings(recipe: int) -> dict[str, dict[str, float]]:
    model = {"experts": 2 ** (recipe % 5), "top_k": 1 + recipe % 2, "ratio": 1 / (1 + recipe % 7)}
    return {"model": model, "train": {"lr": 1e-3 / (1 + recipe), "batch_size": 4, "epochs": EPOCHS}}


def build_store(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    store = create_store(folder)
    index = pl.col("index")
    unvaried = {f"setting_{number}": number for number in range(25)}
    configs = [settings(recipe) for recipe in range(count // SEEDS)]
    recipes = pl.DataFrame(
        {
            "recipe": [digest(config) for config in configs],
            "config": [json.dumps(c | {"model": c["model"] | unvaried}) for c in configs],
        }
    )
    rows = (
        recipes[np.arange(count) // SEEDS]
        .with_row_index()
        .with_columns(
            trial=pl.Series([digest(number) for number in range(count)]),
            attempt=pl.Series([digest([number])[:12] for number in range(count)]),
            study=pl.format("study{}", index // (ARMS * SEEDS)),
            run=pl.format("run{}", index // (ARMS * SEEDS)),
            arm=pl.format("arm{}", index // SEEDS % ARMS),
            seed=index % SEEDS + 1,
            created=NOW + pl.duration(seconds=index),
            code=pl.lit(json.dumps({f"training/file{n}.py": digest(n) for n in range(20)})),
            **{name: pl.lit(text) for name, text in (("role", "arm"), ("model", "moe_adapter"))},
            fold=0,
            pruned=False,
        )
    )
    shelves = {study: layout.shelf_of(study) for study in rows["study"].unique()}
    rows = rows.with_columns(shelf=pl.col("study").replace_strict(shelves))
    sets = [{"fold": 0, "split": name, "data": digest(name)} for name in ("train", "val", "test")]
    shared = {"kind": "ablation", "dataset": "data", "synthetic": True, "sets": sets}
    shared |= {"cohort": digest("cohort"), "scoring": digest("scoring"), "margin": 0.005}
    shared["contrasts"] = [{"arm": f"arm{n}", "reference": "arm0"} for n in range(1, 5)]
    runs = rows.unique("run", maintain_order=True).select("run", "study", "created")
    store.append("runs", [run | shared for run in runs.to_dicts()])

    measured = ("best_dice", "experts_used", "seconds", "device_hours")
    done = rows.with_columns(
        **{name: random.uniform(0.6, 0.8, count) for name in measured},
        **dict.fromkeys(("parameters", "active_parameters", "flops"), 10**6 + index // SEEDS),
        state=pl.lit("complete"),
        device=pl.lit("cuda"),
        workers=1,
    )
    trials = pl.concat([rows.with_columns(state=pl.lit("started")), done], how="diagonal")
    means = [*METRICS, *(f"image_{name}" for name in METRICS)]
    evaluations = rows.join(pl.DataFrame(sets[1:]).drop("fold"), how="cross").with_columns(
        **{name: random.uniform(0.6, 0.8, 2 * count) for name in means},
        evaluation=pl.Series([digest(-number) for number in range(2 * count)]),
        scoring=pl.lit(shared["scoring"]),
        groups=PATIENTS,
        images=PATIENTS * FRAMES,
    )
    images = pl.DataFrame({"image": range(PATIENTS * FRAMES)}).select(
        case=pl.col("image").cast(str), group=(pl.col("image") // FRAMES).cast(str)
    )
    cases = evaluations.filter(study=COMPARED).join(images, how="cross")
    cases = cases.with_columns(**{name: random.uniform(0.6, 0.8, cases.height) for name in METRICS})
    append_as_compacted(store, "studies", rows, smallest=ARMS * SEEDS)
    append_as_compacted(store, "cases", cases, smallest=images.height)
    append_as_compacted(store, "evaluations", evaluations.sort("index"))
    append_as_compacted(store, "trials", trials.sort("index"))
    for path in list(folder.rglob("part-*")):  # a reader treats merged files with more care
        path.rename(path.with_name(path.name.replace("part", "merged")))


def append_as_compacted(store: Store, table: str, rows: pl.DataFrame, smallest: int = 1) -> None:
    """Half as many files of each size as it takes to be merged: a store's average state."""
    size = smallest
    while rows.height:
        for _ in range(FAN_IN // 2):
            if rows.height:
                store.append(table, rows.tail(size), layout.shelf_of(COMPARED))
                rows = rows.head(max(0, rows.height - size))
        size *= FAN_IN


def flat(recipe: int) -> dict[str, float]:
    return {f"{part}.{k}": v for part, own in settings(recipe).items() for k, v in own.items()}


def build_optuna(path: Path, count: int) -> None:
    """Optuna makes the tables; the rows go in by SQL, since `add_trial` would take minutes."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    optuna.create_study(storage=f"sqlite:///{path}", study_name="all", direction="maximize")
    space = optuna.distributions.distribution_to_json(optuna.distributions.FloatDistribution(0, 99))
    ids, when = range(1, count + 1), "2026-01-01 00:00:00.000000"
    tables = {
        "trials (trial_id, number, study_id, state, datetime_start, datetime_complete)": [
            (n, n - 1, 1, "COMPLETE", when, when) for n in ids
        ],
        "trial_params (trial_id, param_name, param_value, distribution_json)": [
            (n, key, value, space) for n in ids for key, value in flat(n // SEEDS).items()
        ],
        "trial_values (trial_id, objective, value, value_type)": [
            (n, 0, n / count, "FINITE") for n in ids
        ],
        "trial_intermediate_values (trial_id, step, intermediate_value, intermediate_value_type)": [
            (n, epoch, epoch / EPOCHS, "FINITE") for n in ids for epoch in range(EPOCHS)
        ],
    }
    with closing(sqlite3.connect(path)) as database, database:
        for table, rows in tables.items():
            database.executemany(
                f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows
            )


def build_ray(folder: Path, count: int) -> None:
    """Tune writes the state of one trial, and the others are copies of it. No cluster starts."""
    from ray.train._internal.storage import StorageContext
    from ray.tune.experiment import Trial

    storage = StorageContext(folder.parent, folder.name)
    storage.trial_dir_name = "trial_NUMBER"
    trial = Trial("train", trial_id="NUMBER", config=flat(0), stub=True, storage=storage)
    trial.set_status(Trial.TERMINATED)
    trial.create_placement_group_factory()
    results = [
        {"dice": epoch / EPOCHS, "training_iteration": epoch, "config": flat(0)}
        for epoch in range(1, EPOCHS + 1)
    ]
    trial.run_metadata.last_result = results[-1]
    state, metadata = trial.get_json_state()
    trials = []
    for number in range(count):
        name = f"{number:06d}"  # as long as the word that it replaces, which is also in a pickle
        own = state.replace("NUMBER", name).replace(b"NUMBER".hex(), name.encode().hex())
        trials.append((own, metadata))
        (folder / f"trial_{name}").mkdir()
        (folder / f"trial_{name}" / "result.json").write_text("\n".join(map(json.dumps, results)))
    snapshot = folder / "experiment_state-2026-01-01_00-00-00.json"
    snapshot.write_text(json.dumps({"trial_data": trials}))


def measure(arguments: list[str], repeats: int) -> tuple[dict[str, float], list[str]]:
    """The median time and memory of a Python process, and each repeat's last line of output."""
    samples, lines = [], []
    for _ in range(repeats):
        start, before = time.perf_counter(), os.times()
        done = subprocess.run(
            [sys.executable, "-c", PEAK + arguments[0], *arguments[1:]],
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stderr)
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        *_, line, peak = done.stdout.splitlines()
        samples.append((time.perf_counter() - start, cpu, int(peak) / 1024))
        lines.append(line)
    medians = (round(statistics.median(each), 2) for each in zip(*samples, strict=True))
    return dict(zip(("seconds", "CPU seconds", "peak MB"), medians, strict=True)), lines


def time_commands(stores: dict[int, Path], repeats: int) -> list[dict[str, object]]:
    commands = [
        ["leaderboard"],
        ["leaderboard", "--where", "model.experts=4"],
        ["compare", COMPARED],
    ]
    return [
        {"command": " ".join(command), "trials": count}
        | measure([COMMAND, *command, "--store", str(path)], repeats)[0]
        for command in commands
        for count, path in stores.items()
    ]


def time_loaders(paths: list[Path], count: int, repeats: int) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for (name, (imports, work)), path in zip(LOADERS.items(), paths, strict=True):
        code = (
            f"{imports}\npath, start = sys.argv[1], time.perf_counter()\n{work}\n"
            f"assert count == {count}, count\nprint(time.perf_counter() - start)"
        )
        whole, lines = measure([code, str(path)], 1 if name.startswith("Ray") else repeats)
        loading = round(statistics.median(map(float, lines)), 3)
        rows.append({"loader": name, "trials": count, "seconds after imports": loading} | whole)
    return rows


def count_requests(folder: Path, count: int) -> list[dict[str, object]]:
    from moto.server import ThreadedMotoServer

    seen: list[str] = []
    log = logging.getLogger("werkzeug")
    log.setLevel(logging.INFO)
    log.addFilter(lambda record: bool(seen.append(record.getMessage())))
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        os.environ.update(
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            AWS_ACCESS_KEY_ID="test",
            AWS_SECRET_ACCESS_KEY="test",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
        )
        import s3fs

        s3 = s3fs.S3FileSystem()
        s3.mkdir("bucket")
        s3.put(f"{folder}/", "bucket/store", recursive=True)
        rows: list[dict[str, object]] = []
        for command in (["leaderboard"], ["compare", COMPARED]):
            seen.clear()
            measure([COMMAND, *command, "--store", "s3://bucket/store"], 1)
            rows.append({"on S3": " ".join(command), "trials": count, "requests": len(seen)})
        return rows
    finally:
        server.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000, help="of the smaller store")
    parser.add_argument("--repeats", type=int, default=3, help="Ray's loader runs once")
    options = parser.parse_args()
    small, large = options.trials, 10 * options.trials
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    with tempfile.TemporaryDirectory() as name:
        stores = {count: Path(name, f"store{count}") for count in (small, large)}
        for count, path in stores.items():
            build_store(path, count)
        print(render(time_commands(stores, options.repeats)), end="\n\n", flush=True)
        build_optuna(optuna := Path(name, "optuna.db"), small)
        build_ray(ray := Path(name, "tune"), small)
        print(
            render(time_loaders([stores[small], optuna, ray], small, options.repeats)), end="\n\n"
        )
        print(render(count_requests(stores[large], large)))


if __name__ == "__main__":
    main()
