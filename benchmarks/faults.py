"""Kills workers, nodes, the driver and the S3 server at seeded random moments during one study.

    python -m benchmarks.faults WEED [FAULTS]

WEED is SeaweedFS's `weed` program. The cluster is a head and two nodes that share only that S3
server. Afterwards every score must equal an undisturbed run's.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import polars as pl

import angiosweep
from angiosweep.sweep.connection import private_ray
from benchmarks.rig import BUCKET, end, kill, ray_nodes, s3_server, trial_actors, wait_for
from tests.toys import scores, toy_study

SEED = 0
KINDS = ("worker", "node", "driver", "server")
STUDY = {
    "base": {"model": {"pause": 0.07, "dropout": 0.2}, "train": {"epochs": 5, "augment": "full"}},
    "arms": {"plain": {}, "normed": {"model": {"batch_norm": True}}},
}


def main(weed: str, faults: int = 20) -> None:
    rng = random.Random(SEED)
    plan = [KINDS[n % len(KINDS)] for n in range(faults)]
    rng.shuffle(plan)
    with (
        tempfile.TemporaryDirectory() as scratch,
        s3_server(weed) as server,
        ray_nodes(server.env) as rig,
    ):
        os.environ.update(server.env)
        uri, log = f"s3://{BUCKET}/store", Path(scratch, "driver.log")
        command = [
            sys.executable,
            "-m",
            "angiosweep",
            "run",
            toy_study(scratch, seeds=3 * faults, **STUDY),
        ]
        rig.start_head(0)
        nodes = [rig.add_node(1), rig.add_node(1)]

        def drive(store: str) -> subprocess.Popen:
            env = rig.env | {"RAY_ADDRESS": f"127.0.0.1:{rig.port}"}
            with log.open("ab") as file:
                return subprocess.Popen(
                    [*command, "--store", store], env=env, stdout=file, stderr=file
                )

        def lines() -> int:
            return log.read_text().count("trained, val Dice")

        driver, seen = drive(uri), {}
        for number, kind in enumerate(plan, start=1):
            before = lines()
            wait_for(lambda: lines() > before or driver.poll() is not None, "a trial", 300)  # noqa: B023
            time.sleep(rng.uniform(0, 2))
            done = angiosweep.open_store(uri).trials.filter(state="complete").collect()
            finished = dict(done["trial", "attempt"].rows())
            assert driver.poll() is None, f"the study ended early:\n{log.read_text()[-2000:]}"
            assert seen.items() <= finished.items(), "a finished trial was lost"
            seen = finished
            print(f"{number:2}: killing a {kind}, with {len(seen)} trials finished", flush=True)
            if kind == "worker":
                while not (busy := [a for node in nodes for a in trial_actors(node.pid)]):
                    assert driver.poll() is None, "the study ended early"
                    time.sleep(0.1)
                kill([rng.choice(busy)])
            elif kind == "node":
                end(nodes.pop(rng.randrange(2)))
                nodes.append(rig.add_node(1))
            elif kind == "driver":
                end(driver)
                driver = drive(uri)
            else:
                server.stop()
                time.sleep(rng.uniform(0, 3))
                server.start()
        assert driver.wait() == 0, log.read_text()[-2000:]
        with private_ray(num_cpus=6):  # the trials mostly sleep
            angiosweep.run(command[-1], store=Path(scratch, "undisturbed"))

        store = angiosweep.open_store(uri)
        rows = store.scan("trials").collect()
        markers = rows.filter(state="complete")
        assert seen.items() <= dict(markers["trial", "attempt"].rows()).items()
        assert markers.height == markers["trial"].n_unique() == 6 * faults, "lost or counted twice"
        assert scores(uri).equals(scores(Path(scratch, "undisturbed"))), "the scores differ"
        # An epoch that an attempt took over from a checkpoint has its first attempt's seconds.
        runs = store.scan("epochs").group_by("trial", "epoch").agg(pl.col("seconds").n_unique())
        again = runs.filter(pl.col("seconds") > 1).collect().height
        left = [name for name in store.files.listing("trials") if "checkpoint" in name]
        resumed = rows.filter(pl.col("epochs") > 0, state="started").height
    print(
        f"{dict(Counter(plan))}: {markers.height} trials complete, each once, with an undisturbed "
        f"run's scores; {resumed} resumed part-way; {again} recorded epochs trained again; "
        f"{len(left)} checkpoints left"
    )


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
