"""Predicted masks as one small file: an npz with each mask's shape and packed bits."""

import io
import zipfile
from collections.abc import Iterable

import numpy as np


def pack_masks(masks: Iterable[tuple[str, np.ndarray]]) -> bytes:
    """Compress named boolean masks, holding one at a time. Equal masks give equal bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, mask in masks:
            arrays = {"shape": np.array(mask.shape), "bits": np.packbits(mask)}
            for part, array in arrays.items():
                entry = zipfile.ZipInfo(f"{part}/{name}.npy")
                entry.compress_type = zipfile.ZIP_DEFLATED
                with archive.open(entry, "w") as file:
                    np.save(file, array)
    return buffer.getvalue()


def unpack_mask(data: bytes, name: str) -> np.ndarray:
    """One mask of `pack_masks`; `KeyError` if it has none of that name."""
    with np.load(io.BytesIO(data)) as archive:
        shape, bits = archive[f"shape/{name}.npy"], archive[f"bits/{name}.npy"]
    return np.unpackbits(bits, count=int(shape.prod())).view(bool).reshape(shape)
