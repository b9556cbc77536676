"""Search spaces: choices, ranges and subsets, where one setting may bound or silence another."""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import Any, Protocol

from angiosweep.errors import suggest
from angiosweep.study.config import Conflict, SettingError, hints, parse, parts_of, unused_in
from angiosweep.study.merging import with_settings
from angiosweep.training.config import TrialConfig

Params = dict[str, Any]


class Chooser(Protocol):
    """The part of an Optuna trial that a space needs."""

    def suggest_categorical(self, name: str, choices: Any) -> Any: ...
    def suggest_int(self, name: str, low: int, high: int, *, log: bool) -> int: ...
    def suggest_float(self, name: str, low: float, high: float, *, log: bool) -> float: ...


@dataclass(frozen=True)
class Choices:
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Range:
    low: float | str
    high: float | str
    log: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.low, float) and isinstance(self.high, float) and self.low > self.high:
            raise ValueError(
                f"the range is empty: low ({self.low:g}) is above high ({self.high:g})"
            )
        if self.log and isinstance(self.low, float) and self.low <= 0:
            raise ValueError("a log range must start above 0")


@dataclass(frozen=True)
class Subsets:
    subset_of: tuple[int | str, ...]
    allow_empty: bool = False

    def __post_init__(self) -> None:
        if not 0 < len(set(self.subset_of)) == len(self.subset_of) <= 12:
            raise ValueError("subset_of needs from 1 to 12 different values")

    @property
    def values(self) -> tuple[list[Any], ...]:
        sizes = range(0 if self.allow_empty else 1, len(self.subset_of) + 1)
        return tuple(list(some) for size in sizes for some in combinations(self.subset_of, size))


Axis = Choices | Range | Subsets


def parse_axis(key: str, spec: Any) -> Axis:
    if isinstance(spec, list):
        if not spec:
            raise SettingError(key, "the list of choices is empty")
        return Choices(tuple({json.dumps(value, default=str): value for value in spec}.values()))
    if not isinstance(spec, Mapping):
        raise SettingError(key, "expected a list of choices, {low, high} or {subset_of}")
    return parse(Subsets, spec, key) if "subset_of" in spec else parse(Range, spec, key)


def settings_in(values: Mapping[str, Any]) -> dict[str, tuple[Any, Any, bool]]:
    """By dotted key: each setting's value and type, and whether it has an effect."""
    found = {}
    for prefix, part in parts_of(parse(TrialConfig, values, check=False)).items():
        unused = unused_in(part)
        if prefix and hasattr(part, "name"):
            found[f"{prefix}.name"] = (part.name, str, True)
        for field in dataclasses.fields(part):
            entry = (getattr(part, field.name), hints(type(part))[field.name])
            found[f"{prefix}.{field.name}".lstrip(".")] = (*entry, field.name not in unused)
    return found


