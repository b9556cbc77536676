"""Deciding which of a mask's values are vessel. Several labels are a question, never a guess."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

SOFT = "anti-aliased"
Labels = tuple[int | str, ...]


@dataclass(frozen=True)
class LabelMap:
    """A mask as its file has it: numbers, colours, or (with a palette) both."""

    numbers: np.ndarray | None
    colours: np.ndarray | None = None  # 0xRRGGBB
    indices: np.ndarray | None = None  # into a palette of greys, where `numbers` are the greys
    one_bit: bool = False


@dataclass(frozen=True)
class Reading:
    vessel: np.ndarray
    values: tuple[str, ...]  # other than the background, spelled as `labels` takes them
    certain: bool = True


def binarise(mask: LabelMap, labels: Labels | None) -> Reading:
    """The vessel in a mask. Without `labels` it is certain only for one value or soft edges."""
    if mask.numbers is None:
        assert mask.colours is not None
        return _by_colour(mask.colours, labels)
    numbers = mask.numbers
    found = _distinct(numbers)
    values = tuple(f"{value:g}" for value in found if value != 0)
    if labels is not None:
        if mask.one_bit:
            labels = tuple(255 if str(label) == "1" else label for label in labels)
        chosen = _matches(numbers, [value for value in found if selects(labels, value)])
        if mask.indices is not None and not chosen.any():
            used = _distinct(mask.indices)
            chosen = _matches(mask.indices, [index for index in used if selects(labels, index)])
        colours = _colours(labels)
        if mask.colours is not None:
            chosen |= _matches(mask.colours, colours)
        else:
            chosen |= _matches(numbers, [c & 255 for c in colours if c == (c & 255) * 0x010101])
        return Reading(chosen, values)
    if mask.colours is not None and len(found) == 2:
        painted = mask.colours != 0
        if painted.any() and not painted.all() and (painted != (numbers != 0)).any():
            return _by_colour(mask.colours, None)  # a palette in which black is not first
    if len(values) <= 1 and found[0] >= 0:
        return Reading(numbers != 0, values)
    if mask.colours is None and (white := _soft_white(numbers, found)):
        return Reading(numbers > white / 2, (SOFT,))
    return Reading(numbers != 0, values, certain=False)


def one_meaning(values: Iterable[str]) -> bool:
    """Whether the values of a set's masks, each binary by itself, are all the same label."""
    white = ("1", "255", "65535", SOFT)
    return len({"1" if value in white else value for value in values}) <= 1


def list_values(values: Iterable[str]) -> str:
    ordered = sorted(set(values), key=lambda value: (len(value), value))
    return ", ".join(ordered[:30]) + (f" and {len(ordered) - 30} more" if ordered[30:] else "")


def selects(labels: Labels, value: float) -> bool:
    """Whether a number is among the labels."""
    spans = (str(label).split("-") for label in labels if not str(label).startswith("#"))
    return any(int(span[0]) <= value <= int(span[-1]) for span in spans)


def _by_colour(colours: np.ndarray, labels: Labels | None) -> Reading:
    found = _distinct(colours)
    values = tuple(f"#{int(colour):06x}" for colour in found if colour)
    if labels is None:
        return Reading(colours != 0, values, certain=len(values) <= 1)
    greys = [c for c in map(int, found) if c == (c & 255) * 0x010101 and selects(labels, c & 255)]
    return Reading(_matches(colours, _colours(labels) + greys), values)


def _colours(labels: Labels) -> list[int]:
    return [int(str(label)[1:], 16) for label in labels if str(label).startswith("#")]


def _matches(array: np.ndarray, values: list) -> np.ndarray:
    return array == values[0] if len(values) == 1 else np.isin(array, values)


def _distinct(array: np.ndarray) -> list[float]:
    marked = array[array != 0]  # vessels are sparse, so this leaves little to sort
    return sorted([0] * (marked.size < array.size) + np.unique(marked).tolist())


def _soft_white(numbers: np.ndarray, found: list[float]) -> float | None:
    """Full intensity, if the values between it and black are only the edges of one label."""
    white = next((full for full in (1, 255, 65535) if 0.75 * full <= found[-1] <= full), None)
    if white is None or len(found) <= 8 or not 0 <= found[0] <= 0.1 * white:
        return None
    share = numbers.astype(np.float32) / white
    centre = share[..., 1:-1, 1:-1]
    between = (centre > 0.15) & (centre < 0.85)
    flat = between.copy()
    for rows, columns in ((0, 1), (2, 1), (1, 0), (1, 2)):
        beside = share[..., rows : rows + centre.shape[-2], columns : columns + centre.shape[-1]]
        flat &= np.abs(beside - centre) < 0.04
    # A second label is an area of one grey; an edge is a slope.
    return white if flat.sum() <= 0.05 * between.sum() else None
