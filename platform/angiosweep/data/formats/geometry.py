"""Turning a volume of any orientation into axial slices, and back.

Slices run from the feet to the head, rows from front to back and columns from the patient's right
to left. Axes are only swapped and reversed, never resampled.
"""

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np


@dataclass(frozen=True)
class Geometry:
    """Where a file's voxels are, in its own axis order and ITK's conventions (x first, LPS, mm)."""

    size: tuple[int, ...]
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    direction: tuple[float, ...]

    @property
    def flat(self) -> bool:
        """A single image, which stays as it is stored."""
        return len(self.size) == 2 or 1 in self.size


def to_axial(array: np.ndarray, geometry: Geometry) -> np.ndarray:
    """From ITK's [z, y, x] to [slices, H, W]."""
    order, flips = _axes(geometry)
    return np.flip(array.reshape(_size(geometry)[::-1]).T.transpose(order), flips).T


def from_axial(slices: np.ndarray, geometry: Geometry) -> np.ndarray:
    """The inverse of `to_axial`."""
    order, flips = _axes(geometry)
    return np.flip(slices.T, flips).transpose(np.argsort(order)).T.reshape(geometry.size[::-1])


def slice_spacing(geometry: Geometry) -> tuple[float, float]:
    """mm between the rows and between the columns of a slice."""
    columns, rows, _ = _axes(geometry)[0]
    # NIfTI holds 32-bit floats, NRRD and DICOM decimals.
    return round(geometry.spacing[rows], 6), round(geometry.spacing[columns], 6)


def stored_axially(geometry: Geometry) -> bool:
    """Whether the file's own order of slices, rows and columns is ours."""
    return bool(np.allclose(_direction(geometry), np.eye(3), atol=0.5))


def coincide(one: Geometry, other: Geometry) -> bool:
    """Whether two volumes' axial slices lie within half a voxel of each other everywhere."""
    apart = np.linalg.norm(_corners(one) - _corners(other), axis=1).max()
    return bool(apart < 0.5 * min(one.spacing))


def _size(geometry: Geometry) -> tuple[int, ...]:
    return (*geometry.size, 1)[:3]


def _direction(geometry: Geometry) -> np.ndarray:
    matrix, count = np.eye(3), len(geometry.size)
    matrix[:count, :count] = np.reshape(geometry.direction, (count, count))
    return matrix


def _axes(geometry: Geometry) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The file's axis for each of ours (column, row, slice), and which of ours run backwards."""
    if geometry.flat:
        thin = max(axis for axis in range(3) if _size(geometry)[axis] == 1)
        return (*(axis for axis in range(3) if axis != thin), thin), ()
    matrix = _direction(geometry)
    order = max(permutations(range(3)), key=lambda axes: np.abs(matrix[range(3), axes]).sum())
    return order, tuple(ours for ours in range(3) if matrix[ours, order[ours]] < 0)


def _corners(geometry: Geometry) -> np.ndarray:
    order, flips = _axes(geometry)
    ends = [(0, _size(geometry)[axis] - 1) for axis in order]
    ours = np.array(list(product(*(e[::-1] if a in flips else e for a, e in enumerate(ends)))))
    steps = ours[:, np.argsort(order)] * (*geometry.spacing, 1.0)[:3]
    return steps @ _direction(geometry).T + (*geometry.origin, 0.0)[:3]
