"""Folders of one node's cache, passed to the others through the store."""

import json
from pathlib import Path

from angiosweep.cache import cached
from angiosweep.digests import file_digest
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
