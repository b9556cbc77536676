"""What the cluster can hold, now and at its largest, and what its other nodes need."""

import math
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import ray
from ray.autoscaler.sdk import request_resources
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from ruamel.yaml import YAML

from angiosweep.errors import UserError
from angiosweep.store.files import Files, StoreError
from angiosweep.store.staging import publish
from angiosweep.study.definition import Resources
from angiosweep.sweep.messages import Job, Work

LOOK_SECONDS = 1.0
ASK_SECONDS = 30
CHECK_SECONDS = 120
WORKER_MEMORY = 2**30  # bytes that even a small trial's process takes
UNBOUNDED = 1000  # nodes, for a group whose size the autoscaler does not limit


def room(nodes: Iterable[Mapping[str, float]], resources: Resources) -> int:
    """How many trials some nodes hold. A worker cannot straddle nodes, nor a fraction two GPUs."""
    workers = 0
    for node in nodes:
        fits = int(node.get("CPU", 0) // resources.cpus_per_worker)
        if resources.gpus_per_worker:
            fits = min(
                fits, int(node.get("GPU", 0)) * math.floor(1 / resources.gpus_per_worker + 1e-9)
            )
        workers += fits
    return workers // resources.workers


class Cluster:
    def __init__(self, job: Job, files: Files) -> None:
        self.job, self.files, self.resources = job, files, job.resources
        self.growth = _largest(self.resources)
        self.asked, self._asked_at = 0, 0.0
        self._nodes: dict[str, Mapping[str, float]] = {}
        self._looked = -math.inf
        self._staged: set[str] = set()

    @property
    def nodes(self) -> dict[str, Mapping[str, float]]:
        if time.monotonic() - self._looked > LOOK_SECONDS:
            self._nodes = {n["NodeID"]: n["Resources"] for n in ray.nodes() if n["Alive"]}
            self._looked = time.monotonic()
        return self._nodes

    @property
    def capacity(self) -> int:
        """Trials at once, now. A machine with many cores may lack the memory to use them all."""
        nodes, resources = self.nodes.values(), self.resources
        fit = (
            sum(node.get("memory", math.inf) / WORKER_MEMORY for node in nodes) / resources.workers
        )
        return int(min(room(nodes, resources), resources.max_concurrent or max(1, fit)))

    @property
    def queue(self) -> int:
        """Trials to leave waiting in Tune, which keeps an actor warm only if one is."""
        capacity = self.capacity
        held_back = capacity < room(self.nodes.values(), self.resources)
        return 0 if held_back or self.resources.workers > 1 else math.ceil(capacity / 4)

    @property
    def needs(self) -> str:
        each = " and ".join(f"{amount:g} {name}" for name, amount in self.resources.bundle.items())
        return f"{self.resources.workers} worker(s) with {each} each"

    def total(self, name: str) -> float:
        return sum(node.get(name, 0) for node in self.nodes.values())

    def refuse_the_impossible(self) -> None:
        if room(self.nodes.values(), self.resources) or room(self.growth, self.resources):
            return
        raise UserError(
            f"a trial needs {self.needs}, but Ray has {self.total('CPU'):g} CPU and "
            f"{self.total('GPU'):g} GPU on {len(self.nodes)} node(s)"
            f"{', and cannot grow enough' if self.growth else ''}. Lower resources.workers, "
            "resources.cpus_per_worker or resources.gpus_per_worker, or use a larger cluster."
        )

    def ask_for(self, trials: int) -> None:
        """Have the autoscaler, if there is one, make room for this many trials.

        It holds one request for the whole cluster, which another job may replace: hence repeats.
        """
        limit = self.resources.max_concurrent or trials
        trials = min(trials, limit, room(self.growth, self.resources))
        if trials != self.asked or (trials and time.monotonic() - self._asked_at > ASK_SECONDS):
            request_resources(bundles=self._bundles(trials * self.resources.workers))
            self.asked, self._asked_at = trials, time.monotonic()

    def _bundles(self, workers: int) -> list[dict[str, int]]:
        """Requests take whole numbers, so workers that can share a GPU are asked for together."""
        gpus, cpus = self.resources.gpus_per_worker, self.resources.cpus_per_worker
        if not gpus or not workers:
            return [{"CPU": cpus}] * workers
        one_gpu = [{"GPU": 1, "CPU": n["CPU"] // n["GPU"]} for n in self.growth if n.get("GPU")]
        sharing = max(1, *(room([node], replace(self.resources, workers=1)) for node in one_gpu))
        return [{"CPU": cpus * sharing, "GPU": 1}] * math.ceil(workers / sharing)

    def check_store(self) -> None:
        """Every other node writes a file, and the driver must be able to read it."""
        others = [node for node in self.nodes if node != self.job.driver_node]
        names = [f"probes/{self.job.run}-{node[:12]}" for node in others]
        probe = ray.remote(_write_probe).options
        writes = [
            probe(
                num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)
            ).remote(self.job.store, name)
            for node, name in zip(others, names, strict=True)
        ]
        try:
            for write, name in zip(writes, names, strict=True):
                try:
                    address, error = ray.get(write, timeout=CHECK_SECONDS)
                except ray.exceptions.RayTaskError as broken:
                    raise UserError(f"a node cannot run angiosweep: {broken.cause}") from None
                except ray.exceptions.RayError:
                    continue  # the node is gone or slow; its trials will check for themselves
                if error or not self.files.read_all([name]):
                    advice = "Use an s3:// store, or a folder that every node mounts."
                    unseen = f"the driver cannot read what it wrote to {self.job.store}. {advice}"
                    raise StoreError(f"on the node {address}: {error or unseen}")
        finally:
            self.files.remove(names)

    def stage(self, work: Work) -> None:
        """Put a trial's data and pretrained weights in the store, if other nodes may need them."""
        if len(self.nodes) == 1 and not self.growth:
            return
        fold = self.job.folds[work.fold]
        for key in {subset.pack for subset in (fold.train, *fold.external)} - self._staged:
            folder = self.job.cache / "packs" / key
            publish(self.files, "packs", key, {file.name: file for file in folder.iterdir()})
            self._staged.add(key)
        weights, key = work.recipe.weights, work.recipe.code.get("weights", "")
        if weights and key not in self._staged:
            publish(self.files, "weights", key, {f"model{weights.suffix}": weights})
            self._staged.add(key)


def _largest(resources: Resources) -> list[Mapping[str, float]]:
    """The nodes of the cluster at its largest; none if it has no autoscaler."""
    if "--no-monitor" in os.environ.get("KUBERAY_GEN_RAY_START_CMD", ""):
        return [resources.bundle | {"GPU": 1}] * UNBOUNDED  # KubeRay's does not tell its limits
    launched = Path.home() / "ray_bootstrap_config.yaml"  # what `ray up` leaves on the head
    config = YAML(typ="safe").load(launched) if launched.is_file() else {}
    return [
        {"CPU": 0, **kind.get("resources", {})}
        for name, kind in config.get("available_node_types", {}).items()
        for _ in range(
            (name == config.get("head_node_type"))
            + min(kind.get("max_workers", UNBOUNDED), config.get("max_workers", UNBOUNDED))
        )
    ]


def _write_probe(uri: str, name: str) -> tuple[str, str | None]:
    try:
        Files(uri).write(name, b"written")
    except StoreError as error:
        return ray.util.get_node_ip_address(), str(error)
    return ray.util.get_node_ip_address(), None
