"""NIfTI, NRRD and MetaImage, through SimpleITK."""

import gzip
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from angiosweep.data.formats.geometry import Geometry, from_axial, slice_spacing, to_axial
from angiosweep.data.formats.scan import Scan, decoding, require_size
from angiosweep.errors import UserError


def read_volume(path: Path) -> Scan:
    import SimpleITK as sitk

    sitk.ProcessObject.SetGlobalWarningDisplay(False)  # its warnings quote header text
    with decoding(path, quote=False):
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        if reader.GetDimension() not in (2, 3) or reader.GetNumberOfComponents() != 1:
            raise UserError(
                f"{path} has several channels or time points. Save the one to use as a 3-D volume."
            )
        geometry = Geometry(
            reader.GetSize(), reader.GetOrigin(), reader.GetSpacing(), reader.GetDirection()
        )
        require_size(path, *to_axial(np.broadcast_to(0, geometry.size[::-1]), geometry).shape)
        if reader.HasMetaDataKey("vox_offset"):
            _require_whole_nifti(path, reader)
        values = to_axial(sitk.GetArrayFromImage(reader.Execute()), geometry)
    spacing = slice_spacing(geometry)
    if geometry.flat:  # a picture in a volume's format, where a spacing of 1 means none
        known = None if spacing == (1, 1) else spacing
        return Scan(values, "image", known, ct=bool(values.min() < -500), geometry=geometry)
    return Scan(values, "volume", spacing, ct=True, geometry=geometry)


def write_volume(path: Path, slices: np.ndarray, geometry: Geometry) -> None:
    """Write axial slices in the axis order and at the place of the file they came from."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(np.ascontiguousarray(from_axial(slices, geometry)), False)
    image.SetOrigin(geometry.origin)
    image.SetSpacing(geometry.spacing)
    image.SetDirection(geometry.direction)
    try:
        sitk.WriteImage(image, str(path), useCompression=True)
    except RuntimeError:
        raise UserError(f"{path} cannot be written. Check its folder's room and rights.") from None


def _require_whole_nifti(path: Path, reader: Any) -> None:
    """ITK reads a truncated NIfTI file without complaint, making up the missing voxels."""
    voxel_bytes = math.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) // 8
    needed = int(float(reader.GetMetaData("vox_offset"))) + voxel_bytes
    if not path.name.lower().endswith(".gz"):
        found = path.stat().st_size
    else:
        with path.open("rb") as file:
            file.seek(-4, os.SEEK_END)
            if int.from_bytes(file.read(), "little") == needed % 2**32:  # gzip's own count
                return
        with gzip.open(path) as unpacked:
            found = unpacked.seek(0, os.SEEK_END)
    if found < needed:
        raise UserError(f"{path} is truncated: it lacks some of its voxels. Replace or remove it.")
