"""Masks given as COCO polygons or run lengths, as in ARCADE (Popov et al., 2024)."""

import json
import os
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from angiosweep.data.files import kind
from angiosweep.data.formats.scan import decoding, require_size
from angiosweep.data.labels import Labels, Reading, selects
from angiosweep.data.layouts.folders import split_of
from angiosweep.data.layouts.listing import SPLITS, Item, Listing, Outlines, some
from angiosweep.errors import UserError

_STENOSIS = 26  # ARCADE's category; 1 to 25 are the segments of the coronary tree


def list_coco(root: Path, files: list[Path], labels: Labels | None) -> Listing | None:
    notes = []
    tasks = {part for file in files for part in file.parts[len(root.parts) : -1]}
    if {"syntax", "stenosis"} <= tasks:  # other images, labelled for another task
        lesions = labels is not None and selects(labels, _STENOSIS) and not selects(labels, 1)
        other = "syntax" if lesions else "stenosis"
        files = [file for file in files if other not in file.parts[len(root.parts) : -1]]
        notes.append(f"The {other} folder is left out: it is labelled for another task.")
    documents = {file: _document(file) for file in files if file.suffix.lower() == ".json"}
    if not any(documents.values()):
        return None
    images = {file for file in files if kind(file)}
    items: dict[Path, Item] = {}
    names: dict[int, str] = {}
    missing, twice = [], []
    for path, document in documents.items():
        if document is None:
            continue
        with decoding(path):
            names |= {entry["id"]: entry["name"] for entry in document.get("categories", ())}
            for name, outlines in _outlines(document):
                image = _locate(path, name, images)
                if image is None:
                    missing.append(f"{name} in {path.name}")
                elif image in items:
                    twice.append(f"{name} in {path.name}")
                else:
                    items[image] = _item(root, path, image, outlines)

    unlisted = sorted(image.relative_to(root).as_posix() for image in images - set(items))
    faults = (
        (missing, "Annotated images are missing: {}. Put them in a folder called images."),
        (twice, "Images are annotated twice: {}. Keep one annotation file for each."),
        (unlisted, "No annotation file lists {}. Annotate them or move them away."),
    )
    problems = tuple(message.format(some(found)) for found, message in faults if found)
    arcade = names.get(_STENOSIS) == "stenosis"
    if len(names) > 1 and not arcade:
        notes.append(f"Categories: {some([f'{id_} is {name}' for id_, name in names.items()])}.")
    layout, own = ("ARCADE", ("1-25",)) if arcade else ("COCO", None)
    return Listing(
        layout, tuple(items.values()), problems, tuple(notes), own, unpaired=(*missing, *unlisted)
    )


def draw(name: str, outlines: Outlines, labels: Labels | None) -> Reading:
    """The union of the chosen categories, rasterised by COCO's own rules."""
    from pycocotools import mask as coco

    warnings.filterwarnings("ignore", category=DeprecationWarning, module="pycocotools")
    height, width = outlines.height, outlines.width
    require_size(Path(name), 1, height, width)
    runs = []
    with decoding(Path(f"The annotation of {name}")):
        for category, shape in outlines.shapes:
            if labels is not None and not selects(labels, category):
                continue
            if isinstance(shape, dict):
                if list(shape["size"]) != [height, width]:
                    raise ValueError("its run lengths are for another size")
                listed = isinstance(shape["counts"], list)
                runs.append(coco.frPyObjects(shape, height, width) if listed else shape)
            elif not shape:
                raise UserError(f"An annotation of {name} has no outline. Boxes are not masks.")
            # Fewer than three points enclose nothing, and two would be taken for a box.
            elif polygons := [points for points in shape if len(points) >= 6]:
                if not all(np.abs(points).max() < 10 * (height + width) for points in polygons):
                    raise ValueError("a polygon lies far outside the image")
                runs += coco.frPyObjects(polygons, height, width)
        vessel = np.zeros((height, width), bool)
        for run in runs:
            vessel |= coco.decode(run).astype(bool)
    values = tuple(sorted({str(category) for category, _ in outlines.shapes}))
    return Reading(vessel, values, certain=labels is not None or len(values) <= 1)


def _document(path: Path) -> dict[str, Any] | None:
    content = path.read_bytes()
    if b'"images"' not in content:
        return None
    with decoding(path):
        document = json.loads(content)
    is_coco = isinstance(document, dict) and {"images", "annotations"} <= set(document)
    return document if is_coco else None


def _outlines(document: dict[str, Any]) -> list[tuple[str, Outlines]]:
    shapes = defaultdict(list)
    for entry in document["annotations"]:
        shapes[entry["image_id"]].append((int(entry["category_id"]), entry.get("segmentation")))
    if set(shapes) - {image["id"] for image in document["images"]}:
        raise ValueError("an annotation's image_id is not the id of any image")
    return [
        (
            image["file_name"].replace("\\", "/"),
            Outlines(int(image["height"]), int(image["width"]), tuple(shapes[image["id"]])),
        )
        for image in document["images"]
    ]


def _locate(document: Path, name: str, images: set[Path]) -> Path | None:
    part = document.stem.rpartition("_")[2]  # train2017, of instances_train2017.json
    for base in (document.parent, document.parent.parent):
        for folder in (f"images/{part}", f"{part}/images", part, "images", "."):
            path = Path(os.path.normpath(base / folder / name))
            if path in images:
                return path
    return None


def _item(root: Path, document: Path, image: Path, outlines: Outlines) -> Item:
    name = image.relative_to(root)
    named = SPLITS.get(document.stem.rpartition("_")[2].lower().rstrip("0123456789"))
    return Item(name.as_posix(), image, outlines, split=split_of(name.parts[:-1]) or named)
