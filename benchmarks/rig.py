"""Real Ray nodes and real S3 servers on this machine's loopback, for tests and benchmarks.

Every process is started here and ended by its id.
"""

import os
import re
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from angiosweep.sweep.connection import PRIVATE, free_port

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
BUCKET = "angiosweep"


def wait_for(condition: Callable[[], object], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(pid: int) -> list[psutil.Process]:
    try:
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def trial_actors(pid: int) -> list[psutil.Process]:
    """The processes under `pid` that are in the middle of a trial, by the title Ray gives them."""
    found = []
    for process in family(pid):
        with suppress(psutil.Error):
            if re.match(r"ray::\w+\.train\b", " ".join(process.cmdline())):
                found.append(process)
    return found


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def end(process: subprocess.Popen) -> None:
    """SIGKILL for a process and all that it started."""
    if process.poll() is None:
        kill(family(process.pid))
    process.wait()


class S3Server:
    """moto's server, or with `weed` SeaweedFS, which checks keys and keeps its data when killed."""

    def __init__(self, folder: Path, weed: str | None = None) -> None:
        self.folder, self.weed, self.port = folder, weed, free_port()
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": secrets.token_hex(8),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        services = ("master", "volume", "filer")
        self.ports = {f"{s}.port{kind}": free_port() for s in services for kind in ("", ".grpc")}
        self.ports |= {"s3.port": self.port, "s3.port.grpc": free_port(), "s3.port.iceberg": 0}

    def start(self) -> None:
        import boto3
        from botocore.config import Config

        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        if self.weed:
            options = {
                "dir": self.folder,
                "ip": "127.0.0.1",
                "ip.bind": "127.0.0.1",
                "master.telemetry": "false",
                "master.peers": "none",
                "master.volumeSizeLimitMB": 64,
                "volume.max": 100,
                "volume.preStopSeconds": 0,
                "filer.localSocket": self.folder / "f.sock",
                "s3.localSocket": self.folder / "s.sock",
                **self.ports,
            }
            command = [self.weed, "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                command, env=os.environ | self.env, cwd=self.folder, stdout=log, stderr=log
            )
        wait_for(lambda: listening(self.port), "the S3 server")
        client = boto3.client(
            "s3",
            endpoint_url=self.env["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.env["AWS_SECRET_ACCESS_KEY"],
            region_name="us-east-1",
            config=Config(retries={"max_attempts": 8}),
        )
        if not client.list_buckets().get("Buckets"):
            client.create_bucket(Bucket=BUCKET)
        client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")

    def stop(self) -> None:
        end(self.process)


@contextmanager
def s3_server(weed: str | None = None) -> Iterator[S3Server]:
    with TemporaryDirectory(prefix="s3-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        server = S3Server(Path(folder), weed)
        try:
            server.start()
            yield server
        finally:
            server.stop()


class RayNodes:
    """A head and worker nodes, each with a home, a temporary folder and a cache of its own."""

    def __init__(self, folder: Path, env: dict[str, str]) -> None:
        self.folder, self.processes = folder, []
        self.port, self.dashboard = free_port(), free_port()
        hub = os.environ.get("HF_HOME") or Path.home() / ".cache/huggingface"
        self.env = os.environ | PRIVATE | env
        self.env |= {
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{self.dashboard}",
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HF_HOME": str(hub),
        }

    def start_head(self, cpus: int, cwd: Path = ROOT) -> subprocess.Popen:
        ports = [f"--port={self.port}", f"--dashboard-port={self.dashboard}"]
        own = [f"--temp-dir={self.folder}/ray", f"--ray-client-server-port={free_port()}"]
        ports += ["--min-worker-port=0", "--max-worker-port=0"]
        ports += [f"--dashboard-agent-listen-port={free_port()}"]
        own += [f"--num-cpus={cpus}", "--object-store-memory=200000000"]
        return self._start([BIN / "ray", "start", "--head", "--block", *ports, *own], cwd, {})

    def add_node(self, cpus: int) -> subprocess.Popen:
        """It has no copy of the model hub's cache."""
        offline = {"HF_HOME": str(self.folder / "no-hub"), "HF_HUB_OFFLINE": "1"}
        script = ROOT / "benchmarks/rig_node.py"
        command = [sys.executable, "-P", script, f"127.0.0.1:{self.port}", str(cpus)]
        command.append(self.folder / f"ray{len(self.processes)}")
        return self._start(command, None, offline)

    def ray(self, *arguments: object, cwd: Path = ROOT) -> subprocess.CompletedProcess:
        command = [BIN / "ray", *map(str, arguments)]
        return subprocess.run(command, env=self.env, cwd=cwd, capture_output=True, text=True)

    def _start(self, command: list, cwd: Path | None, env: dict[str, str]) -> subprocess.Popen:
        home = self.folder / f"node{len(self.processes)}"
        home.mkdir()
        # Without this file a head asks the clouds' metadata addresses where it is.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        own = {"HOME": str(home), "ANGIOSWEEP_CACHE": str(home / "cache"), "TMPDIR": str(home)}
        log = home / "ray.log"
        with log.open("wb") as file:
            process = subprocess.Popen(
                command,
                env=self.env | own | env | {"PYTHONUNBUFFERED": "1"},
                cwd=cwd or home,
                stdout=file,
                stderr=file,
            )
        self.processes.append(process)
        wait_for(
            lambda: "Ray runtime started" in log.read_text() or process.poll() is not None,
            "a Ray node",
        )
        if process.poll() is not None:
            raise RuntimeError(log.read_text())
        return process


@contextmanager
def ray_nodes(env: dict[str, str] | None = None) -> Iterator[RayNodes]:
    with TemporaryDirectory(prefix="rig-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        nodes = RayNodes(Path(folder), env or {})
        try:
            yield nodes
        finally:
            for process in reversed(nodes.processes):
                end(process)
