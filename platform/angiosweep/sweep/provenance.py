"""The row of `runs`: what was asked for, on which data, with which code."""

import importlib.metadata
import json
import platform
import subprocess
from pathlib import Path

from angiosweep import __version__
from angiosweep.data.splits import Prepared
from angiosweep.digests import digest
from angiosweep.study.config import canonical
from angiosweep.study.identity import data_id
from angiosweep.study.load import Study
from angiosweep.sweep.evaluate import scored_sets
from angiosweep.sweep.messages import Row

PACKAGES = ("torch", "timm", "ray", "optuna", "numpy", "polars", "monai")


def run_row(study: Study, data: Prepared, scoring: str) -> Row:
    versions = {name: importlib.metadata.version(name) for name in PACKAGES}
    versions |= {"angiosweep": __version__, "python": platform.python_version()}
    return {
        "kind": "search" if study.is_search else "ablation",
        "preset": study.preset,
        "definition": json.dumps(canonical(study.definition), default=str),
        "contrasts": [{"arm": arm, "reference": other} for arm, other in study.contrasts],
        "margin": study.definition.margin,
        "dataset": data.name,
        "synthetic": data.synthetic,
        "cohort": digest([data_id(fold) for fold in data.folds]),
        "scoring": scoring,
        "sets": [
            {
                "fold": fold.number,
                "split": subset.name,
                "data": subset.digest,
                "pack": subset.pack,
                "path": subset.path,
                "images": len(subset.indices),
                "groups": len(set(subset.groups)),
            }
            for fold in data.folds
            for subset in (fold.train, *scored_sets(fold).values())
        ],
        "plugins": [{"file": plugin.file, "source": plugin.source} for plugin in study.plugins],
        "git_commit": _commit(),
        "versions": json.dumps(versions),
    }


def _commit() -> str | None:
    """Of the checkout that this code runs from; an installed copy has only its version."""
    top = Path(__file__).parents[3]
    if not (top / ".git").exists():
        return None
    command = [
        "git",
        "-C",
        str(top),
        "describe",
        "--always",
        "--dirty",
        "--abbrev=40",
        "--exclude=*",
    ]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except FileNotFoundError:
        return None
