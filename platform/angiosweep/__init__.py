"""Ablations and searches of coronary-artery segmentation models."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that reading results loads neither torch nor Ray.
_HOMES = {
    "UserError": "errors",
    "open_store": "store.tables",
    "register": "models.registry",
    "run": "sweep.run",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'angiosweep' has no attribute '{name}'")
    return getattr(import_module(f"angiosweep.{_HOMES[name]}"), name)
