"""Pairing images with masks by the names of their folders and files."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from angiosweep.data.files import stem
from angiosweep.data.layouts.listing import SPLITS, Item, Listing, some

_MASK = "masks?|labels?|gts?|ground[ _-]?truths?|annotations?|ann|segs?|segmentations?|manual"
_IMAGE = "images?|imgs?|frames?|ctca|ica_png|jpegimages"
_SPLIT = "|".join(SPLITS)
_FOLDER = re.compile(
    rf"(?:(?P<before>{_SPLIT})[ _-]?)?(?:(?:vessel|binary|1st)[ _-]?)?"
    rf"(?:(?P<mask>{_MASK}|targets?)|{_IMAGE})(?:[ _-]?(?P<after>{_SPLIT}))?"
)
_SPLIT_FOLDER = re.compile(rf"({_SPLIT})(?:[ _-]?(?:set|data))?")
_MASK_AFFIX = re.compile(rf"(?:^|[ _.-]|(?<=\d))(?:{_MASK})$|^(?:{_MASK})(?:[ _.-]|(?=\d))")
_IMAGE_AFFIX = re.compile(
    r"(?:^|[ _.-])(?:image|img)$|^(?:image|img)(?:[ _.-]|(?=\d))|^(?:ct|c?cta|dicom|volume)$"
)


@dataclass(frozen=True)
class _Entry:
    path: Path
    name: str
    is_mask: bool
    split: str | None
    folders: tuple[str, ...]  # without those that name a role or a split
    role_at: int | None  # where among them the folder that names its role was
    stem: str  # without the part that names a role


def pair(root: Path, files: list[Path], sparse: bool = False) -> Listing:
    """Match each mask with its image. With `sparse`, an image may lack a mask and is left out."""
    entries = [_parse(path, path.parts[len(root.parts) :] or (root.name,)) for path in files]
    images = [entry for entry in entries if not entry.is_mask]
    exact, loose = defaultdict(list), defaultdict(list)
    for image in images:
        exact[_key(image)].append(image)
        if image.role_at is None:  # any of its folders may be the images' one, oddly named
            for at in range(len(image.folders)):
                loose[_key(image, without=at), at].append(image)

    masks_of: dict[_Entry, list[_Entry]] = defaultdict(list)
    orphans, ambiguous, undecided = [], [], set()
    for mask in (entry for entry in entries if entry.is_mask):
        found = exact.get(_key(mask)) or loose.get((_key(mask), mask.role_at or 0), [])
        if len(found) == 1:
            masks_of[found[0]].append(mask)
        elif found:
            ambiguous.append(f"{mask.name} fits {' and '.join(image.name for image in found)}")
            undecided.update(found)
        else:
            orphans.append(mask.name)
    for image, masks in masks_of.items():
        if len(masks) > 1:
            ambiguous.append(f"{image.name} has {' and '.join(mask.name for mask in masks)}")

    alone = [image for image in images if image not in masks_of and image not in undecided]
    labelled_splits = {image.split for image in masks_of}
    # A whole test part without masks is how challenges are published. Anything less is a mistake.
    unlabelled: list[str] = []
    missing: list[str] = []
    for image in alone:
        withheld = image.split == "test" and "test" not in labelled_splits
        (unlabelled if masks_of and (sparse or withheld) else missing).append(image.name)

    problems, notes = [], []
    if missing:
        problems.append(
            f"No mask for {len(missing)} image(s): {some(missing)}. Add the masks (the same name "
            "in a folder called masks, or the name plus _gt), move the images away, or list the "
            "pairs in a CSV manifest."
        )
    if orphans:
        problems.append(
            f"No image for {len(orphans)} mask(s): {some(orphans)}. Add the images, or move the "
            "masks away."
        )
    if ambiguous:
        problems.append(
            f"Some files pair in more than one way: {some(ambiguous)}. Keep one of each, or list "
            "the pairs in a CSV manifest."
        )
    if unlabelled:
        notes.append(f"{len(unlabelled)} image(s) without a mask are left out: {some(unlabelled)}.")
    items = tuple(_item(image, masks[0]) for image, masks in masks_of.items())
    return Listing("folders", items, tuple(problems), tuple(notes), unpaired=(*missing, *orphans))


def split_of(folders: tuple[str, ...]) -> str | None:
    """The split that the innermost of these folders names, if any does."""
    matches = (_SPLIT_FOLDER.fullmatch(folder.lower()) for folder in reversed(folders))
    return next((SPLITS[match[1]] for match in matches if match), None)


def names_a_mask(name: str) -> bool:
    """Whether a relative path says that its file is a mask."""
    return _parse(Path(name), tuple(name.split("/"))).is_mask


def plain_parts(name: str) -> tuple[str, ...]:
    """A relative path without what tells an image from its mask, so that both give the same."""
    entry = _parse(Path(name), tuple(name.split("/")))
    return tuple(filter(None, _key(entry)))


def _item(image: _Entry, mask: _Entry) -> Item:
    folders = min(image.folders, mask.folders, key=len)
    return Item(image.name, image.path, mask.path, split=image.split, folders=folders)


def _key(entry: _Entry, without: int | None = None) -> tuple:
    folders = (name.lower() for at, name in enumerate(entry.folders) if at != without)
    return (entry.split, *filter(None, (*folders, entry.stem)))


def _parse(path: Path, parts: tuple[str, ...]) -> _Entry:
    split = split_of(parts[:-1])
    folders = [part for part in parts[:-1] if not split_of((part,))]
    roles = [(at, role) for at, name in enumerate(folders) if (role := _role(name))]
    name = stem(parts[-1]).lower()
    role_at, is_mask = None, False
    if roles:
        role_at, role = roles[-1]
        is_mask = bool(role["mask"])
        split = SPLITS.get(role["before"] or role["after"], split)
        del folders[role_at]
        if role[0] in ("imagestr", "imagests"):
            name = name.removesuffix("_0000")  # nnU-Net's first channel
    bare = _MASK_AFFIX.sub("", name, count=1)
    is_mask = is_mask or bare != name
    bare = _IMAGE_AFFIX.sub("", stem(bare), count=1)
    return _Entry(path, "/".join(parts), is_mask, split, tuple(folders), role_at, bare)


def _role(folder: str) -> re.Match[str] | None:
    return _FOLDER.fullmatch(folder.lower())
