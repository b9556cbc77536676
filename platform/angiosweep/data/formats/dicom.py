"""DICOM pictures, cines and CT series, through pydicom. No header text leaves this module."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from angiosweep.data.files import kind
from angiosweep.data.formats.geometry import Geometry, slice_spacing, to_axial
from angiosweep.data.formats.scan import Scan, decoding, require_size
from angiosweep.digests import digest
from angiosweep.errors import UserError

_CONVERT = "Convert it to NIfTI first, for instance with dcm2niix."


def read_dicom(path: Path) -> Scan:
    """One file: a picture, a cine or a single CT slice."""
    with decoding(path, quote=False):
        header = _header(path)
        if "Rows" not in header:
            raise UserError(f"{path} holds no image, or is truncated. Replace or remove it.")
        frames = int(header.get("NumberOfFrames") or 1)
        modality = header.get("Modality")
        if modality == "SEG" or (modality in ("CT", "MR") and frames > 1):
            raise UserError(f"{path} is a DICOM segmentation or multi-frame volume. {_CONVERT}")
        require_size(path, frames, header.Rows, header.Columns)
        values = _values(path).reshape(frames, header.Rows, header.Columns)
        return Scan(
            values,
            "cine" if frames > 1 else "image",
            _spacing(header),
            ct=modality == "CT",
            patient=_patient(header),
        )


def is_slice(path: Path) -> bool:
    """Whether a file is one slice of a series, rather than an image in its own right."""
    try:
        with decoding(path, quote=False):
            header = _header(path)
            single = int(header.get("NumberOfFrames") or 1) == 1
            return single and header.get("Modality") in ("CT", "MR")
    except UserError:
        return False  # whoever reads it will say why


def read_series(folder: Path) -> Scan:
    """The slices in a folder, ordered by where they are and not by their names."""
    paths = [p for p in sorted(folder.iterdir()) if p.name[0] != "." and kind(p) == "dicom"]
    paths = [path for path in paths if path.name.upper() != "DICOMDIR"]
    if not paths:
        raise UserError(f"{folder} holds no DICOM files. Name an image, or a series' own folder.")
    headers = []
    for path in paths:
        with decoding(path, quote=False):
            headers.append(_header(path))
    with decoding(folder, quote=False):
        order, geometry = _stack(folder, headers)
        patient = _patient(headers[0])
    require_size(folder, *geometry.size[::-1])
    volume = np.empty(geometry.size[::-1], np.float32)
    for at, index in enumerate(order):
        with decoding(paths[index], quote=False):
            volume[at] = _values(paths[index])
    slices = to_axial(volume, geometry)
    return Scan(slices, "volume", slice_spacing(geometry), True, geometry, patient)


def _stack(folder: Path, headers: list[Any]) -> tuple[list[int], Geometry]:
    if len({header.get("SeriesInstanceUID") for header in headers}) > 1:
        raise UserError(f"{folder} holds several DICOM series. Give each a folder of its own.")
    needed = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
    if len(headers) < 2 or not all(header.get(key) for header in headers for key in needed):
        raise UserError(
            f"{folder} is not a series: that takes two or more slices that say where they are. "
            "Name its files one by one."
        )
    first = headers[0]
    cosines = np.array([header.ImageOrientationPatient for header in headers], float)
    across, down = cosines[0, :3], cosines[0, 3:]
    normal = np.cross(across, down)
    positions = np.array([header.ImagePositionPatient for header in headers], float)
    order = np.argsort(positions @ normal)
    steps = np.diff(positions[order], axis=0)
    gap = float((steps @ normal).mean())
    if np.ptp(cosines, axis=0).max() > 1e-3 or not np.abs(steps - gap * normal).max() < 0.1 * gap:
        raise UserError(
            f"The slices in {folder} are not evenly stacked: one is missing or doubled, or the "
            f"gantry was tilted. If the series is complete: {_CONVERT}"
        )
    rows, columns = map(float, first.PixelSpacing)
    geometry = Geometry(
        (first.Columns, first.Rows, len(headers)),
        tuple(positions[order[0]].tolist()),
        (columns, rows, gap),
        tuple(np.column_stack([across, down, normal]).ravel().tolist()),
    )
    return order.tolist(), geometry


def _header(path: Path) -> Any:
    return _pydicom().dcmread(path, stop_before_pixels=True)


def _pydicom() -> Any:
    import pydicom

    # Its warnings and log lines quote the values that they find odd.
    warnings.filterwarnings("ignore", module="pydicom")
    logging.getLogger("pydicom").disabled = True
    logging.getLogger("pydicom").propagate = False
    return pydicom


def _values(path: Path) -> np.ndarray:
    pydicom = _pydicom()
    dataset = pydicom.dcmread(path)
    values = dataset.pixel_array
    photometric = dataset.get("PhotometricInterpretation")
    if photometric == "PALETTE COLOR":
        values = pydicom.pixels.apply_color_lut(values, dataset)
    if photometric == "PALETTE COLOR" or dataset.get("SamplesPerPixel", 1) == 3:
        return np.rint(values[..., :3] @ np.array([0.299, 0.587, 0.114], "f4")).astype(values.dtype)
    slope = float(dataset.get("RescaleSlope") or 1)
    if dataset.get("Modality") in ("CT", "MR"):
        return values * np.float32(slope) + np.float32(dataset.get("RescaleIntercept") or 0)
    # Anything else is stretched to its own range, which undoes all of a rescale but its sign.
    if (photometric == "MONOCHROME1") != (slope < 0):
        return -values if values.dtype.kind == "f" else ~values
    return values


def _spacing(header: Any) -> tuple[float, float] | None:
    """At the patient. The detector's own spacing counts only with a known magnification."""
    spacing, magnification = header.get("PixelSpacing"), 1.0
    if not spacing:
        spacing = header.get("ImagerPixelSpacing")
        detector = header.get("DistanceSourceToDetector")
        patient = header.get("DistanceSourceToPatient")
        magnification = header.get("EstimatedRadiographicMagnificationFactor") or (
            detector and patient and detector / patient
        )
    if not spacing or not magnification or np.size(spacing) != 2:
        return None
    rows, columns = (round(float(step) / float(magnification), 6) for step in spacing)
    return (rows, columns) if rows > 0 and columns > 0 else None


def _patient(header: Any) -> str | None:
    for key in ("PatientID", "PatientName", "StudyInstanceUID"):
        if text := str(header.get(key) or "").strip():
            return digest([key, text])
    return None
