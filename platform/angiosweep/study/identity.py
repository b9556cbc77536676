"""A trial is a value: its id is a hash of all that decides its weights, and of nothing else."""

import ast
import importlib.metadata
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from angiosweep.data.splits import Fold, Subset
from angiosweep.digests import code_digest, digest, file_digest
from angiosweep.models.pretrained import Pretrained, locate_weights
from angiosweep.study.config import canonical, parts_of
from angiosweep.study.plugins import plugin_of
from angiosweep.training.config import TrialConfig

PACKAGE = Path(__file__).parents[1]
# Readers are not here: what they decode is hashed as data. Losses count where they are used.
SHARED = (
    "data/pack.py",
    "training/augment.py",
    "training/batches.py",
    "training/checkpoint.py",
    "training/config.py",
    "training/features.py",
    "training/fit.py",
    "training/folded.py",
    "training/onednn.py",
    "training/predict.py",
    "training/routing.py",
    "training/step.py",
    "training/team.py",
    "training/tuned.py",
    "training/validation.py",
    "training/weights.py",
)
SCORING = ("scoring/metrics.py", "scoring/summary.py", "training/predict.py")
PLUGIN = "plug-in "


@dataclass(frozen=True)
class Recipe:
    """A way to train, whatever the seed and the data."""

    config: dict[str, Any]
    """Canonical."""
    code: dict[str, str]
    """Source files, libraries and pretrained weights, each with its digest or version."""
    weights: Path | None = None
    note: str | None = None

    @cached_property
    def id(self) -> str:
        parts = sorted((PLUGIN if k.startswith(PLUGIN) else k, v) for k, v in self.code.items())
        return digest([self.config, parts])

    @property
    def plugins(self) -> list[str]:
        return [key.removeprefix(PLUGIN) for key in self.code if key.startswith(PLUGIN)]


def recipe_of(config: TrialConfig) -> Recipe:
    """Fetches the model's pretrained weights if they are not at hand: their content counts."""
    files, code = set(SHARED), {}
    for key, settings in parts_of(config).items():
        if plugin := plugin_of(settings):
            code[PLUGIN + plugin.file] = code_digest(plugin.source)
            files |= _imported(plugin.source)
        elif key not in ("", "train"):
            files |= _with_imports(_file(type(settings).__module__))
        code |= {name: _version(name) for name in getattr(settings, "libraries", ())}
    code |= {file: code_digest(_source(file)) for file in sorted(files)}
    model, weights = config.model, None
    if isinstance(model, Pretrained) and (weights := locate_weights(model.backbone, model.weights)):
        code["weights"] = _weights_digest(weights, weights.stat().st_ctime_ns)
    return Recipe(canonical(config), code, weights, getattr(model, "note", lambda: None)())


def data_id(fold: Fold) -> str:
    return digest([fold.train.content, fold.val.content])


def trial_id(recipe: Recipe, seed: int, fold: Fold) -> str:
    return digest([recipe.id, seed, data_id(fold)])


def scoring_id(tolerance: float) -> str:
    return digest([[code_digest(_source(file)) for file in SCORING], float(tolerance)])


def evaluation_id(trial: str, subset: Subset, scoring: str) -> str:
    return digest([trial, subset.name, subset.digest, scoring])


@cache
def _with_imports(file: str) -> frozenset[str]:
    return _imported(_source(file)) | {file}


def _imported(source: bytes) -> frozenset[str]:
    """Our model and loss files that a source uses, directly or through each other."""
    modules = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            modules |= {str(node.module), *(f"{node.module}.{a.name}" for a in node.names)}
        elif isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
    ours = ("angiosweep.models.", "angiosweep.training.losses")
    files = {_file(module) for module in modules if module.startswith(ours)}
    used = [file for file in files - {"models/registry.py"} if (PACKAGE / file).is_file()]
    return frozenset().union(*map(_with_imports, used))


def _file(module: str) -> str:
    return module.removeprefix("angiosweep.").replace(".", "/") + ".py"


@cache
def _source(file: str) -> bytes:
    return (PACKAGE / file).read_bytes()


@cache
def _version(library: str) -> str:
    return importlib.metadata.version(library)


@cache
def _weights_digest(file: Path, changed: int) -> str:
    return file_digest(file)
