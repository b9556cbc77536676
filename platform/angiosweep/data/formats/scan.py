"""What every reader gives, and the limits that every reader keeps."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from angiosweep.data.formats.geometry import Geometry
from angiosweep.errors import UserError

MAX_FRAME_PIXELS = 8192 * 8192
MAX_FILE_PIXELS = 2**31


@dataclass(frozen=True)
class Scan:
    values: np.ndarray  # [frames, H, W], brighter is higher; a volume's slices are axial
    kind: Literal["image", "cine", "volume"]
    spacing: tuple[float, float] | None = None
    ct: bool = False  # to be windowed, where anything else is stretched frame by frame
    geometry: Geometry | None = None
    patient: str | None = field(default=None, repr=False)  # a digest of the header's id


def require_size(path: Path, frames: int, height: int, width: int) -> None:
    """Refuse a file by its header, before any memory goes to its pixels."""
    if height * width > MAX_FRAME_PIXELS or frames * height * width > MAX_FILE_PIXELS:
        raise UserError(
            f"{path} has {frames} x {height} x {width} pixels. The limits are "
            f"{MAX_FRAME_PIXELS:,} in a frame and {MAX_FILE_PIXELS:,} in a file; crop or split it."
        )


@contextmanager
def decoding(path: Path, quote: bool = True) -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into a message that names the file.

    Without `quote` the decoder's own words are left out, since they may hold header text.
    """
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        told = str(error) if quote else getattr(error, "strerror", None) or type(error).__name__
        raise UserError(
            f"{path} cannot be read ({told}). It may be truncated or damaged: replace or remove it."
        ) from None
