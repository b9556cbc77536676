"""Finding the files under a folder, and telling which kind each is."""

import os
import re
from pathlib import Path

PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".pbm", ".gif")
VOLUMES = (".nii.gz", ".nii", ".nrrd", ".mha")
DICOM = (".dcm", ".dicom", ".ima")
_NOT_DATA = ("__macosx", "thumbs.db", "desktop.ini", "dicomdir", "@eadir")


def walk(root: Path) -> list[Path]:
    """Every file under a folder, sorted, without what operating systems leave behind."""
    found: list[Path] = []

    def visit(folder: Path, above: frozenset[Path]) -> None:
        real = folder.resolve()
        if real in above:  # a link back to a folder that holds it
            return
        with os.scandir(folder) as entries:
            listed = sorted(entries, key=lambda entry: entry.name)
        for entry in listed:
            if entry.name.startswith(".") or entry.name.lower() in _NOT_DATA:
                continue
            if entry.is_dir():
                visit(folder / entry.name, above | {real})
            elif entry.is_file() or entry.is_symlink():  # a broken link is reported when read
                found.append(folder / entry.name)

    visit(root, frozenset())
    return found


def extension(name: str) -> str:
    """The ending of a file name, in lower case, if it is one that we read; else ''."""
    lower = name.lower()
    return next((end for end in PICTURES + VOLUMES + DICOM if lower.endswith(end)), "")


def stem(name: str) -> str:
    """A name or path without its `extension`. Other dots stay: DICOM names are full of them."""
    return name[: len(name) - len(extension(name))]


def kind(path: Path) -> str | None:
    """picture, volume or dicom; None for any other file. DICOM needs no extension."""
    end = extension(path.name)
    if end:
        return "picture" if end in PICTURES else "volume" if end in VOLUMES else "dicom"
    if re.fullmatch(r"\.[a-z]{2,5}", path.suffix.lower()) or not path.is_file():
        return None
    with path.open("rb") as file:
        return "dicom" if file.read(132)[128:] == b"DICM" else None
