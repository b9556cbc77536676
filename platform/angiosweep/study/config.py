"""From plain values to frozen, typed settings, and back to one canonical form."""

import dataclasses
import types
import typing
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from angiosweep.errors import UserError, suggest
from angiosweep.models.registry import Kind, lookup
from angiosweep.training.config import TrialConfig

T = TypeVar("T")

hints: Callable[[Any], dict[str, Any]] = cache(typing.get_type_hints)


class SettingError(UserError):
    """A key that does not exist, or a value of the wrong kind."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key, self.problem = key, problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}" if self.key else self.problem


class Conflict(SettingError):
    """Well-formed values that cannot work, alone or together. Grids and searches pass them by."""


def parse_config(values: Mapping[str, Any]) -> TrialConfig:
    """A trial's config from a study's `base`, or from the canonical form in a store."""
    return parse(TrialConfig, values)


def parse(settings: type[T], values: Any, key: str = "", check: bool = True) -> T:
    """An instance of a dataclass. Without `check`, conflicts among the values are let through."""
    if not isinstance(values, Mapping):
        raise SettingError(key, f"expected keys and values, not {values!r}")
    fields = {field.name: field for field in dataclasses.fields(settings)}  # type: ignore[arg-type]
    given, blank = {}, set()
    for name, value in values.items():
        if name not in fields:
            raise SettingError(_join(key, name), f"unknown key. {suggest(str(name), fields)}")
        field, hint = fields[name], hints(settings)[name]
        if value is None and not _admits_none(hint, field):
            blank.add(name)
            continue  # how the canonical form writes a setting without effect
        given[name] = _value(hint, field.metadata.get("kind"), value, _join(key, name), check)
    for name, field in fields.items():
        if name not in given and field.default_factory is not dataclasses.MISSING:
            given[name] = field.default_factory()
        elif given.setdefault(name, field.default) is dataclasses.MISSING:
            raise SettingError(_join(key, name), "is missing")
    if not check:
        unchecked = object.__new__(settings)
        vars(unchecked).update(given)
        return unchecked
    try:
        parsed = settings(**given)
    except ValueError as error:
        raise Conflict(key, str(error)) from None
    for name in blank - unused_in(parsed):
        if fields[name].default_factory is dataclasses.MISSING:  # a section may be left empty
            raise SettingError(_join(key, name), "has no value")
    return parsed


def canonical(settings: Any) -> Any:
    """Settings as JSON values, with null for those without effect and for where weights lie."""
    if isinstance(settings, tuple | list):
        return [canonical(item) for item in settings]
    if isinstance(settings, dict):
        return {key: canonical(item) for key, item in settings.items()}
    if not dataclasses.is_dataclass(settings):
        return settings
    unused = unused_in(settings)
    fields = {field.name: field for field in dataclasses.fields(settings)}
    values = {"name": settings.name} if hasattr(settings, "name") else {}
    for name in fields:
        value = None if name in unused else canonical(getattr(settings, name))
        if type(value) is int and hints(type(settings))[name] is float:
            value = float(value)  # a default written as 4 is the 4.0 that a study file gives
        values[name] = value
    if "backbone" in fields and values.get("weights") not in (None, "random"):
        values["weights"] = None  # the file's content identifies it
    return values


def parts_of(settings: Any, key: str = "") -> dict[str, Any]:
    """The settings objects in effect in a config, itself included, by dotted key."""
    found = {key: settings}
    unused = unused_in(settings)
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value) and field.name not in unused:
            found |= parts_of(value, _join(key, field.name))
    return found


def unused_in(settings: Any) -> set[str]:
    return set(settings.unused()) if hasattr(settings, "unused") else set()


def _value(hint: Any, kind: Kind | None, value: Any, key: str, check: bool) -> Any:
    if value is None:
        return None
    if kind is not None:
        return _component(kind, value, key, check)
    options = _options(hint)
    nested = [option for option in options if dataclasses.is_dataclass(option)]
    if nested and (isinstance(value, Mapping) or str not in options):
        return parse(typing.cast(type, nested[0]), value, key, check)
    sequences = [typing.get_args(o) for o in options if typing.get_origin(o) is tuple]
    if isinstance(value, list | tuple) and sequences and sequences[0][-1] is Ellipsis:
        return tuple(_item(sequences[0][0], item, key, check) for item in value)
    if isinstance(value, bool) and not {bool, Any} & set(options):
        raise SettingError(key, f"cannot be {str(value).lower()}")
    try:
        return _adapter(hint).validate_python(value)
    except ValidationError as error:
        wanted = dict.fromkeys(e["msg"].removeprefix("Input should be ") for e in error.errors())
        expected = " or ".join(wanted).replace("tuple", "list")
        raise SettingError(key, f"{value!r} will not do; expected {expected}") from None


def _item(hint: Any, value: Any, key: str, check: bool) -> Any:
    if value is None:
        raise SettingError(key, "has an empty entry")
    return _value(hint, None, value, key, check)


def _component(kind: Kind, value: Any, key: str, check: bool) -> Any:
    values = dict(value) if isinstance(value, Mapping) else {"name": value}
    if "name" not in values and kind == "loss":
        values["name"] = "dice_bce"
    if "name" not in values:
        raise SettingError(_join(key, "name"), f"is missing; it says which {kind} to use")
    try:
        settings = lookup(kind, str(values.pop("name")))
    except UserError as error:
        raise SettingError(_join(key, "name"), str(error)) from None
    return parse(settings, values, key, check)


@cache
def _adapter(hint: Any) -> TypeAdapter:
    return TypeAdapter(hint, config=ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True))


def _options(hint: Any) -> tuple[Any, ...]:
    union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if union else (hint,)


def _admits_none(hint: Any, field: dataclasses.Field) -> bool:
    return field.default is None or type(None) in _options(hint)


def _join(key: str, name: object) -> str:
    return f"{key}.{name}" if key else str(name)
