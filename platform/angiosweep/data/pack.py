"""A data set decoded once into a folder that every trial on a node maps into memory.

`pixels.bin` holds each image's grey levels followed by its mask's bits, and `cases.json` says
what they are. The folder holds no absolute path and no header text, so it can be copied anywhere.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from angiosweep.digests import digest

PIXELS = "pixels.bin"
INDEX = "cases.json"


@dataclass(frozen=True)
class Case:
    """One labelled image: a picture, a frame of a cine or an axial slice."""

    name: str  # `file`, then `#` and the frame if there is one
    file: str  # relative to the set's folder
    frame: int | None  # from 0; slices count from the feet
    group: str  # the patient, else the file
    split: str | None  # the set's own: train, val or test
    height: int
    width: int
    spacing: tuple[float, float] | None  # mm between rows, mm between columns
    image_digest: str
    mask_digest: str
    foreground: int
    blank: bool  # of one grey, so that equal ones are not duplicates
    levels: int  # the stored value that stands for white
    offset: int  # into pixels.bin


@dataclass(frozen=True)
class Pack:
    key: str
    folder: Path
    cases: tuple[Case, ...]
    synthetic: bool
    window: tuple[float, float] | None
    """What its volumes were clipped to; None if it has none."""

    def image(self, index: int) -> np.ndarray:
        """float32 [H, W] in [-1, 1], at its native size."""
        return to_float(self.grey(index), self.cases[index].levels)

    def grey(self, index: int) -> np.ndarray:
        """The stored integers [H, W], from 0 to the case's `levels`. Read-only."""
        case = self.cases[index]
        shape = (case.height, case.width)
        return np.ndarray(shape, grey_type(case.levels), self._bytes, case.offset)

    def mask(self, index: int) -> np.ndarray:
        """bool [H, W]."""
        case = self.cases[index]
        size = case.height * case.width
        start = case.offset + size * grey_type(case.levels).itemsize
        bits = np.unpackbits(self._bytes[start : start + (size + 7) // 8], count=size)
        return bits.view(bool).reshape(case.height, case.width)

    @cached_property
    def _bytes(self) -> np.ndarray:
        return np.asarray(np.memmap(self.folder / PIXELS, np.uint8, "r"))

    def __reduce__(self) -> tuple[object, tuple[Path]]:
        return open_pack, (self.folder,)  # never the mapped pixels


def grey_type(levels: int) -> np.dtype:
    return np.dtype("u1" if levels < 256 else "<u2")


def to_float(grey: np.ndarray, levels: int) -> np.ndarray:
    """Stored grey levels as a network sees them: float32 in [-1, 1]."""
    return grey.astype(np.float32) / np.float32(levels / 2) - np.float32(1)


def open_pack(folder: Path) -> Pack:
    index = json.loads((folder / INDEX).read_bytes())
    cases = tuple(
        Case(**{**case, "spacing": case["spacing"] and tuple(case["spacing"])})
        for case in index["cases"]
    )
    window = index["window"] and tuple(index["window"])
    return Pack(index["key"], folder, cases, index["synthetic"], window)


def write_index(
    folder: Path, cases: list[Case], synthetic: bool, window: tuple[float, float] | None
) -> str:
    """Finish the pack whose pixels are in `folder`, and give its key."""
    index = {"cases": [vars(case) for case in cases], "synthetic": synthetic, "window": window}
    key = digest(index)
    (folder / INDEX).write_text(json.dumps({"key": key, **index}))
    return key
