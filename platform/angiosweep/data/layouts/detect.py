"""Choosing the layout of a path."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from angiosweep.data.files import kind, walk
from angiosweep.data.formats.dicom import is_slice
from angiosweep.data.labels import Labels
from angiosweep.data.layouts import public
from angiosweep.data.layouts.coco import list_coco
from angiosweep.data.layouts.folders import pair
from angiosweep.data.layouts.listing import Listing, some
from angiosweep.data.layouts.manifest import read_manifest
from angiosweep.data.layouts.tables import TABLES
from angiosweep.errors import UserError

_PUBLIC = (
    public.nnunet,
    public.mosxav,
    public.xacv,
    public.asoca,
    public.imagecas,
    public.xcad,
    public.ica_nj,
)


def list_set(path: Path, labels: Labels | None = None) -> Listing:
    """The labelled files of a folder or a manifest, whose path is absolute. Decodes no image."""
    if not path.exists():
        raise UserError(f"There is no data at {path}. Name a folder or a CSV manifest.")
    if not path.is_dir():
        if path.suffix.lower() not in TABLES:
            raise UserError(
                f"{path} is a single file. Name a folder of images and masks, or a CSV manifest; "
                "unpack archives first."
            )
        return read_manifest(path)
    if (path / "manifest.csv").is_file():
        return read_manifest(path / "manifest.csv")
    files = walk(path)
    for recognise in _PUBLIC:
        if listing := recognise(path, files):
            return listing
    listing = _pair_with_series(path, [file for file in files if kind(file)])
    if not listing.items:
        listing = list_coco(path, files, labels) or listing
    if tables := [f.name for f in files if f.parent == path and f.suffix.lower() == ".csv"]:
        note = f"Not read: {some(tables)}. To use a manifest, name it in place of the folder."
        return replace(listing, notes=(*listing.notes, note))
    return listing


def _pair_with_series(root: Path, files: list[Path]) -> Listing:
    """A folder of CT slices that have no masks of their own is one volume, with one mask."""
    listing = pair(root, files)
    paired = {item.image.parent for item in listing.items if kind(item.image) == "dicom"}
    slices = defaultdict(list)
    for file in files if listing.problems else ():
        if file.parent not in paired and kind(file) == "dicom":
            slices[file.parent].append(file)
    series = [folder for folder, found in slices.items() if len(found) > 1 and is_slice(found[0])]
    if not series:
        return listing
    inside = {file for folder in series for file in slices[folder]}
    return pair(root, [file for file in files if file not in inside] + series)
