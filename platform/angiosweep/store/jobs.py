"""Heartbeats of running jobs: the store's only files that change, and none of its results.

They tell `status` what is running, and let jobs that share a store avoid each other's trials.
"""

import json
import os
import socket
import time
from dataclasses import asdict, dataclass, field

import psutil

from angiosweep.store.files import Files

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


def beat(files: Files, heartbeat: Heartbeat) -> None:
    files.write(job_file(heartbeat.run), json.dumps(asdict(heartbeat)).encode())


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
