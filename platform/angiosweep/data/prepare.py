"""From a study's `data` section to the subsets that its trials train on and are scored on."""

import os
from dataclasses import replace
from pathlib import Path

from angiosweep.data.load import Findings, describe_problems, load
from angiosweep.data.pack import Pack
from angiosweep.data.settings import DataSettings, Source
from angiosweep.data.splits import (
    PARTS,
    Fold,
    Prepared,
    Subset,
    divide,
    has_official_split,
    leaks,
    make_subset,
    merged_groups,
)
from angiosweep.errors import UserError


def prepare(settings: DataSettings) -> Prepared:
    """Pack every set and split the main one. Raises `UserError` for anything that would mislead."""
    pack, findings = load(settings)
    name = set_name(settings.path)
    notes = [f"{name}: {note}" for note in findings.notes]
    if has_official_split(pack.cases) and settings.split.official:
        if settings.folds is not None:
            notes.append(f"{name}: The folds replace the set's own split.")
        elif problems := leaks(pack.cases):
            raise UserError(describe_problems(str(settings.path), problems))
    elif settings.split.official and any(case.split in ("val", "test") for case in pack.cases):
        notes.append(f"{name}: The set has no training part of its own, so it is split afresh.")
    groups = merged_groups(pack.cases)
    if merged := len({case.group for case in pack.cases}) - len(set(groups)):
        notes.append(f"{name}: {merged} patient(s) share an image with another and count as one.")
    divided = divide(pack.cases, groups, settings.split, settings.folds)
    seen = {index for parts in divided for index in parts["train"] + parts["val"]}
    external, external_notes = _external(settings, pack, findings, seen)

    folds = []
    for number, parts in enumerate(divided):
        for part in ("train", "val"):
            if not any(pack.cases[index].foreground for index in parts[part]):
                raise UserError(
                    f"No mask in the {part} part of {name} holds a vessel. Check the labels with "
                    "`angiosweep data check`, or choose another data.split.seed."
                )
        if not settings.empty_slices:
            parts["train"] = [index for index in parts["train"] if pack.cases[index].foreground]
        train, val, test = (make_subset(p, pack, parts[p], groups, settings.path) for p in PARTS)
        folds.append(Fold(number, train, val, test if test.indices else None, external))
    return Prepared(name, pack.synthetic, tuple(folds), (*notes, *external_notes))


def set_name(path: str | None) -> str:
    """A folder's name, or a manifest's without its extension."""
    if path is None:
        return "phantoms"
    whole = Path(os.path.normpath(Path(path).expanduser().absolute()))
    return (whole.stem if whole.is_file() else whole.name) or "data"


def _external(
    settings: DataSettings, main: Pack, main_findings: Findings, seen: set[int]
) -> tuple[tuple[Subset, ...], list[str]]:
    """The external sets, less every patient that `seen`, the trained-on cases, gives away."""
    images = {main.cases[index].image_digest for index in seen if not main.cases[index].blank}
    seen_groups = {main.cases[index].group for index in seen}
    patients = {id_ for group in seen_groups for id_ in main_findings.identities.get(group, ())}
    subsets: list[Subset] = []
    notes = []
    for given in dict.fromkeys(settings.external):
        source = Source(given) if isinstance(given, str) else given
        source = replace(source, window=source.window or settings.window)
        pack, findings = load(source)
        name = _unique(set_name(source.path), {*PARTS, *(subset.name for subset in subsets)})
        notes += [f"{name}: {note}" for note in findings.notes]
        groups = merged_groups(pack.cases)
        known = {
            group
            for case, group in zip(pack.cases, groups, strict=True)
            if case.image_digest in images
            or patients.intersection(findings.identities.get(case.group, ()))
        }
        unseen = [index for index, group in enumerate(groups) if group not in known]
        if not unseen:
            raise UserError(
                f"Every patient of the external set {source.path} is in the training data, so it "
                "cannot test anything. Name a set of other patients; if these are others with the "
                "same ids, give them ids of their own."
            )
        if known:
            notes.append(
                f"{name}: {len(groups) - len(unseen)} image(s) of {len(known)} patient(s) are "
                "left out, because the training data has the same patient id or the same image."
            )
        subsets.append(make_subset(name, pack, unseen, groups, source.path))
    return tuple(subsets), notes


def _unique(name: str, taken: set[str]) -> str:
    if name.lower() in PARTS:
        name = f"external_{name}"
    candidates = (name if count == 1 else f"{name}_{count}" for count in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)
