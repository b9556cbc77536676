"""Reading any supported file as an image or as a mask."""

from pathlib import Path

import numpy as np

from angiosweep.data.files import DICOM, PICTURES, VOLUMES, kind
from angiosweep.data.formats.dicom import read_dicom, read_series
from angiosweep.data.formats.geometry import coincide, stored_axially
from angiosweep.data.formats.pictures import read_picture, read_picture_labels
from angiosweep.data.formats.scan import Scan
from angiosweep.data.formats.volumes import read_volume
from angiosweep.data.intensity import CT_WINDOW
from angiosweep.data.labels import LabelMap
from angiosweep.errors import UserError

_READERS = {"picture": read_picture, "volume": read_volume, "dicom": read_dicom}


def read_scan(path: Path) -> Scan:
    """A file, or a folder that holds one DICOM series."""
    if not path.exists():
        raise UserError(f"{path} does not exist, or is a link to nothing. Restore or remove it.")
    reader = read_series if path.is_dir() else _READERS.get(kind(path) or "")
    if reader is None:
        known = " ".join(PICTURES + VOLUMES + DICOM)
        raise UserError(f"{path} is not in a format that can be read. Use one of: {known}.")
    scan = reader(path)
    if scan.values.dtype.kind == "f" and not np.isfinite(scan.values).all():
        raise UserError(f"{path} holds NaN or infinite values. Replace them with numbers.")
    return scan


def read_labels(path: Path, image: Scan | None = None) -> list[LabelMap]:
    """A mask's frames, refused unless they are sure to lie on those of `image`."""
    if kind(path) == "picture":
        geometry, pages = None, read_picture_labels(path)
    else:
        scan = read_scan(path)
        geometry, pages = scan.geometry, [LabelMap(frame) for frame in scan.values]
    if image is None:
        return pages
    if geometry and image.geometry:
        if not coincide(image.geometry, geometry):
            raise UserError(
                f"The header of {path} disagrees with its image's in size, spacing, origin or "
                "direction. If their voxels do correspond, copy the image's header to the mask "
                "(SimpleITK's CopyInformation); if not, resample the mask onto the image."
            )
    elif (only := geometry or image.geometry) and not stored_axially(only):
        raise UserError(
            f"Only one of {path} and its image has an orientation, and it is not LPS, so the mask "
            "may be flipped or turned. Save both in the same format."
        )
    return pages


def window_of(
    path: Path, scan: Scan, window: tuple[float, float] | None
) -> tuple[float, float] | None:
    """What to clip a scan to: None for X-ray frames, else the user's window or the usual one."""
    if not scan.ct:
        return None
    if window is not None and tuple(window) != CT_WINDOW:
        return window
    low, high = scan.values.min().item(), scan.values.max().item()
    shifted = low >= 0 and (scan.values[:, ::4, ::4] > CT_WINDOW[1]).mean() > 0.1
    if scan.kind == "volume" and (shifted or 0 < high - low < 50):
        raise UserError(
            f"{path} runs from {low:g} to {high:g}, which is not CT in Hounsfield units. Give the "
            "range to keep with --window, or `window: [low, high]` under `data` in the study."
        )
    return CT_WINDOW
