"""What a worker needs on its own node: the store, the packed data and the pretrained weights."""

import dataclasses
import time
from functools import lru_cache
from pathlib import Path

import ray

from angiosweep.data.pack import Pack, open_pack
from angiosweep.store.files import PATIENCE, Files, StoreError
from angiosweep.store.jobs import job_file
from angiosweep.store.staging import fetch
from angiosweep.study.config import parse_config
from angiosweep.study.identity import Recipe
from angiosweep.sweep.messages import Job
from angiosweep.training.config import TrialConfig


class NotStaged(Exception):
    """This node joined after the trial was handed out. The next attempt finds the files."""


@lru_cache(maxsize=1)
def store_files(uri: str, run: str) -> Files:
    """The store, once it is certain to be the one that the driver sees."""
    files = Files(uri, PATIENCE)
    for _ in range(10):  # a network filesystem may show a new file late
        if job_file(run) in files.listing("jobs"):
            return files
        time.sleep(0.5)
    raise StoreError(
        f"the node {ray.util.get_node_ip_address()} does not see the driver's store at {uri}. "
        "Use an s3:// store, or a folder that every node mounts."
    )


def local_pack(job: Job, key: str) -> Pack:
    return _open_pack(job.cache / "packs" / key if _at_home(job) else _fetched(job, "packs", key))


def local_config(job: Job, recipe: Recipe) -> TrialConfig:
    """The recipe's config, naming this node's copy of the pretrained weights."""
    config, file = parse_config(recipe.config), recipe.weights
    if file is None:
        return config
    if not _at_home(job):
        file = next(_fetched(job, "weights", recipe.code["weights"]).iterdir())
    return dataclasses.replace(config, model=dataclasses.replace(config.model, weights=str(file)))


def node_id() -> str:
    return ray.get_runtime_context().get_node_id() if ray.is_initialized() else ""


def _at_home(job: Job) -> bool:
    return node_id() == job.driver_node


def _fetched(job: Job, kind: str, key: str) -> Path:
    folder = fetch(store_files(job.store, job.run), kind, key)
    if folder is None:
        raise NotStaged(f"the store holds no {kind}/{key}")
    return folder


_open_pack = lru_cache(maxsize=8)(open_pack)
