"""Size-matched controls: a bigger model may win by size alone."""

import dataclasses
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import nn

from angiosweep.errors import suggest
from angiosweep.models.pretrained import RANDOM, Pretrained
from angiosweep.study.config import Conflict, SettingError, hints, parse_config, parts_of
from angiosweep.study.definition import Match
from angiosweep.study.merging import with_settings
from angiosweep.training.config import TrialConfig
from angiosweep.training.costs import count_parameters

TOLERANCE = 0.05
STEPS = 1024  # a fractional setting moves in these parts of 1


def skeleton(config: TrialConfig) -> nn.Module:
    """The model's modules and shapes, with no memory behind them."""
    model = config.model
    if isinstance(model, Pretrained):
        model = dataclasses.replace(model, weights=RANDOM)
    with torch.device("meta"):
        return model.build(config.train.size)


def matched(values: dict[str, Any], like: TrialConfig, match: Match, key: str) -> dict[str, Any]:
    """The setting, by its dotted key, that brings an arm's parameter count nearest to another's."""
    setting = f"model.{match.by.removeprefix('model.')}"
    owner, _, name = setting.rpartition(".")
    config = parse_config(values)
    types = hints(type(parts_of(config).get(owner, config.model)))
    numbers = [field for field, hint in types.items() if hint in (int, float)]
    if name not in numbers:
        raise SettingError(
            f"{key}.by", f"'{name}' is no number of this model. {suggest(name, numbers)}"
        )
    column = "parameters" if match.parameters == "total" else f"{match.parameters}_parameters"
    target = count_parameters(skeleton(like))[column]

    @cache
    def nearest_valid(step: int) -> tuple[int, float]:
        """The count and the value at the first step from `step` on that the model accepts."""
        for later in range(step, step + 256):
            value = later if types[name] is int else later / STEPS
            try:
                config = parse_config(with_settings(values, {setting: value}))
            except Conflict:
                continue
            return count_parameters(skeleton(config))[column], value
        raise SettingError(key, f"no value of {setting} gives {target:,} parameters")

    step = _first_reaching(lambda step: nearest_valid(step)[0], target)
    around = [nearest_valid(max(1, step - 1)), nearest_valid(step)]
    count, value = min(around, key=lambda pair: abs(pair[0] - target))
    if abs(count - target) > TOLERANCE * target:
        raise SettingError(
            key,
            f"{setting} cannot bring the {match.parameters} parameters within {TOLERANCE:.0%} of "
            f"{target:,}: the nearest is {count:,}. Name another setting with `by`.",
        )
    return {setting: value}


def _first_reaching(count: Callable[[int], int], target: int) -> int:
    low, high = 0, 1
    while count(high) < target and high < 2**20:
        low, high = high, high * 4
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if count(middle) < target else (low, middle)
    return high
