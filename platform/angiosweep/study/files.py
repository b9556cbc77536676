"""Reading study files and `key=value` overrides into layers of plain values."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from angiosweep.errors import UserError, suggest
from angiosweep.study.merging import BY_SETTING, nested

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel; at the top of a checkout.
SHIPPED = next(
    (folder for folder in [_PACKAGE / "search_spaces"] if folder.is_dir()),
    _PACKAGE.parents[1] / "search_spaces",
)
MAX_VALUES = 1_000_000  # in one file, once its aliases are expanded


class Layer(NamedTuple):
    origin: str
    values: dict[str, Any]


def find_study(study: str | os.PathLike[str], beside: Path = Path()) -> Path:
    """A study's file, from its path or from the name of one that ships with angiosweep."""
    name = Path(study)
    shipped = name.parent in (Path(), Path(SHIPPED.name))
    for path in [beside / name.expanduser(), *[SHIPPED / f"{name.stem}.yaml"] * shipped]:
        if path.is_file():
            return path
    known = [path.stem for path in SHIPPED.glob("*.yaml") if not path.stem.endswith("_base")]
    raise UserError(
        f"there is no study file or shipped study '{study}'. {suggest(name.stem, known)}"
    )


def read_layers(path: Path, above: tuple[Path, ...] = ()) -> list[Layer]:
    """A file's values after those of the files it extends. Its paths start from its folder."""
    if path.resolve() in above:
        raise UserError(f"{path} extends itself")
    values = _parse(path.read_bytes(), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a study file: it should hold keys such as name and base")
    parent = values.pop("extends", None)
    layers = []
    if parent is not None:
        layers = read_layers(find_study(str(parent), path.parent), (*above, path.resolve()))
    return [*layers, Layer(str(path), anchored(values, path.parent))]


def read_override(text: str) -> Layer:
    key, equals, value = text.partition("=")
    if not equals or not key:
        raise UserError(f"'{text}' is not key=value, as in seeds=1 or base.train.epochs=2")
    path = key.strip().split(".")
    for depth, name in enumerate(path[:-1]):
        if name in BY_SETTING:
            path = [*path[: depth + 1], ".".join(path[depth + 1 :])]
            break
    as_typed = path in (["data", "group"], ["data", "path"], ["name"]) and value != "null"
    values = nested(path, value if as_typed else _parse(value, f"the value of {key}"))
    return Layer("the command line", anchored(values, Path()))


def anchored(values: Any, folder: Path, key: str = "") -> Any:
    """The values with every path in them made absolute."""
    if isinstance(values, Mapping):
        return {name: anchored(value, folder, str(name)) for name, value in values.items()}
    name = key.rpartition(".")[2]
    if name in ("plugins", "external", "predictions") and isinstance(values, str):
        values = [values]
    if isinstance(values, list):
        return [anchored(value, folder, "path" if _holds_paths(name) else "") for value in values]
    if isinstance(values, str) and _holds_paths(name) and values.strip() not in ("", "random"):
        return values if "://" in values else str((folder / Path(values).expanduser()).absolute())
    return values


def _holds_paths(key: str) -> bool:
    return key in ("path", "weights", "plugins", "external", "predictions")


def _parse(source: bytes | str, origin: str) -> Any:
    try:
        values = YAML(typ="safe", pure=True).load(source)  # YAML 1.2, where 3e-4 is a number
        _count(values, [MAX_VALUES], origin)
    except DuplicateKeyError as error:
        raise UserError(
            f"{origin}, line {error.problem_mark.line + 1}: "
            f"{error.problem.partition(' with value')[0]}; give each key once"
        ) from None
    except MarkedYAMLError as error:
        raise UserError(
            f"{origin}, line {error.problem_mark.line + 1}: not valid YAML: {error.problem}"
        ) from None
    except (YAMLError, RecursionError, TypeError, ValueError) as error:
        raise UserError(f"{origin} is not YAML in UTF-8: {str(error).splitlines()[0]}") from None
    return values


def _count(values: Any, left: list[int], origin: str) -> None:
    left[0] -= 1
    if left[0] < 0:
        raise UserError(f"{origin} holds more than {MAX_VALUES:,} values, the most that is read")
    if isinstance(values, dict | list):
        for value in values.values() if isinstance(values, dict) else values:
            _count(value, left, origin)
