"""Connecting to a Ray cluster, or starting a private one that stays on this machine."""

import logging
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from angiosweep.errors import UserError

PACKAGE = Path(__file__).parents[1]
_TOKEN = secrets.token_hex(32)  # one for the process: Ray keeps the first that it reads

WORKER_SETTINGS = {
    # glibc would hand each step's activations back to the kernel, and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**26),
    "MALLOC_TRIM_THRESHOLD_": str(2**29),
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
}
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: the node's address is 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_AUTH_MODE": "token",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


@contextmanager
def connected(dashboard: bool = False) -> Iterator[None]:
    """Use this process's Ray connection, else the cluster at `RAY_ADDRESS`, else a private Ray."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
    elif (address := os.environ.get("RAY_ADDRESS") or "local") != "local":
        import ray

        try:
            ray.init(address, **_options({}))
        except ConnectionError as error:
            raise UserError(
                f"cannot reach the Ray cluster at RAY_ADDRESS={address}: {error}"
            ) from None
        try:
            yield
        finally:
            ray.shutdown()
    else:
        with private_ray(dashboard):
            yield


@contextmanager
def private_ray(dashboard: bool = False, **resources: Any) -> Iterator[None]:
    """A one-node Ray on loopback, behind a token, that contacts nothing.

    Ray Train needs the `dashboard` to free a killed trial's resources.
    """
    with ExitStack() as stack:
        # Short, because the paths of Ray's sockets are capped at 107 bytes.
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="angio-", dir="/tmp", ignore_cleanup_errors=True)
        )
        token = os.environ.get("RAY_AUTH_TOKEN", _TOKEN)
        stack.enter_context(environment({**PRIVATE, "RAY_AUTH_TOKEN": token}))
        import ray

        # For a Ray that was imported before its settings were in the environment.
        constants = ray._private.ray_constants
        stack.callback(setattr, constants, "ENABLE_RAY_CLUSTER", constants.ENABLE_RAY_CLUSTER)
        constants.ENABLE_RAY_CLUSTER = False
        stack.callback(ray.shutdown)
        # Unless its home holds this file, a head asks the clouds' metadata addresses where it is.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        options = _options({"HOME": str(Path.home())})
        if sys.platform == "linux" and len(allowed := os.sched_getaffinity(0)) != os.cpu_count():
            resources.setdefault("num_cpus", len(allowed))  # as under Slurm; Ray would count all
        with environment({"HOME": scratch}):
            ray.init(
                "local",
                include_dashboard=dashboard,
                dashboard_port=free_port(),
                object_store_memory=512 * 2**20,  # images are mapped from disk, never put there
                _temp_dir=scratch,
                **options,
                **resources,
            )
        yield


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _options(variables: dict[str, str]) -> dict[str, Any]:
    # Workers get a snapshot of the driver's own package: not another installed copy, and not
    # whatever is edited while the study runs.
    runtime = {"py_modules": [str(PACKAGE)], "env_vars": WORKER_SETTINGS | variables}
    return {"runtime_env": runtime, "log_to_driver": False, "logging_level": logging.ERROR}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
