"""One registry for models, adapters and losses, ours and plug-ins' alike.

An entry is a frozen dataclass of typed settings, each with a default, and a `build` method:

- a **model**: `build(size)` gives a module from images `[B, 1, H, W]` in [-1, 1] to logits of the
  same shape, for any H and W. `size` is the side it will be trained at. In training mode it may
  give a list for deep supervision: full size first, then coarser logits.
- an **adapter**: `build(width)` gives a module from a token grid `[B, H, W, width]` to an update of
  the same shape, which the model scales and adds.
- a **loss**: `build()` gives a function from logits and masks `[B, 1, H, W]` to one loss per image.

Settings may also have `__post_init__`, which raises `ValueError` for values that cannot work;
`unused()`, the names of settings without effect given the others; and `libraries`, a class
attribute that names the distributions whose version decides the result.
"""

import dataclasses
from collections.abc import Callable
from importlib import import_module
from typing import Any, Literal, TypeVar

from angiosweep.errors import UserError, suggest

Kind = Literal["model", "adapter", "loss"]
T = TypeVar("T", bound=type)

# Where ours are defined. A module is imported when it is first needed: MONAI takes seconds.
BUILT_IN: dict[Kind, dict[str, str]] = {
    "model": {
        "moe_adapter": "models.moe_adapter",
        "transcc": "models.transcc",
        "unet": "models.monai_nets",
        "attention_unet": "models.monai_nets",
        "unet_plus_plus": "models.monai_nets",
        "vnet": "models.monai_nets",
        "unetr": "models.monai_nets",
        "pretrained_unet": "models.pretrained_unet",
        "resunet": "models.resunet",
        "resunet_plus_plus": "models.resunet_plus_plus",
        "r2unet": "models.r2unet",
        "channel_unet": "models.channel_unet",
        "nnwnet": "models.nnwnet",
    },
    "adapter": {},
    "loss": {
        "dice_bce": "training.losses",
        "bce": "training.losses",
        "cldice": "training.losses",
        "bce_connectivity": "training.losses",
    },
}
_entries: dict[tuple[Kind, str], type] = {}


def register(kind: Kind, name: str) -> Callable[[T], T]:
    """A class decorator that makes a frozen dataclass of settings usable as `{name: ...}`."""
    if kind not in BUILT_IN:
        raise ValueError(f"cannot register a '{kind}'. {suggest(kind, BUILT_IN)}")

    def add(settings: T) -> T:
        if not dataclasses.is_dataclass(settings) or not hasattr(settings, "build"):
            raise TypeError(f"the {kind} '{name}' must be a dataclass with a `build` method")
        if name in BUILT_IN[kind] and settings.__module__ != f"angiosweep.{BUILT_IN[kind][name]}":
            raise ValueError(f"angiosweep already has a {kind} named '{name}'; choose another name")
        settings.name = name  # type: ignore[attr-defined]
        _entries[kind, name] = settings
        return settings

    return add


def lookup(kind: Kind, name: str) -> type:
    """The settings class registered under a name."""
    if name in BUILT_IN[kind]:
        import_module(f"angiosweep.{BUILT_IN[kind][name]}")
    if (kind, name) not in _entries:
        known = {*BUILT_IN[kind], *(entry for of, entry in _entries if of == kind)}
        raise UserError(f"there is no {kind} named '{name}'. {suggest(name, known)}")
    return _entries[kind, name]


def forget_plugins() -> None:
    """Drop every entry but ours, so that one study's plug-ins do not serve the next."""
    for kind, name in list(_entries):
        if name not in BUILT_IN[kind]:
            del _entries[kind, name]


def component(kind: Kind, default: Any = dataclasses.MISSING) -> Any:
    """A dataclass field that holds a registered entry, written `{name: ..., setting: ...}`."""
    return dataclasses.field(default=default, metadata={"kind": kind})
