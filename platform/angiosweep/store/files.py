"""The one filesystem object behind a store: a local folder, or S3 through s3fs."""

import errno
import os
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from angiosweep.errors import UserError

T = TypeVar("T")

PARTIAL = ".partial"
PATIENCE = 120  # seconds for which a running study waits for an unreachable server


class StoreError(UserError):
    """The store cannot be read or written. No trial is to blame, so none is marked failed."""


class Files:
    """Whole-file operations under one root, by relative name. A write appears whole or not at all.

    An unreachable server is tried again for `patience` seconds.
    """

    def __init__(self, uri: str | os.PathLike[str], patience: float = 0) -> None:
        uri = os.fspath(uri)
        self.remote = uri.startswith("s3://")
        if "://" in uri and not self.remote:
            raise UserError(f"'{uri.split('://')[0]}://' is not supported: use a folder or s3://")
        self.patience = patience
        if self.remote:
            self.root = uri.removeprefix("s3://").rstrip("/")
            if "@" in self.root.split("/")[0] or ":" in self.root.split("/")[0]:
                raise UserError(
                    "an s3:// URL takes only a bucket and a prefix. Put keys in AWS_ACCESS_KEY_ID "
                    "and AWS_SECRET_ACCESS_KEY, and the server in AWS_ENDPOINT_URL."
                )
            self.uri = f"s3://{self.root}"
            self.fs = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)
        else:
            self.uri = self.root = str(Path(uri).expanduser().absolute())
            self.fs = fsspec.filesystem("file", auto_mkdir=True)

    def listing(self, folder: str) -> dict[str, dict[str, Any]]:
        """Every file under a folder, with its details. A missing folder is empty."""
        try:
            found = self._try(lambda: self._find(self._path(folder).rstrip("/")))
        except FileNotFoundError:
            return {}
        return {path.removeprefix(f"{self.root}/"): details for path, details in found.items()}

    def read(self, name: str) -> bytes:
        return self._try(lambda: self.fs.cat_file(self._path(name)))

    def read_all(self, names: Iterable[str]) -> dict[str, bytes]:
        """The files' bytes, fetched at once. One that has vanished is left out."""
        names = list(names)

        def fetch() -> dict[str, bytes]:
            paths = [self._path(name) for name in names]
            whole = [None] * len(names)
            # Splitting a file into ranges would cost s3fs one more request, for its size.
            unsplit = {"max_concurrency": 1} if self.remote else {}
            found = self.fs.cat_ranges(paths, whole, whole, on_error="return", **unsplit)
            for item in found:
                if isinstance(item, Exception) and not isinstance(item, FileNotFoundError):
                    raise item
            return {n: item for n, item in zip(names, found, strict=True) if type(item) is bytes}

        return self._try(fetch) if names else {}

    def write(self, name: str, data: bytes) -> None:
        self._publish(name, lambda path: self.fs.pipe_file(path, data))

    def upload(self, source: Path, name: str) -> None:
        self._publish(name, lambda path: self.fs.put_file(str(source), path))

    def download(self, name: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        self._try(lambda: self.fs.get_file(self._path(name), str(target)))

    def remove(self, names: Iterable[str]) -> None:
        """Delete files. One that is already gone is no error."""
        for name in names:
            with suppress(FileNotFoundError):
                self._try(partial(self.fs.rm_file, self._path(name)))
            if not self.remote:
                with suppress(OSError):  # as on S3, a folder goes with its last file
                    Path(self._path(name)).parent.rmdir()

    def _path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def _find(self, folder: str) -> dict[str, dict[str, Any]]:
        if self.remote:
            return self.fs.find(folder, detail=True)
        # Names only: asking for each file's details races with other jobs' deletions.
        return {f"{top}/{name}": {} for top, _, names in os.walk(folder) for name in names}

    def _publish(self, name: str, put: Callable[[str], object]) -> None:
        path = self._path(name)

        def put_whole() -> None:
            unfinished = Path(f"{path}.{uuid.uuid4().hex[:8]}{PARTIAL}")
            try:
                put(str(unfinished))
                with unfinished.open("rb") as file:
                    os.fsync(file.fileno())
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)

        for _ in range(3):  # another job may tidy the folder away while this one writes
            with suppress(FileNotFoundError):
                self._try((lambda: put(path)) if self.remote else put_whole)
                return
        raise StoreError(f"cannot write to {self.uri}: its bucket or folder does not exist")

    def _try(self, operation: Callable[[], T]) -> T:
        deadline = time.monotonic() + self.patience
        while True:
            try:
                return operation()
            except FileNotFoundError:
                raise
            except Exception as error:
                advice = _advice(error, self.remote)
                if advice or not self.remote or time.monotonic() >= deadline:
                    raise StoreError(
                        f"cannot use {self.uri}: {_without_keys(str(error)).rstrip('.')}. "
                        f"{advice or 'Make it reachable'}, then run the same command again; "
                        "nothing stored is lost."
                    ) from None
                time.sleep(1)


def _advice(error: Exception, remote: bool) -> str | None:
    """What to do about an error that waiting will not cure."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space"
    if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
        if remote:
            return "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the machine's role"
        return "Check the folder's permissions"
    return None


def _without_keys(text: str) -> str:
    """Some servers quote the key that they refused."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        if len(secret := os.environ.get(name, "")) >= 8:
            text = text.replace(secret, f"<{name}>")
    return text
