"""Small data sets on disk, written by other libraries than those that read them where possible."""

import zlib

import nibabel
import numpy as np
import pydicom
from PIL import Image

from angiosweep.data.load import load_pack, survey
from angiosweep.data.settings import Source

SHAPE = (12, 16)
LPS = np.diag([-0.5, -0.75, 2.0, 1.0])  # a NIfTI affine: columns 0.5 mm apart, rows 0.75


def picture(name, shape=SHAPE):
    """Noise from 0 to 255 that follows from `name`."""
    pixels = np.random.default_rng(zlib.crc32(str(name).encode())).integers(0, 256, shape, "u1")
    pixels[..., 0, :2] = 0, 255
    return pixels


def vessel(shape=SHAPE):
    """14 pixels with no symmetry."""
    mask = np.zeros(shape, bool)
    mask[..., 2:8, 3:5] = mask[..., 2, 5:7] = True
    return mask


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)
    return path


def pairs(root, image, mask, names):
    """An image and a mask for each name, at paths with `{}` for it."""
    for name in names:
        save(root / image.format(name), picture(image.format(name)))
        save(root / mask.format(name), vessel().astype("u1") * 255)
    return root


def ct(name, slices=3):
    """[slices, H, W] in HU."""
    return picture(name, (slices, *SHAPE)).astype("i2") * 6 - 1000


def nifti(path, slices, affine=LPS):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(slices.T, affine), path)
    return path


def volumes(root, image, mask, names):
    for name in names:
        nifti(root / image.format(name), ct(image.format(name)))
        nifti(root / mask.format(name), vessel((3, *SHAPE)).astype("u1"))
    return root


def dicom(path, pixels, photometric="MONOCHROME2", syntax=None, **header):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.Modality = pydicom.uid.XRayAngiographicImageStorage, "XA"
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dataset.update(header)
    if syntax:
        dataset.compress(syntax)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def series(folder, slices, **header):
    """CT at the place of `LPS`, in files whose names run against the slices' order."""
    for index, hu in enumerate(slices):
        dicom(
            folder / f"IM{len(slices) - index}",
            (hu + 1024).astype("u2"),
            Modality="CT",
            RescaleSlope=1,
            RescaleIntercept=-1024,
            PixelSpacing=[0.75, 0.5],
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            ImagePositionPatient=[0, 0, 2 * index],
            **{"SeriesInstanceUID": "1.2.3", **header},
        )
    return folder


def read(path, **settings):
    return load_pack(Source(str(path), **settings))


def findings(path, **settings):
    return survey(Source(str(path), **settings))[1]
