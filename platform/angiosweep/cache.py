"""The cache folder that all trials on a node share. Anything in it can be rebuilt."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock


def cache_root() -> Path:
    """`ANGIOSWEEP_CACHE`, else `angiosweep` in the user's cache folder."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("ANGIOSWEEP_CACHE") or Path(home, "angiosweep")).absolute()


def cached(kind: str, key: str, make: Callable[[Path], object]) -> Path:
    """The folder `kind/key`, which `make` fills once per node, however many processes ask.

    The folder appears only when it is whole, so a killed `make` leaves nothing that counts.
    """
    folder = cache_root() / kind / key
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            partial = Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(mode=0o700)  # it may hold patients' images
            try:
                make(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder
