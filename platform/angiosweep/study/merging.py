"""Laying one set of values over another: files, presets, overrides, arms and sampled settings."""

from collections.abc import Mapping
from typing import Any

COMPONENTS = ("model", "loss", "adapter")
BY_SETTING = ("grid", "space")  # their keys are dotted names, and each value stands whole


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`over` laid on `base`. A model, loss or adapter with another name starts afresh."""
    merged = dict(base)
    for key, value in over.items():
        old = merged.get(key)
        if key in COMPONENTS:
            old, value = ({"name": v} if isinstance(v, str) else v for v in (old, value))
        if not isinstance(value, Mapping):
            merged[key] = value
        elif key in BY_SETTING and isinstance(old, Mapping):
            merged[key] = {**old, **value}
        elif not isinstance(old, Mapping) or (key in COMPONENTS and _renamed(old, value)):
            merged[key] = value
        else:
            merged[key] = merge(old, value)
    return merged


def with_settings(base: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with dotted keys set, such as `{"model.top_k": 1}`."""
    merged = dict(base)
    # Names and whole sections first: a new name starts its section afresh.
    for key in sorted(settings, key=lambda key: key.removesuffix(".name").count(".")):
        merged = merge(merged, nested(key.split("."), settings[key]))
    return merged


def nested(path: list[str], value: Any) -> Any:
    return {path[0]: nested(path[1:], value)} if path else value


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves of nested values, by dotted key."""
    leaves: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            leaves |= flattened(value, f"{prefix}{key}.")
        else:
            leaves[f"{prefix}{key}"] = value
    return leaves


def _renamed(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    return new.get("name", old.get("name")) != old.get("name")
