"""The driver's time per trial and its memory over a long study, with a stand-in for training.

    python -m benchmarks.driver_scale [TRIALS]

Tune, the planner and the store are the real ones. The stand-in sends what a trial of three epochs,
scored on 150 images, would send.
"""

import sys
import tempfile
import time
from itertools import pairwise
from unittest.mock import patch

import psutil

import angiosweep
from angiosweep.store.schema import METRICS
from angiosweep.study.identity import evaluation_id
from angiosweep.sweep import dispatch
from angiosweep.sweep.connection import private_ray
from angiosweep.sweep.messages import Ended, Evaluation, Progress

EPOCHS, IMAGES, SLOTS, PARTS = 3, 75, 4, 5


def stand_in(job, work, post):
    epochs = []
    for epoch in range(EPOCHS + 1):
        post(Progress(work.attempt, list(epochs), {"best_dice": 0.5, "best_epoch": 1}))
        epochs.append({"epoch": epoch + 1, "loss": 0.5, "dice": 0.5, "lr": 0.1, "seconds": 0.0})
    evaluations, fold = [], job.folds[0]
    for subset in (fold.val, fold.test):
        row = {"trial": work.trial, "attempt": work.attempt, "split": subset.name}
        row |= {"evaluation": evaluation_id(work.trial, subset, job.scoring)}
        row |= dict.fromkeys(METRICS, 0.5)
        cases = [row | {"case": str(number), "group": str(number)} for number in range(IMAGES)]
        evaluations.append(Evaluation(row | {"data": subset.digest, "scoring": job.scoring}, cases))
    return Ended("complete", evaluations=evaluations)


def main(trials: int = 5000) -> None:
    marks, process = [], psutil.Process()

    def mark(dispatcher, work, text):
        dispatcher.ended += 1
        if dispatcher.ended == 1 or dispatcher.ended % (trials // PARTS) == 0:
            memory = process.memory_info().rss
            marks.append((dispatcher.ended, time.perf_counter(), time.process_time(), memory))

    with private_ray(num_cpus=SLOTS), tempfile.TemporaryDirectory() as store:
        from angiosweep.sweep import trainable, tuning

        class StandIn(trainable.TrialActor):
            def launcher(self, job):
                return stand_in

        settings = ["only=[top_k]", f"seeds={trials}", f"base.train.epochs={EPOCHS}"]
        with (
            patch.object(tuning, "TrialActor", StandIn),
            patch.object(dispatch.Dispatcher, "_announce", mark),
        ):
            result = angiosweep.run("moe_ablation", settings, store=store)
        complete = result.store.trials.filter(state="complete").collect().height
        files = len(result.store.files.listing("tables"))
    print("trials  wall ms a trial  driver CPU ms a trial  driver MB")
    for before, after in pairwise(marks):
        count, wall, cpu = (after[i] - before[i] for i in range(3))
        wall, cpu = 1e3 * wall / count, 1e3 * cpu / count
        print(f"{after[0]:6}  {wall:15.1f}  {cpu:21.1f}  {after[3] / 1e6:9.0f}")
    print(f"{complete} complete trials of {EPOCHS + 2} messages each, in {files} table files")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
