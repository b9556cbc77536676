"""Finding and reading the masks that some other run predicted for our images."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from angiosweep.data.decode import in_order
from angiosweep.data.files import kind, stem, walk
from angiosweep.data.formats.read import read_labels
from angiosweep.data.labels import binarise, list_values
from angiosweep.data.layouts.folders import names_a_mask, plain_parts
from angiosweep.data.layouts.listing import some
from angiosweep.data.nnunet import case_id
from angiosweep.data.pack import Case, Pack
from angiosweep.data.prepare import set_name
from angiosweep.data.splits import Subset
from angiosweep.errors import UserError

_Target = tuple[str, int | None]  # a source file, and one of its frames or all of them
_Match = tuple[Path, bool]  # a prediction, and whether it holds all of the source's frames
_PREDICTED = re.compile(r"[ _.-]pred(?:iction|icted)?(?=\.[a-z.]+$)", re.IGNORECASE)


def read_predictions(
    folder: Path, pack: Pack, subset: Subset, alone: bool = False
) -> Iterator[np.ndarray] | None:
    """The boolean mask of each of the subset's cases, in its order, from anywhere under `folder`.

    None if the folder holds none of them, and `UserError` if it holds only some, or if any is
    faulty. `alone` says that the folder is meant for this subset, so that a bare `1.png` is not
    ambiguous for fitting another part of the set as well.
    """
    if not folder.is_dir():
        raise UserError(f"There is no folder of predicted masks at {folder}.")
    cases = [pack.cases[index] for index in subset.indices]
    matches = _match(folder, cases, cases if alone else pack.cases, set_name(subset.path))
    if not matches:
        return None
    if missing := sorted(case.name for case in cases if case.name not in matches):
        narrower = ", or choose a part with --split" if subset.name == "all" else ""
        raise UserError(
            f"{folder} has no mask for {len(missing)} of the {len(cases)} images in "
            f"'{subset.name}': {some(missing)}. Predict them too{narrower}."
        )
    wanted = defaultdict(list)
    for case in cases:
        wanted[matches[case.name]].append(case)
    masks: dict[str, bytes] = {}  # compressed, since a volume's slices are wanted out of order
    frames = defaultdict(set)
    for case in pack.cases:
        frames[case.file].add(case.frame or 0)

    def read(match: _Match) -> dict[str, bytes]:
        return _read(*match, wanted[match], frames[wanted[match][0].file])

    for found in in_order(read, wanted):
        masks |= found
    return (_expand(masks[case.name], case) for case in cases)


def _match(
    folder: Path, cases: Sequence[Case], rivals: Sequence[Case], set_folder: str
) -> dict[str, _Match]:
    files = [file for file in walk(folder) if _may_be_prediction(folder, file)]
    exported: dict[str, dict[str, list[Path]]] = defaultdict(dict)
    for file in files:
        name = stem(file.name).removesuffix("_0000")
        exported[re.sub(r"_copy\d+$", "", name)].setdefault(name, []).append(file)
    named = _by_source_name(folder, files, rivals, set_folder)

    matches = {}
    for case in cases:
        if copies := exported.get(case_id(case)):
            found = copies[min(copies)]  # they all show one image
            _require_one(case, found)
            matches[case.name] = found[0], False
            continue
        options = [
            (rank, file, shared, frame is None)
            for frame in {case.frame, None}
            for rank, file, shared in named.get((case.file, frame), ())
        ]
        if not options:
            continue
        best = max(rank for rank, *_ in options)
        options = [option for option in options if option[0] == best]
        _require_one(case, [file for _, file, *_ in options])
        _, file, shared, whole = options[0]
        if len(shared) > 1:
            raise UserError(
                f"{file} could be the mask of {some(sorted({name for name, _ in shared}))}. Keep "
                "the images' folders in the predictions' paths."
            )
        matches[case.name] = file, whole
    return matches


def _may_be_prediction(folder: Path, file: Path) -> bool:
    inside = file.relative_to(folder).as_posix().lower()
    return not re.search(r"(^|[/_.-])overlays?[/.]", inside) and kind(file) in ("picture", "volume")


def _by_source_name(
    folder: Path, files: list[Path], cases: Sequence[Case], set_folder: str
) -> dict[_Target, list[tuple[tuple[int, int, bool], Path, set[_Target]]]]:
    """For each target, the files that fit it best: how well, the file, and all it fits as well.

    A file fits if its path ends in the source's, or the source's ends in its own.
    """
    whole: dict[tuple[str, ...], set[_Target]] = defaultdict(set)
    endings: dict[tuple[str, ...], set[_Target]] = defaultdict(set)
    parts_of = {name: plain_parts(name) for name in {case.file for case in cases}}
    for file_name, frame in {(c.file, frame) for c in cases for frame in (c.frame, None)}:
        parts = parts_of[file_name] + (() if frame is None else (f"{frame:05d}",))
        target = file_name, frame
        whole[parts].add(target)
        whole[(set_folder.lower(), *parts)].add(target)
        for start in range(1, len(parts) - (frame is not None)):  # a bare frame number is no name
            endings[parts[start:]].add(target)

    found = defaultdict(list)
    for file in files:
        name = _PREDICTED.sub("", file.relative_to(folder).as_posix())
        parts = plain_parts(name)
        for start in range(max(1, len(parts))):
            targets = whole.get(parts[start:]) or (endings.get(parts) if start == 0 else None)
            if targets:
                rank = len(parts) - start, -start, names_a_mask(name)
                for target in targets:
                    found[target].append((rank, file, targets))
                break
    return found


def _require_one(case: Case, files: list[Path]) -> None:
    if len(files) > 1:
        raise UserError(
            f"{case.name} has several predictions: {some([str(file) for file in files])}. Name a "
            "folder that holds one run's masks."
        )


def _read(path: Path, whole: bool, cases: list[Case], labelled: set[int]) -> dict[str, bytes]:
    pages, masks = read_labels(path), {}
    needed = max(labelled) + 1 if whole else 1
    unknown_length = whole and cases[0].frame is not None and len(labelled) < max(2, needed)
    if len(pages) < needed or (len(pages) > needed and not unknown_length):
        raise UserError(
            f"{path} has {len(pages)} frame(s) where {cases[0].file} needs {needed}. Save "
            "predictions at their images' own size."
        )
    for case in cases:
        page = (case.frame or 0) if whole else 0
        reading = binarise(pages[page], None)
        if not reading.certain:
            raise UserError(
                f"{path} is not a binary mask: it holds {list_values(reading.values)}. Save the "
                "vessel as one value on a background of 0."
            )
        if reading.vessel.shape != (case.height, case.width):
            rows, columns = reading.vessel.shape
            raise UserError(
                f"{path} is {columns} x {rows} px but {case.name} is {case.width} x {case.height}. "
                "Save predictions at their images' own size."
            )
        masks[case.name] = zlib.compress(np.packbits(reading.vessel).tobytes(), 1)
    return masks


def _expand(data: bytes, case: Case) -> np.ndarray:
    bits = np.frombuffer(zlib.decompress(data), np.uint8)
    return np.unpackbits(bits, count=case.height * case.width).view(bool).reshape(case.height, -1)
