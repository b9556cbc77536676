"""A trial's checkpoints and weights in the store. Only the most advanced file is kept."""

import re
from pathlib import Path

from angiosweep.store import layout
from angiosweep.store.files import Files
from angiosweep.training.weights import is_sound

_SAVED = re.compile(r"trials/\w+/(\w+)/(?:checkpoint-(\d+)|weights)\.safetensors")


def saved_files(files: Files, trial: str) -> list[str]:
    """Final weights first, then checkpoints from the latest epoch down, of any attempt."""
    found = filter(None, map(_SAVED.fullmatch, files.listing(layout.trial_folder(trial))))
    return [m[0] for m in sorted(found, key=lambda m: (m[2] is not None, -int(m[2] or 0), m[0]))]


def fetch_sound(files: Files, name: str, target: Path) -> bool:
    """Download a file. False if it is gone or damaged."""
    try:
        files.download(name, target)
    except FileNotFoundError:
        return False
    return is_sound(target)


def is_final(name: str) -> bool:
    return name.endswith("/weights.safetensors")


def attempt_of(name: str) -> str:
    return name.split("/")[2]


def save(files: Files, file: Path, trial: str, attempt: str, epoch: int | None) -> None:
    """Upload an epoch's checkpoint, or with None the final weights, and drop older ones."""
    if epoch is None:
        files.upload(file, layout.weights_file(trial, attempt))
    else:
        files.upload(file, layout.checkpoint_file(trial, attempt, epoch))
    drop_checkpoints(files, trial, epoch)


def drop_checkpoints(files: Files, trial: str, before: int | None = None) -> None:
    """Those of earlier epochs, or all, whole or half-written."""
    files.remove(
        name
        for name in files.listing(layout.trial_folder(trial))
        if (match := re.search(r"/checkpoint-(\d+)\.", name))
        and (before is None or int(match[1]) < before)
    )
