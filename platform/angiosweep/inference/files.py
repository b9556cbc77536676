"""From image, cine and volume files to mask files."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from angiosweep.data.inputs import (
    Frames,
    Input,
    find_inputs,
    mask_paths,
    picture_paths,
    read_input,
    write_masks,
)
from angiosweep.data.overlays import overlay
from angiosweep.errors import UserError
from angiosweep.inference.bundle import make_folder
from angiosweep.inference.segmenter import Segmenter
from angiosweep.inference.trained import Window

OVERLAYS = "overlays"
FRAMES_PER_TASK = {"cpu": 4, "cuda": 32}


@dataclass
class Outcome:
    written: list[dict[str, Any]] = field(default_factory=list)
    """A row for each input."""
    problems: list[str] = field(default_factory=list)
    """Why inputs could not be read. They do not stop the others."""
    notes: list[str] = field(default_factory=list)


class _Piece(NamedTuple):
    """A few frames' masks, with their overlays as PNG bytes if those are wanted."""

    frames: Frames
    masks: list[np.ndarray]
    overlays: list[bytes]


def predict_files(
    segmenter: Segmenter,
    paths: Sequence[Path],
    output: Path,
    *,
    overlays: bool = False,
    overwrite: bool = False,
    window: Window | None = None,
    advance: Callable[[float], object] = lambda share: None,
) -> Outcome:
    """Write a mask for each input under `output`. `advance` is told each share of the work done.

    It stops at the first file that exists, unless `overwrite`. An input is never overwritten.
    """
    inputs, outcome = _inputs(paths, output), Outcome()
    sources = {item.path.resolve() for item in inputs}
    make_folder(output)
    per_task = FRAMES_PER_TASK[segmenter.device.partition(":")[0]]
    tasks = (
        (frames, range(len(frames))[first : first + per_task])
        for frames in _readable(inputs, segmenter, window, outcome)
        for first in range(0, len(frames), per_task)
    )
    pieces = segmenter.map(partial(_segment, segmenter, overlays), tasks)
    try:
        for frames, own in groupby(pieces, lambda piece: piece.frames):
            pictures = picture_paths(frames, output / OVERLAYS) if overlays else []
            _make_room([*mask_paths(frames, output), *pictures], sources, overwrite)
            share = partial(advance, 1 / len(frames) / len(inputs))
            outcome.written.append(_write(frames, own, output, pictures, share))
    finally:
        pieces.close()
    return outcome


def _inputs(paths: Sequence[Path], output: Path) -> list[Input]:
    """Where the output lies within a folder of inputs, what it already holds is not input."""
    inputs, target = find_inputs(paths), output.resolve()
    given = {path.resolve() for path in paths}
    if target in given:
        raise UserError(f"{output} is also an input. Name another folder for the masks.")
    if given.isdisjoint(target.parents):
        return inputs
    inputs = [item for item in inputs if not item.path.resolve().is_relative_to(target)]
    if not inputs:
        raise UserError(f"every input is in {output}. Name another folder for the masks.")
    return inputs


def _readable(
    inputs: list[Input], segmenter: Segmenter, window: Window | None, outcome: Outcome
) -> Iterator[Frames]:
    for item in inputs:
        try:
            frames = read_input(item, window or segmenter.window)
        except UserError as error:
            outcome.problems.append(str(error))
            continue
        if (frames.window is None) != (segmenter.window is None):
            saw, got = ("CT", "X-ray") if segmenter.window else ("X-ray", "CT")
            note = f"The model was trained on {saw} images, and is given {got} images."
            outcome.notes += [note] * (note not in outcome.notes)
        yield frames


def _segment(segmenter: Segmenter, overlays: bool, task: tuple[Frames, range]) -> _Piece:
    frames, indices = task
    images = list(map(frames.image, indices))
    masks = list(segmenter.masks(images))
    return _Piece(frames, masks, list(map(_overlay_png, images, masks)) if overlays else [])


def _overlay_png(image: np.ndarray, mask: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    overlay(image, mask).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _make_room(targets: list[Path], sources: set[Path], overwrite: bool) -> None:
    for target in filter(Path.exists, targets):
        real = target.resolve()
        if real in sources or real.is_dir():
            raise UserError(f"{target} is an input or a folder. Name another folder for the masks.")
        if not overwrite:
            raise UserError(f"{target} already exists. Name another folder, or add --overwrite.")
    for folder in {target.parent for target in targets}:
        make_folder(folder)


def _write(
    frames: Frames,
    pieces: Iterable[_Piece],
    output: Path,
    pictures: list[Path],
    frame_done: Callable[[], object],
) -> dict[str, Any]:
    vessel: list[float] = []

    def masks() -> Iterator[np.ndarray]:
        for piece in pieces:
            for path, png in zip(pictures[len(vessel) :], piece.overlays, strict=False):
                path.write_bytes(png)
            for mask in piece.masks:
                vessel.append(np.count_nonzero(mask) / mask.size)
                yield mask
                frame_done()

    written = write_masks(frames, masks(), output)
    return {
        "input": frames.input.name,
        "frames": len(frames),
        "vessel_share": float(np.mean(vessel)),
        "masks": str(written[0] if len(written) == 1 else written[0].parent),
    }
