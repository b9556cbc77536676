"""Where a job's relative paths start from."""

import os
from pathlib import Path

import psutil


def lasting_folder() -> Path:
    """The working directory, unless that is the temporary copy that `ray job submit --working-dir`
    makes: then the folder where Ray was started, as for a job without that option."""
    here = Path.cwd()
    if "working_dir_files" not in here.parts or "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
        return here
    raylets = [parent for parent in psutil.Process().parents() if parent.name() == "raylet"]
    return Path(raylets[0].cwd()) if raylets else Path.home()


def for_writing(uri: str | os.PathLike[str]) -> str:
    uri = os.fspath(uri)
    return uri if "://" in uri else str(lasting_folder() / Path(uri).expanduser())


def for_reading(path: str) -> str:
    """An absolute path that was not uploaded with the job is looked for where Ray was started."""
    here = Path.cwd()
    if Path(path).exists() or not Path(path).is_relative_to(here):
        return path
    return str(lasting_folder() / Path(path).relative_to(here))
