"""Data on S3, copied to this node's cache for the readers, which know only local files."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from angiosweep.cache import cache_root
from angiosweep.data.settings import DataSettings, Source
from angiosweep.digests import digest
from angiosweep.store.files import Files, StoreError


def on_disk(settings: DataSettings, locate: Callable[[str], str] = str) -> DataSettings:
    """The settings with every set on this machine. Local paths go through `locate`."""

    def local(path: str | None) -> str | None:
        return path and (str(mirror(path)) if "://" in path else locate(path))

    sources = [Source(each) if isinstance(each, str) else each for each in settings.external]
    external = tuple(replace(source, path=local(source.path)) for source in sources)
    return replace(settings, path=local(settings.path), external=external)


def mirror(uri: str) -> Path:
    """A local copy of the data at an `s3://` URL. Files that did not change are not fetched again.

    For a manifest, the folder that holds it is copied.
    """
    parent, _, last = uri.rstrip("/").rpartition("/")
    if last.lower().endswith((".csv", ".tsv")):
        return mirror(parent) / last
    files = Files(uri, patience=10)
    remote = {
        name: str(details.get("ETag"))
        for name, details in files.listing("").items()
        if not name.endswith("/") and ".." not in name.split("/")
    }
    if not remote:
        raise StoreError(f"there are no files under {uri}")
    home = cache_root() / "mirrors" / digest(files.uri)
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    record, target = home / "tags.json", home / "files" / last
    with FileLock(home / "lock"), ThreadPoolExecutor(16) as pool:
        held = json.loads(record.read_bytes()) if record.exists() else {}
        for path in list(target.rglob("*")):
            if path.is_file() and path.relative_to(target).as_posix() not in remote:
                path.unlink()
        stale = [n for n, tag in remote.items() if held.get(n) != tag or not (target / n).exists()]
        if stale:
            record.unlink(missing_ok=True)
            list(pool.map(lambda name: files.download(name, target / name), stale))
            record.write_text(json.dumps(remote))
    return target