class Space:
    """The settings that one arm searches, ordered so that each comes after those it depends on.

    Axes that the arm's model does not have are left out; `known` holds the settings it has.
    """

    def __init__(self, base: Mapping[str, Any], axes: Mapping[str, Axis]) -> None:
        self.base = base
        self.known = set(settings_in(base))
        after: dict[str, set[str]] = {key: set() for key in axes}
        pending = dict(axes)
        contexts = [dict(base)]
        # Try each axis's values: they may bring new settings, or take the effect from others.
        while found := [(k, c) for k in pending for c in contexts if k in settings_in(c)][:1]:
            (key, context), axis = found[0], pending.pop(found[0][0])
            trials = [with_settings(context, {key: v}) for v in self._corners(key, axis, context)]
            settings = [settings_in(values) for values in trials]
            for other in axes.keys() - {key}:
                if len({other in s and s[other][2] for s in settings}) > 1:
                    after[other].add(key)
            for values, there in zip(trials, settings, strict=True):
                if there.keys() - self.known:
                    self.known |= there.keys()
                    contexts.append(values)
        self.axes = {key: axis for key, axis in axes.items() if key not in pending}
        for key, axis in self.axes.items():
            for bound in (axis.low, axis.high) if isinstance(axis, Range) else ():
                if isinstance(bound, str) and bound not in self.known:
                    raise SettingError(
                        f"space.{key}",
                        f"its bound '{bound}' is no setting. {suggest(bound, self.known)}",
                    )
                if isinstance(bound, str):
                    after[key].add(bound)
        try:
            order = list(TopologicalSorter({k: sorted(v) for k, v in after.items()}).static_order())
        except CycleError as error:
            circle = " -> ".join(error.args[1])
            raise SettingError("space", f"settings cannot depend on each other: {circle}") from None
        self.axes = {key: self.axes[key] for key in order if key in self.axes}

    def sample(self, chooser: Chooser, digits: int = 3) -> Params:
        """One point, its fractions rounded to be pasted. Raises `Conflict` on an empty range."""
        params: Params = {}
        for key, axis in self.axes.items():
            settings = settings_in(with_settings(self.base, params))
            if key not in settings or not settings[key][2]:
                continue
            if isinstance(axis, Subsets):
                both = (False, True)
                taken = [
                    v for v in axis.subset_of if chooser.suggest_categorical(f"{key}[{v}]", both)
                ]
                if not taken and not axis.allow_empty:
                    raise Conflict(key, "the subset is empty")
                params[key] = taken
            elif isinstance(axis, Choices):
                labels = {_label(value): value for value in axis.values}
                params[key] = labels[chooser.suggest_categorical(key, tuple(labels))]
            else:
                low, high = _bounds(key, axis, settings)
                if isinstance(low, int) and isinstance(high, int):
                    params[key] = chooser.suggest_int(key, low, high, log=axis.log)
                else:
                    value = chooser.suggest_float(key, low, high, log=axis.log)
                    params[key] = min(max(float(f"{value:.{digits}g}"), low), high)
        return params

    def chosen(self, params: Params) -> dict[str, Any]:
        """What a chooser must answer, by name, for `sample` to give these params."""
        answers: dict[str, Any] = {}
        for key, value in params.items():
            axis = self.axes.get(key)
            if isinstance(axis, Subsets) and isinstance(value, list):
                answers |= {f"{key}[{item}]": item in value for item in axis.subset_of}
            elif axis is not None:
                answers[key] = _label(value) if isinstance(axis, Choices) else value
        return answers

    def replay(self, values: Params) -> Params | None:
        """The point that has these values where they have an effect, if it lies in the space."""
        try:
            return self.sample(_Replay(self.chosen(values)), digits=17)
        except Conflict:
            return None

    def points(self, params: Params | None = None, depth: int = 0) -> Iterator[Params]:
        """Every point, lazily; of a continuous range, the two ends."""
        params = params or {}
        if depth == len(self.axes):
            yield params
            return
        key, axis = list(self.axes.items())[depth]
        settings = settings_in(with_settings(self.base, params))
        if key not in settings or not settings[key][2]:
            yield from self.points(params, depth + 1)
            return
        try:
            low, high = _bounds(key, axis, settings) if isinstance(axis, Range) else (0, 0)
        except Conflict:
            return
        spread = range(low, int(high) + 1) if isinstance(low, int) else (low, high)
        for value in spread if isinstance(axis, Range) else axis.values:
            yield from self.points(params | {key: value}, depth + 1)

    @staticmethod
    def _corners(key: str, axis: Axis, context: Mapping[str, Any]) -> list[Any]:
        if isinstance(axis, Subsets):
            return [axis.values[0], axis.values[-1]]
        if isinstance(axis, Choices):
            return list(axis.values)
        settings = settings_in(context)
        ends = [
            settings.get(b, (None,))[0] if isinstance(b, str) else b for b in (axis.low, axis.high)
        ]
        return [end for end in ends if isinstance(end, int | float)]


@dataclass(frozen=True)
class _Replay:
    answers: dict[str, Any]

    def suggest_categorical(self, name: str, choices: Any) -> Any:
        if name not in self.answers or self.answers[name] not in choices:
            raise Conflict(name, "is not among the choices")
        return self.answers[name]

    def suggest_float(self, name: str, low: float, high: float, *, log: bool) -> Any:
        value = self.answers.get(name)
        if not isinstance(value, int | float) or not low <= value <= high:
            raise Conflict(name, "is out of range")
        return value

    suggest_int = suggest_float


def _bounds(
    key: str, axis: Range, settings: Mapping[str, tuple[Any, Any, bool]]
) -> tuple[Any, Any]:
    """A range's ends, given the settings so far: whole, unless the setting takes fractions."""
    low, high = (
        settings.get(b, (None,))[0] if isinstance(b, str) else b for b in (axis.low, axis.high)
    )
    if not isinstance(low, int | float) or not isinstance(high, int | float):
        raise Conflict(f"space.{key}", "a bound names a setting that is not a number")
    hint = settings[key][1]
    if float in (hint, *getattr(hint, "__args__", ())):
        low, high = float(low), float(high)
    else:
        low, high = math.ceil(low), math.floor(high)
    if low > high or (axis.log and low <= 0):
        raise Conflict(f"space.{key}", f"the range from {low:g} to {high:g} is empty")
    return low, high


def _label(value: Any) -> Any:
    """A choice in a form that Optuna can hold."""
    return json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value
