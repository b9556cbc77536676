"""Public sets as they are downloaded. Each function gives None unless the files are its set."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from angiosweep.data.files import kind, stem
from angiosweep.data.formats.scan import decoding
from angiosweep.data.layouts.folders import pair
from angiosweep.data.layouts.listing import SPLITS, Item, Listing
from angiosweep.data.layouts.tables import heading, read_table
from angiosweep.errors import UserError

_NNUNET_FOLDERS = ("imagesTr", "labelsTr", "imagesTs", "labelsTs")


def mosxav(root: Path, files: list[Path]) -> Listing | None:
    """Videos `vNN`, some of whose frames are labelled. Class 1 is vessel; the rest are devices."""
    videos = [file for file in files if re.fullmatch(r"v\d+", file.parent.name) and kind(file)]
    frames = {_frame_key(file): file for file in videos if file.parts[-3] == "JPEGImages"}
    masks = [file for file in videos if file.parts[-3] == "Annotations_Semantic"]
    if not frames:
        return None
    if not masks:
        raise UserError(
            f"{root} is laid out as MOSXAV but has no Annotations_Semantic folder. Download it: "
            "the ids in Annotations change from video to video and do not say what is vessel."
        )
    items, problems = [], []
    splits = {part: _video_splits(part) for part in {mask.parents[2] for mask in masks}}
    for mask in masks:
        part, video, _ = key = _frame_key(mask)
        if key not in frames:
            problems.append(f"No frame for the mask {mask}. Download it again.")
            continue
        name = frames[key].relative_to(root).as_posix()
        split = "test" if part.name == "test" else splits[part].get(video, "train")
        items.append(Item(name, frames[key], mask, patient=f"{part.name}/{video}", split=split))
    note = f"{len(frames) - len(items)} frame(s) without a mask are left out."
    return Listing("MOSXAV", tuple(items), tuple(problems), (note,), (1, "#55aaff"), public=True)


def _frame_key(file: Path) -> tuple[Path, str, str]:
    return file.parents[2], file.parent.name, stem(file.name)


def _video_splits(part: Path) -> dict[str, str]:
    splits: dict[str, str] = {}
    for folder in (part.parent / "ImageSets", part / "ImageSets"):
        for split in ("train", "val"):
            if (path := folder / f"{split}.txt").is_file():
                with decoding(path):
                    videos = path.read_text(encoding="utf-8-sig").split()
                for video in videos:
                    if splits.setdefault(video, split) != split:
                        raise UserError(f"{folder} lists {video} for train and val. Keep one.")
    return splits


def xacv(root: Path, files: list[Path]) -> Listing | None:
    """Videos in a folder for each patient, with about two labelled frames each."""
    pictures = [file for file in files if file.parent.name.startswith("CVAI-") and kind(file)]
    if not any(file.parts[-3] == "ground_truth" for file in pictures):
        return None
    vessels = [file for file in pictures if not file.parent.name.upper().endswith("CATH")]
    listing = pair(root, vessels, sparse=True)
    return _with_patients(listing, "XACV", lambda image: image.parents[2].name, public=True)


def asoca(root: Path, files: list[Path]) -> Listing | None:
    """A volume for each patient, under Normal and Diseased. The test volumes have no labels."""
    volumes = [file for file in files if kind(file) == "volume"]
    labelled = [
        file
        for file in volumes
        if file.parent.name in ("CTCA", "Annotations")
        and re.fullmatch(r"(Normal|Diseased)_\d+", stem(file.name))
    ]
    if not labelled:
        return None
    listing = _leaving_out(pair(root, labelled), len(volumes) - len(labelled), "have no labels")
    return _with_patients(listing, "ASOCA", lambda image: stem(image.name), public=True)


def imagecas(root: Path, files: list[Path]) -> Listing | None:
    """A volume for each patient, with the first split of the set's workbook if it is there."""
    pattern = re.compile(r"(?:^|/)(\d+)[./](?:img|label)\.nii(?:\.gz)?$")
    ids = {file: pattern.search(file.as_posix()) for file in files if kind(file) == "volume"}
    patients = {file: match[1] for file, match in ids.items() if match}
    if not ids or len(patients) < len(ids):
        return None
    listing = _with_patients(pair(root, list(ids)), "ImageCAS", patients.__getitem__)
    sheet = next((f for f in files if f.name.lower() == "imagecas_data_split.xlsx"), None)
    if sheet is None:
        return listing
    splits = imagecas_splits(sheet)
    if not set(patients.values()) <= set(splits):
        note = f"{sheet.name} is not used: it lists other ids than those in the files' names."
        return replace(listing, notes=(*listing.notes, note))
    items = tuple(replace(item, split=splits[patients[item.image]]) for item in listing.items)
    return replace(listing, items=items)


