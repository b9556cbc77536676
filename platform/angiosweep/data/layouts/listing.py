"""What every layout gives: the labelled files of a set, none of them decoded yet."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from angiosweep.data.labels import Labels

SPLITS = {
    **dict.fromkeys(("train", "training", "trainval", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "ts"), "test"),
}


@dataclass(frozen=True)
class Outlines:
    """A mask that is given as COCO segmentations."""

    height: int
    width: int
    shapes: tuple[tuple[int, Any], ...]  # category, segmentation


@dataclass(frozen=True)
class Item:
    name: str  # the image's path within the set
    image: Path  # a file, or the folder of a DICOM series
    mask: Path | Outlines
    frame: int | None = None  # the one frame of the image that the mask belongs to
    patient: str | None = None
    split: str | None = None
    spacing: tuple[float, float] | None = None
    folders: tuple[str, ...] = ()  # those in `name` that say neither its role nor its split


@dataclass(frozen=True)
class Listing:
    layout: str
    items: tuple[Item, ...]
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    labels: Labels | None = None  # the layout's own vessel values
    public: bool = False  # a known set, whose patients are the same in every copy of it
    private: bool = False  # its patient ids are not part of its file names, so are never stored
    unpaired: tuple[str, ...] = ()  # in full, where `problems` names only a few


def some(names: list[str]) -> str:
    """The first few of many names."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
