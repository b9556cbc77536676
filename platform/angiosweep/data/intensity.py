"""From a file's values to grey levels that do not depend on how the file encodes them."""

import numpy as np

from angiosweep.data.pack import grey_type

CT_WINDOW = (-200.0, 800.0)  # HU: from epicardial fat to beyond a contrast-filled lumen
_FINEST = 65535


def to_grey(values: np.ndarray, window: tuple[float, float] | None) -> tuple[np.ndarray, int]:
    """One frame as it is packed and as it is predicted on."""
    return stretch(values) if window is None else clip(values, window)


def stretch(values: np.ndarray) -> tuple[np.ndarray, int]:
    """An X-ray frame from its darkest to its brightest pixel, and the level that is white.

    Whole numbers lose nothing, and their common factor is divided out: one picture gives the same
    array as 8 bits, as 16 bits, and as 8 bits held in 16.
    """
    low, high = values.min().item(), values.max().item()
    if low == high:
        return np.zeros(values.shape, np.uint8), 1
    if high - low > _FINEST or (values.dtype.kind == "f" and (values != np.rint(values)).any()):
        return _quantise(values, low, high, _FINEST), _FINEST
    unsigned = values.dtype.kind == "u"
    grey = values - values.min() if unsigned else (values.astype(np.float64) - low).astype("u2")
    step = int(np.gcd.reduce(grey[len(grey) // 2]))
    if step != 1:  # one row nearly always settles it
        step = int(np.gcd.reduce(grey, axis=None))
    levels = int(high - low) // step
    return (grey // step).astype(grey_type(levels), order="C"), levels


def clip(values: np.ndarray, window: tuple[float, float]) -> tuple[np.ndarray, int]:
    """A slice within a window, and the level that is white. A wide window keeps whole HU."""
    low, high = window
    levels = round(high - low) if 255 <= high - low <= _FINEST else _FINEST
    return _quantise(values, low, high, levels), levels


def _quantise(values: np.ndarray, low: float, high: float, levels: int) -> np.ndarray:
    scaled = values.astype(np.float64, order="C")
    scaled -= low
    scaled *= levels / (high - low)
    return np.rint(scaled.clip(0, levels, out=scaled), out=scaled).astype(grey_type(levels))