def imagecas_splits(sheet: Path) -> dict[str, str]:
    """Each volume's id with its part in Split-1."""
    table = read_table(sheet, lambda cells: {"filename", "split1"} <= set(map(heading, cells)))
    if table is None:
        raise UserError(f"{sheet} has no columns FileName and Split-1. Download it again.")
    (_, header), *rows = table[0]
    name, split = (list(map(heading, header)).index(key) for key in ("filename", "split1"))
    with decoding(sheet):
        return {cells[name]: SPLITS[cells[split].lower()] for _, cells in rows}


def nnunet(root: Path, files: list[Path]) -> Listing | None:
    """nnU-Net's raw layout, and the Decathlon's, which it grew from."""
    bases = {file.parents[1] for file in files if file.parent.name == "imagesTr"}
    if len(bases) != 1 or not (path := (base := bases.pop()) / "dataset.json").is_file():
        return None
    with decoding(path):
        description = json.loads(path.read_bytes())
        declared = description.get("labels", {})
        decathlon = all(str(key).isdigit() for key in declared)
        values = {name: int(key) for key, name in declared.items()} if decathlon else declared
        channels = len(description.get("channel_names") or description.get("modality") or "1")
    if channels > 1:
        raise UserError(f"{path} declares {channels} channels. List one in a CSV manifest.")
    listing = pair(root, [f for f in files if f.parent.name in _NNUNET_FOLDERS and kind(f)])
    listing = replace(listing, layout="Decathlon" if decathlon else "nnU-Net")

    named = {name: value for name, value in values.items() if value != 0}
    if len(named) > 1:
        vessel = [v for name, v in named.items() if re.search("(?i)vessel|arter|coronar", name)]
        note = f"{path.name} has the labels {', '.join(f'{v} ({n})' for n, v in named.items())}."
        if len(vessel) == 1 and isinstance(vessel[0], int) and "ignore" not in named:
            listing = replace(listing, labels=(vessel[0],))
            note += f" Unless `labels` is set, {vessel[0]} is taken as the vessel."
        listing = replace(listing, notes=(*listing.notes, note))
    if (path := base / "splits_final.json").is_file():
        with decoding(path):
            val = set(json.loads(path.read_bytes())[0]["val"])
        items = (
            replace(item, split="val")
            if item.split == "train" and stem(item.image.name).removesuffix("_0000") in val
            else item
            for item in listing.items
        )
        listing = replace(listing, items=tuple(items))
    return listing


def xcad(root: Path, files: list[Path]) -> Listing | None:
    """Only `test` has real labels; the masks under `train` are synthetic or absent."""
    pictures = [file for file in files if kind(file)]
    test = [f for f in pictures if f.parts[-3:-1] in (("test", "images"), ("test", "masks"))]
    if not test:
        return None
    base = test[0].parents[2]
    if "xcad" not in base.name.lower() and not (base / "train" / "trainB").is_dir():
        return None
    listing = replace(pair(root, test), layout="XCAD")
    return _leaving_out(listing, len(pictures) - len(test), "have no real labels")


def ica_nj(root: Path, files: list[Path]) -> Listing | None:
    """Zhao et al., Comput Biol Med 136:104667. The number after `nj_` is the patient."""
    named = [file for file in files if re.match(r"nj_\d+_", file.name)]
    if not named or named != [file for file in files if kind(file)]:
        return None
    listing = pair(root, named)
    return _with_patients(listing, "ICA_NJ", lambda f: f"nj_{f.name.split('_')[1]}", public=True)


def _with_patients(
    listing: Listing, layout: str, patient_of: Callable[[Path], str], public: bool = False
) -> Listing:
    items = tuple(replace(item, patient=patient_of(item.image)) for item in listing.items)
    return replace(listing, layout=layout, items=items, public=public)


def _leaving_out(listing: Listing, count: int, reason: str) -> Listing:
    note = f"{count} file(s) are left out: they {reason}."
    return replace(listing, notes=(*listing.notes, note)) if count else listing
