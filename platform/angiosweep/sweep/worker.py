"""One trial on a worker: find how far it has come, `fit` the rest, upload, and score.

Each of a trial's workers runs this, under either launcher. Only the first talks to the driver.
"""

import errno
import re
import tempfile
import traceback
from pathlib import Path

import torch

from angiosweep.store import layout
from angiosweep.store.files import Files, StoreError
from angiosweep.study.plugins import activate, explain
from angiosweep.sweep import artefacts, node
from angiosweep.sweep.evaluate import evaluate, scored_sets
from angiosweep.sweep.messages import (
    BUG,
    MACHINE,
    OUT_OF_MEMORY,
    STORE,
    Ended,
    Job,
    Post,
    Progress,
    Row,
    Work,
    failure,
    worker_death,
)
from angiosweep.training import routing, team
from angiosweep.training.checkpoint import History, read_history
from angiosweep.training.features import reuse_features
from angiosweep.training.fit import fit
from angiosweep.training.predict import predict_masks
from angiosweep.training.step import build_model
from angiosweep.training.tuned import tune
from angiosweep.training.weights import load_weights


def execute(job: Job, work: Work, post: Post) -> Ended:
    """How the trial ended. A failure is returned with its cause, not raised."""
    try:
        torch.set_num_threads(job.resources.cpus_per_worker)
        activate(job.plugins)
        with tempfile.TemporaryDirectory(prefix="angiosweep-") as scratch:
            return _run(job, work, post, Path(scratch))
    except (Exception, SystemExit) as error:
        cause = _cause(error)
        if cause == MACHINE:
            return worker_death(traceback.format_exc())
        if cause == STORE:
            return failure(
                cause, str(error) if isinstance(error, StoreError) else _disk_full(error)
            )
        return failure(cause, f"{explain(error, work.recipe.plugins)}\n\n{traceback.format_exc()}")


def _run(job: Job, work: Work, post: Post, scratch: Path) -> Ended:
    files, fold = node.store_files(job.store, job.run), job.folds[work.fold]
    config = node.local_config(job, work.recipe)
    device = f"cuda:{torch.cuda.current_device()}" if job.resources.gpus_per_worker else "cpu"
    first, held = team.rank() == 0, scratch / "held.safetensors"
    nodes = len(set(team.gathered(node.node_id())))
    saved = team.gathered(_most_advanced(files, work, held) if first else None)[0]
    final = saved is not None and artefacts.is_final(saved)
    if saved and not first and not final:
        files.download(saved, held)
    # Weights without a completion marker, left by a killed job, are taken over as they are.
    attempt = artefacts.attempt_of(saved) if saved and final else work.attempt
    where = {"device": _device_name(device), "workers": team.size(), "nodes": nodes}

    def report(history: History) -> bool:
        return post(Progress(attempt, list(history.epochs), where | _facts(history, job)))

    def on_epoch(history: History, file: Path) -> bool:
        epoch = len(history.epochs)
        artefacts.save(files, file, work.trial, attempt, epoch if epoch < work.epochs else None)
        return report(history)

    if first:
        report(read_history(held) if saved else History({}))
    if not final:
        fitted = fit(
            config,
            work.seed,
            node.local_pack(job, fold.train.pack),
            fold.train,
            fold.val,
            scratch / "state.safetensors",
            on_epoch,
            job.resources.execution(device),
            held if saved else None,
            wait=work.prunable,
        )
        if fitted.state == "diverged" and first:
            artefacts.drop_checkpoints(files, work.trial)
        if fitted.state != "complete" or not first:
            return Ended(fitted.state)
        model, history, kept = fitted.model, fitted.history, fitted.masks
    elif first:
        model = tune(build_model(config, work.seed, device), config, device).eval()
        history, kept = History(**load_weights(model, held)), None
        reuse_features(model, config.train, device)
        artefacts.drop_checkpoints(files, work.trial)
    else:
        return Ended("complete")

    evaluations = []
    for subset in map(scored_sets(fold).__getitem__, work.splits):
        pack = node.local_pack(job, subset.pack)
        masks = predict_masks(model, map(pack.image, subset.indices), config.train, device)
        if kept and subset is fold.val:
            masks = iter(kept)
        evaluations.append(evaluate(masks, pack, subset, job, files, work.trial, attempt))
    return Ended("complete", {}, history.routing, evaluations)


def _most_advanced(files: Files, work: Work, target: Path) -> str | None:
    """The name of the file to go on from, which is now at `target`."""
    if work.trained:
        name = layout.weights_file(work.trial, work.attempt)
        if not artefacts.fetch_sound(files, name, target):
            raise ValueError(f"{files.uri}/{name} is missing or damaged; restore it from a copy")
        return name
    for name in artefacts.saved_files(files, work.trial):
        if artefacts.fetch_sound(files, name, target):
            return name
        files.remove([name])  # it could only hide the checkpoints that are to come
    return None


def _facts(history: History, job: Job) -> Row:
    seconds = sum(epoch["seconds"] for epoch in history.epochs)
    devices = team.size() * (job.resources.gpus_per_worker or job.resources.cpus_per_worker)
    return {
        **history.costs,
        "epochs": len(history.epochs),
        "best_epoch": history.best_epoch or None,
        "best_dice": max((epoch["dice"] for epoch in history.epochs), default=None),
        "experts_used": routing.experts_used(history.routing),
        "peak_memory": history.peak_memory or None,
        "seconds": seconds,
        "device_hours": seconds * devices / 3600,
    }


def _device_name(device: str) -> str:
    return device if device == "cpu" else torch.cuda.get_device_name(device)


def _cause(error: BaseException) -> str:
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    if full or isinstance(error, StoreError):
        return STORE
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "t allocate memory" in str(error):
        return OUT_OF_MEMORY
    lost_peer = team.size() > 1 and re.search("gloo|NCCL|Connection (closed|reset)", str(error))
    if lost_peer or isinstance(error, torch.distributed.DistError | node.NotStaged):
        return MACHINE
    return BUG


def _disk_full(error: BaseException) -> str:
    return (
        f"a worker's disk is full ({error}). Free some space, then run the same command again; "
        "nothing stored is lost."
    )
