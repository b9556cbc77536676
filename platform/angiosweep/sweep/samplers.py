"""Optuna's samplers and pruners, as a study file names them."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

from optuna import pruners, samplers
from optuna.exceptions import ExperimentalWarning

from angiosweep.errors import UserError, suggest

Entry = tuple[type, dict[str, Any]]  # the class, and where our defaults differ from Optuna's

SAMPLERS: dict[str, Entry] = {
    "tpe": (samplers.TPESampler, {"seed": 0, "constant_liar": True}),
    "random": (samplers.RandomSampler, {"seed": 0}),
    "gp": (samplers.GPSampler, {"seed": 0}),
    "nsga2": (samplers.NSGAIISampler, {"seed": 0}),
    "qmc": (samplers.QMCSampler, {"seed": 0, "warn_independent_sampling": False}),
}
PRUNERS: dict[str, Entry] = {
    "successive_halving": (
        pruners.SuccessiveHalvingPruner,
        {"min_resource": 1, "reduction_factor": 3},
    ),
    "hyperband": (pruners.HyperbandPruner, {}),
    "median": (pruners.MedianPruner, {}),
    "percentile": (pruners.PercentilePruner, {"percentile": 25.0}),
    "threshold": (pruners.ThresholdPruner, {}),
    "none": (pruners.NopPruner, {}),
}


def make_sampler(spec: str | Mapping[str, Any], history: int) -> samplers.BaseSampler:
    """A resumed sampler is seeded past its `history`, or it would repeat its first suggestions."""
    kind, options = _resolve("sampler", SAMPLERS, spec)
    if not isinstance(options["seed"], int):
        raise UserError(f"sampler.seed must be a whole number, not {options['seed']!r}")
    return _make("sampler", kind, options | {"seed": (options["seed"] + 7919 * history) % 2**32})


def make_pruner(spec: str | Mapping[str, Any]) -> pruners.BasePruner:
    return _make("pruner", *_resolve("pruner", PRUNERS, spec))


def _resolve(key: str, table: dict[str, Entry], spec: str | Mapping[str, Any]) -> Entry:
    options = {"name": spec} if isinstance(spec, str) else dict(spec)
    name = str(options.pop("name", next(iter(table))))
    if name not in table:
        raise UserError(f"{key}: there is no '{name}'. {suggest(name, table)}")
    kind, defaults = table[name]
    known = inspect.signature(kind).parameters
    for option in options.keys() - known:
        raise UserError(f"{key}.{option}: unknown key. {suggest(option, known)}")
    return kind, defaults | options


def _make(key: str, kind: type, options: dict[str, Any]) -> Any:
    try:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            return kind(**options)
    except (TypeError, ValueError) as error:
        raise UserError(f"{key}: {error}") from None
