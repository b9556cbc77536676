"""Unlabelled inputs: finding them, reading them as packing does, and writing their masks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from angiosweep.data.files import extension, kind, stem, walk
from angiosweep.data.formats.dicom import is_slice
from angiosweep.data.formats.read import read_scan, window_of
from angiosweep.data.formats.scan import Scan
from angiosweep.data.formats.volumes import write_volume
from angiosweep.data.intensity import to_grey
from angiosweep.data.layouts.folders import names_a_mask
from angiosweep.data.pack import to_float
from angiosweep.errors import UserError


@dataclass(frozen=True)
class Input:
    path: Path  # a file, or the folder of a DICOM series
    name: str  # its path under the folder that was given, which its mask keeps


@dataclass(frozen=True)
class Frames:
    """A decoded input. Iterating gives float32 [H, W] in [-1, 1], equal to `Pack.image`."""

    input: Input
    scan: Scan
    window: tuple[float, float] | None

    def __len__(self) -> int:
        return len(self.scan.values)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.image, range(len(self)))

    def image(self, index: int) -> np.ndarray:
        return to_float(*to_grey(self.scan.values[index], self.window))


def find_inputs(paths: Sequence[Path]) -> list[Input]:
    """The given files, and the images, cines, volumes and series in the given folders.

    Files in a folder whose names mark them as masks are passed over. Several paths keep as much
    of their own names as it takes to tell their masks apart.
    """
    given = list(dict.fromkeys(path.absolute() for path in paths))
    found = [(path, entry) for path in given for entry in _under(path)]
    for depth in range(max((len(path.parts) for path in given), default=1)):
        inputs = [_named(path, entry, depth) for path, entry in found]
        sharing = defaultdict(list)
        for item in inputs:
            sharing[stem(item.name).casefold()].append(item)
        clash = next((items for items in sharing.values() if len(items) > 1), None)
        if clash is None:
            return inputs
    assert clash is not None
    raise UserError(
        f"{clash[0].path} and {clash[1].path} would get masks of the same name. Rename one, or "
        "give them in separate commands."
    )


def read_input(item: Input, window: tuple[float, float] | None = None) -> Frames:
    """`window` is the `Pack.window` of the data that the model was trained on."""
    scan = read_scan(item.path)
    return Frames(item, scan, window_of(item.path, scan, window))


def picture_paths(frames: Frames, folder: Path) -> list[Path]:
    """A PNG for each frame: `NAME.png`, or `NAME/00000.png` and so on where there are several."""
    name = stem(frames.input.name)
    if frames.scan.kind == "image":
        return [folder / f"{name}.png"]
    return [folder / name / f"{index:05d}.png" for index in range(len(frames))]


def mask_paths(frames: Frames, folder: Path) -> list[Path]:
    """The files that `write_masks` writes."""
    if frames.scan.geometry is None:
        return picture_paths(frames, folder)
    name = frames.input.name
    return [folder / f"{stem(name)}{'.nii.gz' if frames.input.path.is_dir() else extension(name)}"]


def write_masks(frames: Frames, masks: Iterable[np.ndarray], folder: Path) -> list[Path]:
    """Write a boolean mask for each frame: PNGs of 0 and 255, or a volume of 0 and 1.

    A volume has its input's size, spacing, origin and direction, and no other part of its header.
    """
    paths = mask_paths(frames, folder)
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    if frames.scan.geometry is None:
        for path, mask in zip(paths, masks, strict=True):
            Image.fromarray(mask.astype(np.uint8) * 255).save(path)
    else:
        volume = np.empty(frames.scan.values.shape, np.uint8)
        for index, mask in zip(range(len(frames)), masks, strict=True):
            volume[index] = mask
        write_volume(paths[0], volume, frames.scan.geometry)
    return paths


def _under(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"There is no file or folder at {path}.")
    if not path.is_dir():
        return [path]
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    entries: list[Path] = []
    for file in walk(path):
        if (found := kind(file)) and not names_a_mask(file.relative_to(path).as_posix()):
            (by_folder[file.parent] if found == "dicom" else entries).append(file)
    for folder, files in by_folder.items():
        entries += [folder] if len(files) > 1 and is_slice(files[0]) else files
    if not entries:
        raise UserError(f"{path} holds no images, cines or volumes (files named as masks aside).")
    return sorted(entries)


def _named(given: Path, entry: Path, depth: int) -> Input:
    """The entry's name under `given`, after `depth` of the folders above it."""
    inside = entry.parts[len(given.parts) :]
    above = (given.resolve() if ".." in given.parts else given).parts[1:]
    kept = depth + (not inside)
    return Input(entry, "/".join((*(above[-kept:] if kept else ()), *inside)))
