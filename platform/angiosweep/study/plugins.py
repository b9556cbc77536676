"""The user's own models, adapters and losses. A plug-in travels as its source."""

import linecache
import sys
import traceback
import types
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from angiosweep.digests import digest
from angiosweep.errors import UserError
from angiosweep.models.registry import forget_plugins


@dataclass(frozen=True)
class Plugin:
    file: str
    """The file's name, without its folder."""
    source: bytes

    @property
    def module(self) -> str:
        return f"angiosweep_plugin_{digest(self.source)}"


def read_plugins(paths: Iterable[str]) -> tuple[Plugin, ...]:
    plugins: list[Plugin] = []
    for path in map(Path, dict.fromkeys(paths)):
        if not path.is_file():
            raise UserError(f"the plug-in {path} does not exist")
        if any(plugin.file == path.name for plugin in plugins):
            raise UserError(f"two plug-ins are named {path.name}; rename one")
        plugins.append(Plugin(path.name, path.read_bytes()))
    return tuple(plugins)


def activate(plugins: Iterable[Plugin]) -> None:
    """Run the plug-ins, so that the registry holds their entries and no other plug-in's."""
    forget_plugins()
    for plugin in plugins:
        module = sys.modules[plugin.module] = types.ModuleType(plugin.module)
        module.__dict__["__plugin__"] = plugin
        lines = plugin.source.decode(errors="replace").splitlines(keepends=True)
        linecache.cache[plugin.file] = (len(plugin.source), None, lines, plugin.file)
        try:
            exec(compile(plugin.source, plugin.file, "exec"), module.__dict__)
        except Exception as error:
            raise UserError(f"the plug-in {explain(error, [plugin.file])}") from None


def plugin_of(settings: Any) -> Plugin | None:
    """The plug-in that defines a settings object's class, unless it is one of ours."""
    return getattr(sys.modules[type(settings).__module__], "__plugin__", None)


def explain(error: BaseException, files: list[str]) -> str:
    """An error in one line, after the plug-in line that it came from, or the plug-ins in use."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
    where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else ", ".join(files)
    what = f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0]}"
    return f"{where}: {what}" if where else what
