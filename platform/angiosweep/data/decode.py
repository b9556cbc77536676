"""Decoding images and their masks into the bytes of a pack, on all cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from angiosweep.data.formats.read import read_labels, read_scan, window_of
from angiosweep.data.formats.scan import Scan
from angiosweep.data.intensity import to_grey
from angiosweep.data.labels import Labels, Reading, binarise
from angiosweep.data.layouts.coco import draw
from angiosweep.data.layouts.listing import Item, Outlines
from angiosweep.data.pack import Case
from angiosweep.digests import digest
from angiosweep.errors import UserError

T = TypeVar("T")
R = TypeVar("R")
_BYTES_IN_FLIGHT = 2**30  # of files on disk; keeps memory flat on a machine of many cores


@dataclass
class Decoded:
    """One image file with its masks. Its cases have no group or offset yet."""

    cases: list[tuple[Case, bytes]] = field(default_factory=list)
    header_patient: str | None = None
    window: tuple[float, float] | None = None
    values: set[str] = field(default_factory=set)
    uncertain: list[str] = field(default_factory=list)  # images whose masks have several labels
    problems: list[str] = field(default_factory=list)


def in_order(
    work: Callable[[T], R], tasks: Iterable[T], weigh: Callable[[T], int] = lambda _: 0
) -> Iterator[R]:
    """`map` on threads, never far ahead of its reader. The decoders release the GIL."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = cores or 1
    pending: deque[tuple[Future[R], int]] = deque()
    with ThreadPoolExecutor(cores) as pool:
        for task in tasks:
            pending.append((pool.submit(work, task), weigh(task)))
            while len(pending) > 2 * cores or (
                len(pending) > 1 and sum(size for _, size in pending) > _BYTES_IN_FLIGHT
            ):
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()


def decode(items: list[Item], labels: Labels | None, window: tuple[float, float] | None) -> Decoded:
    """Read one image file, once, and each mask that belongs to it. Faults become `problems`."""
    decoded = Decoded()
    try:
        scan = read_scan(items[0].image)
        decoded.window = window_of(items[0].image, scan, window)
    except UserError as error:
        return Decoded(problems=[str(error)])
    decoded.header_patient = scan.patient
    for item in items:
        try:
            frames, readings = _frames(item, scan), _readings(item, scan, labels)
            _require_fit(item, scan, frames, readings)
        except UserError as error:
            decoded.problems.append(str(error))
            continue
        decoded.values.update(value for reading in readings for value in reading.values)
        if not all(reading.certain for reading in readings):
            decoded.uncertain.append(item.name)
        for frame, reading in zip(frames, readings, strict=True):
            grey, levels = to_grey(scan.values[frame], decoded.window)
            number = None if scan.kind == "image" else frame
            spacing = item.spacing or scan.spacing
            decoded.cases.append(encode(item, number, grey, levels, reading.vessel, spacing))
    return decoded


def encode(
    item: Item,
    frame: int | None,
    grey: np.ndarray,
    levels: int,
    mask: np.ndarray,
    spacing: tuple[float, float] | None = None,
) -> tuple[Case, bytes]:
    """A case and its bytes in `pixels.bin`."""
    pixels, bits = grey.tobytes(), np.packbits(mask).tobytes()
    case = Case(
        name=item.name if frame is None else f"{item.name}#{frame:05d}",
        file=item.name,
        frame=frame,
        group=item.patient or item.name,
        split=item.split,
        height=grey.shape[0],
        width=grey.shape[1],
        spacing=spacing,
        image_digest=digest([grey.shape, levels, digest(pixels)]),
        mask_digest=digest([mask.shape, digest(bits)]),
        foreground=int(np.count_nonzero(mask)),
        blank=bool(grey.min() == grey.max()),
        levels=levels,
        offset=0,
    )
    return case, pixels + bits + bytes(-(len(pixels) + len(bits)) % 8)  # keeps images aligned


def _frames(item: Item, scan: Scan) -> range:
    count = len(scan.values)
    if item.frame is None:
        return range(count)
    if item.frame >= count:
        raise UserError(
            f"{item.image} has no frame {item.frame}: frames count from 0, and its last is "
            f"{count - 1}. Correct the manifest."
        )
    return range(item.frame, item.frame + 1)


def _readings(item: Item, scan: Scan, labels: Labels | None) -> list[Reading]:
    if isinstance(item.mask, Outlines):
        return [draw(item.name, item.mask, labels)]
    return [binarise(page, labels) for page in read_labels(item.mask, scan)]


def _require_fit(item: Item, scan: Scan, frames: range, readings: list[Reading]) -> None:
    mask = item.mask if isinstance(item.mask, Path) else "its annotation"
    if len(readings) != len(frames):
        raise UserError(
            f"{item.image} gives {len(frames)} frame(s) and {mask} has {len(readings)}. For a mask "
            "of one frame, use a CSV manifest with a `frame` column."
        )
    height, width = scan.values.shape[1:]
    for reading in readings:
        if reading.vessel.shape != (height, width):
            rows, columns = reading.vessel.shape
            raise UserError(
                f"{item.image} is {width} x {height} px but {mask} is {columns} x {rows}. "
                "Save the mask at its image's size."
            )
