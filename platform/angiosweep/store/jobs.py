"""Heartbeats of running jobs: the store's only files that change, and none of its results.

They tell `status` what is running, and let jobs that share a store avoid each other's trials.
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import psutil

from angiosweep.store.files import Files, StoreError

BEAT_SECONDS = 10
STALE_SECONDS = 90


@dataclass(frozen=True)
class Heartbeat:
    run: str
    study: str
    trials: tuple[str, ...] = ()
    """Those that the job has started or is about to."""
    eta_seconds: float | None = None
    waiting: str | None = None
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    written: float = field(default_factory=time.time)

    @property
    def alive(self) -> bool:
        if self.host == socket.gethostname():
            try:
                if psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE:
                    return False
            except psutil.NoSuchProcess:
                return False
        return time.time() - self.written < STALE_SECONDS


def job_file(run: str) -> str:
    return f"jobs/{run}.json"


class Pulse:
    """Keeps one job's heartbeat fresh, also while the job is busy uploading."""

    def __init__(self, files: Files, heartbeat: Heartbeat) -> None:
        self.files, self.heartbeat = files, heartbeat
        self._stopped = threading.Event()

    def update(self, **changes: Any) -> None:
        self.heartbeat = replace(self.heartbeat, **changes)

    def beat(self) -> None:
        values = asdict(self.heartbeat) | {"written": time.time()}
        self.files.write(job_file(self.heartbeat.run), json.dumps(values).encode())

    def start(self) -> None:
        self.files.remove(job_file(job.run) for job in heartbeats(self.files) if not job.alive)
        self.beat()
        threading.Thread(target=self._keep_beating, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self.files.remove([job_file(self.heartbeat.run)])

    def _keep_beating(self) -> None:
        while not self._stopped.wait(BEAT_SECONDS):
            with suppress(StoreError):  # the job's own writes will report it
                self.beat()


def heartbeats(files: Files, but: str | None = None) -> list[Heartbeat]:
    """Every job's last heartbeat, dead ones' too, except the run `but`."""
    names = [n for n in files.listing("jobs") if n.endswith(".json") and n != job_file(but or "")]
    found = []
    for data in files.read_all(names).values():
        try:
            found.append(Heartbeat(**json.loads(data)))
        except (ValueError, TypeError):
            continue  # a damaged heartbeat is no job
    return found
