"""PNG, JPEG, TIFF, BMP and PGM, through Pillow."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from angiosweep.data.formats.scan import Scan, decoding, require_size
from angiosweep.data.labels import LabelMap
from angiosweep.errors import UserError

_GREY = ("L", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # our limit is lower


def read_picture(path: Path) -> Scan:
    """A picture's brightness at its full depth. The pages of a TIFF are the frames of a cine."""
    with decoding(path):
        values = np.stack([_brightness(page) for page in _pages(path)])
    return Scan(values, "cine" if len(values) > 1 else "image")


def read_picture_labels(path: Path) -> list[LabelMap]:
    """A mask's values, page by page, with nothing yet decided about what they mean."""
    with decoding(path):
        return [_label_map(page) for page in _pages(path)]


def _pages(path: Path) -> Iterator[Image.Image]:
    try:
        picture = Image.open(path)
    except Image.DecompressionBombError:
        raise UserError(f"{path} is over the limit of 8192 x 8192 pixels; crop it.") from None
    with picture:
        count = getattr(picture, "n_frames", 1) if picture.format != "MPO" else 1
        for number in range(count):
            picture.seek(number)
            require_size(path, count, picture.height, picture.width)
            picture.load()
            ImageOps.exif_transpose(picture, in_place=True)  # as the person who labelled it saw it
            yield picture


def _brightness(page: Image.Image) -> np.ndarray:
    if page.mode not in _GREY:
        return np.asarray((page.convert("RGBA") if page.mode == "P" else page).convert("L"))
    values = np.asarray(page)
    # Pillow inverts such a TIFF itself only at 8 bits and fewer.
    if page.mode != "L" and getattr(page, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        return values.max() - values
    return values


def _label_map(page: Image.Image) -> LabelMap:
    if page.mode == "1":
        return LabelMap(np.asarray(page.convert("L")), one_bit=True)
    if page.mode in _GREY:
        return LabelMap(_brightness(page))
    if page.mode == "P":
        indices = np.asarray(page)
        palette = np.zeros((256, 3), np.uint8)
        listed = np.reshape(page.getpalette() or [], (-1, 3))
        palette[: len(listed)] = listed
        used = palette[np.flatnonzero(page.histogram())]
        if (used == used[:, :1]).all() and len(set(used[:, 0])) == len(used):
            return LabelMap(palette[indices, 0], indices=indices)  # a grey picture, compressed
        return LabelMap(indices, colours=_packed(palette)[indices])
    pixels = np.asarray(page.convert("RGBA"))
    colour, alpha = pixels[..., :3], pixels[..., 3]
    if alpha.min() != alpha.max():
        shown = colour[alpha > 0]
        if (shown == shown[0]).all():  # one brush on a clear layer
            return LabelMap(alpha)
        colour = (colour * (alpha[..., None] / 255)).round().astype(np.uint8)
    red, green, blue = (colour[..., channel] for channel in range(3))
    if (red == green).all() and (red == blue).all():
        return LabelMap(np.ascontiguousarray(red))
    return LabelMap(None, colours=_packed(colour))


def _packed(colours: np.ndarray) -> np.ndarray:
    red, green, blue = (colours[..., channel].astype(np.uint32) for channel in range(3))
    return red << 16 | green << 8 | blue
