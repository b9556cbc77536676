"""A study's arms: those it names, crossed with its grid."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from angiosweep.digests import digest
from angiosweep.errors import UserError, suggest
from angiosweep.study.config import Conflict, SettingError, canonical, parse, parse_config
from angiosweep.study.definition import MAX_TRIALS, ArmDefinition, Definition, Match
from angiosweep.study.matching import matched
from angiosweep.study.merging import flattened, merge, with_settings
from angiosweep.study.space import Space, parse_axis
from angiosweep.training.config import TrialConfig


@dataclass(frozen=True)
class Arm:
    """It has a `config`, a `space` to search, or folders of `predictions`."""

    name: str
    config: TrialConfig | None = None
    params: dict[str, Any] = field(default_factory=dict)
    """What the grid or a size match set."""
    space: Space | None = None
    predictions: tuple[Path, ...] = ()


def arms_of(study: Definition) -> tuple[list[Arm], list[str]]:
    """The arms, and what the user should know about them."""
    named = {str(n): parse(ArmDefinition, a or {}, f"arms.{n}") for n, a in study.arms.items()}
    grid = {key: values for key, values in study.grid.items() if values is not None}
    searching = any(spec is not None for spec in study.space.values()) or any(
        arm.space for arm in named.values()
    )
    if searching != (study.budget is not None):
        raise SettingError(
            "budget", "a search needs both `space` and `budget`, such as {trials: 20}"
        )
    if searching and (grid or any(arm.match or arm.predictions for arm in named.values())):
        raise SettingError("space", "a search cannot also have a grid, size matches or predictions")
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise SettingError(f"grid.{key}", "expected a list of values")
    count = max(1, len(named)) * math.prod(map(len, grid.values())) * len(study.seed_list)
    if (count := count * (study.data.folds or 1)) > MAX_TRIALS:
        raise UserError(
            f"the study has {count:,} trials, and the limit is {MAX_TRIALS:,}. "
            "Shrink the grid, or search it with `space`."
        )
    notes: list[str] = []
    arms = _searches(study, named) if searching else _enumerated(study, named, grid, notes)
    for name in study.only or ():
        require_arm("only", name, [arm.name for arm in arms])
    alike = defaultdict(list)
    for arm in arms:
        if arm.config and arm.name in (study.only or [arm.name]):
            weights = getattr(arm.config.model, "weights", None)
            alike[digest([canonical(arm.config), weights])].append(arm.name)
    notes += [
        f"The arms {' and '.join(names)} are identical, and share their trials."
        for names in alike.values()
        if len(names) > 1
    ]
    return arms, notes


def require_arm(key: str, name: str, names: list[str]) -> None:
    if name not in names:
        raise SettingError(key, f"there is no arm '{name}'. {suggest(name, names)}")


def _values(study: Definition, arm: ArmDefinition) -> dict[str, Any]:
    return merge(study.base, _own(arm))


def _own(arm: ArmDefinition) -> dict[str, Any]:
    return {key: value for key in ("model", "train") if (value := getattr(arm, key)) is not None}


def _enumerated(
    study: Definition, named: dict[str, ArmDefinition], grid: dict[str, list], notes: list[str]
) -> list[Arm]:
    arms: list[Arm] = []
    cells = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    for name, arm in (named or {"": ArmDefinition()}).items():
        if arm.predictions:
            arms.append(Arm(name, predictions=tuple(map(Path, arm.predictions))))
            continue
        valid, conflicts = [], []
        for cell in cells:
            label = "/".join(filter(None, [name, _cell_name(cell)])) or "base"
            try:
                params = cell | _size_match(study, named, name, cell)
                config = parse_config(with_settings(_values(study, arm), params))
            except Conflict as conflict:
                where = f"in the arm {label}, " if name or cell else ""
                conflicts.append((cell, label, Conflict(conflict.key, where + conflict.problem)))
            else:
                valid.append(Arm(label, config, params))
        used = {(key, repr(value)) for arm_ in valid for key, value in arm_.params.items()}
        for cell, _, error in conflicts:
            # A value that works with no other is a mistake, not a corner of the grid.
            if not valid or any((key, repr(value)) not in used for key, value in cell.items()):
                raise error
        if conflicts:
            notes.append(
                f"Left out {len(conflicts)} cell(s) that cannot work: {conflicts[0][2].problem}."
            )
        arms += valid
    return list({arm.name: arm for arm in arms}.values())


def _size_match(
    study: Definition, named: dict[str, ArmDefinition], name: str, cell: dict[str, Any]
) -> dict[str, Any]:
    match = named[name].match if name else None
    if match is None:
        return {}
    match, key = Match(match) if isinstance(match, str) else match, f"arms.{name}.match"
    require_arm(
        key, match.arm, [n for n, arm in named.items() if not (arm.match or arm.predictions)]
    )
    own, other = (with_settings(_values(study, named[n]), cell) for n in (name, match.arm))
    return matched(own, parse_config(other), match, key)


def _cell_name(cell: dict[str, Any]) -> str:
    short = [key.removesuffix(".name").rpartition(".")[2] for key in cell]
    keys = short if len(set(short)) == len(short) else list(cell)
    texts = [
        v if isinstance(v, str) else json.dumps(v, separators=(",", ":")) for v in cell.values()
    ]
    return ",".join(f"{key}={text}" for key, text in zip(keys, texts, strict=True))


def _searches(study: Definition, named: dict[str, ArmDefinition]) -> list[Arm]:
    """What an arm sets itself is not searched, and nor is what its model does not have."""
    arms, known = [], set()
    for name, arm in (named or {"search": ArmDefinition()}).items():
        fixed = flattened(_own(arm))
        specs = {key: spec for key, spec in study.space.items() if key not in fixed} | arm.space
        axes = {k: parse_axis(f"space.{k}", spec) for k, spec in specs.items() if spec is not None}
        space = Space(_values(study, arm), axes)
        for key in arm.space.keys() - space.known:
            raise SettingError(f"space.{key}", f"unknown key. {suggest(key, space.known)}")
        known |= space.known
        arms.append(Arm(name, space=space))
    for key in study.space.keys() - known:
        raise SettingError(f"space.{key}", f"unknown key. {suggest(key, known)}")
    return arms
