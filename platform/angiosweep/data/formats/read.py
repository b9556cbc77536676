"""Reading any supported file as an image or as a mask."""

from pathlib import Path

from angiosweep.data.formats.pictures import read_picture, read_picture_labels
from angiosweep.data.formats.scan import Scan
from angiosweep.data.labels import LabelMap


def read_scan(path: Path) -> Scan:
    return read_picture(path)


def read_labels(path: Path, image: Scan | None = None) -> list[LabelMap]:
    return read_picture_labels(path)


def window_of(
    path: Path, scan: Scan, window: tuple[float, float] | None
) -> tuple[float, float] | None:
    return None
