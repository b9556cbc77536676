"""Folders of one node's cache, passed to the others through the store."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from angiosweep.cache import cache_root, cached
from angiosweep.digests import digest, file_digest
from angiosweep.store.files import Files, StoreError
from angiosweep.store.layout import staged_folder

CONTENTS = "contents.json"  # written last: each file's name and digest


def publish(files: Files, kind: str, key: str, sources: dict[str, Path]) -> None:
    """Put files in the store under their names, unless they are there."""
    folder = staged_folder(kind, key)
    if f"{folder}/{CONTENTS}" not in files.listing(folder):
        for name, source in sources.items():
            files.upload(source, f"{folder}/{name}")
        contents = {name: file_digest(source) for name, source in sources.items()}
        files.write(f"{folder}/{CONTENTS}", json.dumps(contents).encode())


def fetch(files: Files, kind: str, key: str) -> Path | None:
    """The folder in this node's cache, downloaded once. None if the store lacks it too."""
    folder = staged_folder(kind, key)

    def download(target: Path) -> None:
        for name, expected in json.loads(files.read(f"{folder}/{CONTENTS}")).items():
            local = target / Path(name).name
            files.download(f"{folder}/{name}", local)
            if file_digest(local) != expected:
                raise StoreError(
                    f"{files.uri}/{folder}/{name} is damaged. Delete its folder, which is only a "
                    "copy, and run the same command again."
                )

    try:
        return cached(kind, key, download)
    except FileNotFoundError:
        return None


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
    record, target = home / CONTENTS, home / "files" / last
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
