"""A study: its file, then its preset, then the command line, merged and checked."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from angiosweep.data.settings import DataSettings
from angiosweep.errors import UserError, suggest
from angiosweep.study.arms import Arm, arms_of, require_arm
from angiosweep.study.config import Conflict, SettingError, parse
from angiosweep.study.definition import Definition
from angiosweep.study.files import Layer, anchored, find_study, read_layers, read_override
from angiosweep.study.merging import flattened, merge
from angiosweep.study.plugins import Plugin, activate, read_plugins

PathLike = str | os.PathLike[str]
FILE_KEYS = ("extends", "preset", "presets")


@dataclass(frozen=True)
class Study:
    definition: Definition
    preset: str | None
    plugins: tuple[Plugin, ...]
    arms: tuple[Arm, ...]
    contrasts: tuple[tuple[str, str], ...]
    notes: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def data(self) -> DataSettings:
        return self.definition.data

    @property
    def is_search(self) -> bool:
        return self.definition.budget is not None


def load_study(
    study: PathLike | Mapping[str, Any],
    overrides: Iterable[str] = (),
    data: PathLike | None = None,
    external: Iterable[PathLike] = (),
    preset: str | None = None,
) -> Study:
    """From a file, the name of a shipped study, or a file's values. It runs the plug-ins."""
    if isinstance(study, Mapping):
        layers = [Layer("the study", anchored(study, Path()))]
    else:
        path = find_study(study)
        layers = read_layers(path)
        layers[-1].values.setdefault("name", path.stem)
    layers, preset = _with_preset(layers, preset)
    layers += map(read_override, overrides)
    if data is not None:
        layers.append(Layer("--data", anchored({"data": {"path": os.fspath(data)}}, Path())))
    try:
        definition = _definition(
            layers, anchored([os.fspath(path) for path in external], Path(), "external")
        )
        if definition.needs_real_data and definition.data.path is None:
            raise UserError(
                f"the preset '{preset}' is for real data; name it with --data or ANGIOSWEEP_DATA"
            )
        plugins = read_plugins(definition.plugins)
        activate(plugins)
        arms, notes = arms_of(definition)
        contrasts = _contrasts(definition, [arm.name for arm in arms])
    except SettingError as error:
        raise _located(error, layers) from None
    kept = set(definition.only or [arm.name for arm in arms])
    return Study(
        definition,
        preset,
        plugins,
        tuple(arm for arm in arms if arm.name in kept),
        tuple(pair for pair in contrasts if set(pair) <= kept),
        tuple(notes),
    )


def _with_preset(files: list[Layer], preset: str | None) -> tuple[list[Layer], str | None]:
    presets: dict[str, list[Layer]] = {}
    default = None
    for origin, values in files:
        default = values.get("preset", default)
        own = values.get("presets") or {}
        if not isinstance(own, dict) or not all(isinstance(p or {}, dict) for p in own.values()):
            raise UserError(f"{origin}: presets: expected a name and keys for each preset")
        for name, keys in own.items():
            presets.setdefault(str(name), []).append(Layer(f"{origin}, preset {name}", keys or {}))
    preset = preset or default
    if preset is not None and str(preset) not in presets:
        raise UserError(
            f"{files[-1].origin} has no preset '{preset}'. {suggest(str(preset), presets)}"
        )
    plain = [Layer(o, {k: v for k, v in vs.items() if k not in FILE_KEYS}) for o, vs in files]
    return plain + presets.get(str(preset), []), preset


def _definition(layers: list[Layer], external: list[str]) -> Definition:
    values: dict[str, Any] = reduce(merge, (layer.values for layer in layers), {})
    keys = [field.name for field in dataclasses.fields(Definition)]
    for key in values.keys() - keys:
        if key in FILE_KEYS:
            raise SettingError(key, "belongs at the top of a file; --preset chooses a preset")
        if key in ("model", "train"):
            raise SettingError(key, f"unknown key. Did you mean 'base.{key}'?")
        raise SettingError(str(key), f"unknown key. {suggest(str(key), [*keys, *FILE_KEYS])}")
    definition = parse(Definition, values)
    sets = tuple(dict.fromkeys([*definition.data.external, *external]))
    return dataclasses.replace(definition, data=dataclasses.replace(definition.data, external=sets))


def _contrasts(study: Definition, names: list[str]) -> list[tuple[str, str]]:
    if study.reference is not None:
        require_arm("reference", study.reference, names)
    for pair in study.contrasts or ():
        for name in pair:
            require_arm("contrasts", name, names)
    if study.contrasts is not None:
        return list(dict.fromkeys(study.contrasts))
    reference = study.reference or (study.only or names)[0]
    return [(name, reference) for name in names if name != reference]


def _located(error: SettingError, layers: list[Layer]) -> UserError:
    """The error, with the file that wrote its key and the key as it is written there."""
    for origin, values in [] if isinstance(error, Conflict) else reversed(layers):
        for key in flattened(values):
            before, found, _ = f".{key}.".partition(f".{error.key}.")
            if found:
                return UserError(f"{origin}: {(before + found).strip('.')}: {error.problem}")
    files = [origin for origin, values in layers if "name" in values]
    return UserError(f"{(files or ['the study'])[-1]}: {error}")
