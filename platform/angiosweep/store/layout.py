"""Where things lie in a store, and its format version."""

import json

from angiosweep.digests import digest
from angiosweep.errors import UserError
from angiosweep.store.files import Files

FORMAT = 1
FORMAT_FILE = "angiosweep.json"


def check_format(files: Files) -> bool:
    """Whether a store is there. One of a newer format is refused."""
    try:
        version = int(json.loads(files.read(FORMAT_FILE))["format"])
    except FileNotFoundError:
        return False
    except (ValueError, KeyError, TypeError):
        raise UserError(
            f"{files.uri}/{FORMAT_FILE} is damaged. If this version of angiosweep wrote the store, "
            f'the file should hold {{"format": {FORMAT}}}.'
        ) from None
    if version > FORMAT:
        raise UserError(
            f"the store {files.uri} has format {version}, and this angiosweep reads up to "
            f"{FORMAT}. Upgrade angiosweep."
        )
    return True


def write_format(files: Files) -> None:
    files.write(FORMAT_FILE, json.dumps({"format": FORMAT}).encode())


def shelf_of(study: str) -> str:
    """The folder for the epochs, routing and cases that a study produces."""
    return digest(study)[:12]


def table_folder(table: str, shelf: str | None = None) -> str:
    return f"tables/{table}/{shelf}" if shelf else f"tables/{table}"


def trial_folder(trial: str) -> str:
    return f"trials/{trial}"


def checkpoint_file(trial: str, attempt: str, epoch: int) -> str:
    return f"{trial_folder(trial)}/{attempt}/checkpoint-{epoch:05d}.safetensors"


def weights_file(trial: str, attempt: str) -> str:
    return f"{trial_folder(trial)}/{attempt}/weights.safetensors"


def masks_file(trial: str, attempt: str, evaluation: str) -> str:
    """Predicted masks of a test or external evaluation, as `scoring.masks` packs them."""
    return f"{trial_folder(trial)}/{attempt}/masks-{evaluation}.npz"


def staged_folder(kind: str, key: str) -> str:
    """A folder of the nodes' cache (`packs` or `weights`), put here for other nodes to fetch."""
    return f"staged/{kind}/{key}"
