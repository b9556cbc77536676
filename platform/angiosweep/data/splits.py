"""Dividing a pack by patient. The division follows from the images' content and the seed alone."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from angiosweep.data.layouts.listing import some
from angiosweep.data.pack import Case, Pack
from angiosweep.data.settings import SplitSettings
from angiosweep.digests import digest
from angiosweep.errors import UserError

PARTS = ("train", "val", "test")
Parts = dict[str, list[int]]


@dataclass(frozen=True)
class Subset:
    name: str  # train, val, test, or an external set's name
    pack: str
    indices: tuple[int, ...]  # ordered by content
    groups: tuple[str, ...]  # for each index
    content: str  # digest of the images, the masks and which belong together; no names
    digest: str  # of the content, case names, groups and spacings
    path: str | None


@dataclass(frozen=True)
class Fold:
    number: int  # from 0
    train: Subset
    val: Subset
    test: Subset | None
    external: tuple[Subset, ...]


@dataclass(frozen=True)
class Prepared:
    name: str
    synthetic: bool
    folds: tuple[Fold, ...]
    notes: tuple[str, ...]


def make_subset(
    name: str, pack: Pack, indices: Iterable[int], groups: Sequence[str], path: str | None
) -> Subset:
    """`groups` has an entry for every case of the pack."""
    keys = {i: (pack.cases[i].image_digest, pack.cases[i].mask_digest) for i in indices}
    held = defaultdict(list)
    for index, key in keys.items():
        held[groups[index]].append(key)
    # Blank slices are equal in every patient; the rest of the patient's images order them.
    ties = {group: digest(sorted(found)) for group, found in held.items()}
    order = sorted(keys, key=lambda index: (keys[index], ties[groups[index]]))
    cases, own = [pack.cases[i] for i in order], tuple(groups[i] for i in order)
    # Validation averages within groups, so which images go together can decide the best epoch.
    numbers = {group: number for number, group in enumerate(dict.fromkeys(own))}
    content = digest([[(c.image_digest, c.mask_digest) for c in cases], [numbers[g] for g in own]])
    whole = digest([content, [(case.name, case.spacing) for case in cases], own])
    return Subset(name, pack.key, tuple(order), own, content, whole, path)


def duplicates(cases: Sequence[Case]) -> list[list[int]]:
    """The sets of cases that show the same image."""
    same = defaultdict(list)
    for index, case in enumerate(cases):
        if not case.blank:
            same[case.image_digest].append(index)
    return [indices for indices in same.values() if len(indices) > 1]


def merged_groups(cases: Sequence[Case]) -> list[str]:
    """Each case's group, once patients who share an image are one."""
    parent = {case.group: case.group for case in cases}

    def root(group: str) -> str:
        while parent[group] != group:
            parent[group] = parent[parent[group]]
            group = parent[group]
        return group

    for indices in duplicates(cases):
        roots = {root(cases[index].group) for index in indices}
        parent.update(dict.fromkeys(roots, min(roots)))
    return [root(case.group) for case in cases]


def leaks(cases: Sequence[Case]) -> list[str]:
    """What is wrong with a set's own split: patients or images in more than one part."""
    if not has_official_split(cases):
        return []
    members = defaultdict(list)
    for index, case in enumerate(cases):
        members[case.group].append(index)
    problems = []
    for what, sets in (("patient", members.values()), ("image", duplicates(cases))):
        crossing = []
        for indices in sets:
            sides = {cases[index].split or "train": cases[index].name for index in indices}
            if len(sides) > 1:
                crossing.append(" = ".join(f"{name} ({part})" for part, name in sides.items()))
        if crossing:
            problems.append(
                f"The split leaks: {len(crossing)} {what}(s) are on both sides of it: "
                f"{some(crossing)}. Move them to one side, or set data.split.official=false to "
                "split afresh by patient."
            )
    return problems


def has_official_split(cases: Sequence[Case]) -> bool:
    parts = {case.split or "train" for case in cases}
    return len(parts) > 1 and "train" in parts


def divide(
    cases: Sequence[Case], groups: Sequence[str], settings: SplitSettings, folds: int | None
) -> list[Parts]:
    """The indices in each part of each fold. `groups` is from `merged_groups`."""
    members = defaultdict(list)
    for index, group in enumerate(groups):
        members[group].append(index)

    def lot(indices: list[int]) -> str:
        return digest([settings.seed, sorted({cases[index].image_digest for index in indices})])

    patients = sorted(members.values(), key=lot)
    if folds is not None:
        return _cross_validation(patients, settings, folds)
    parts: dict[str, list[list[int]]] = {part: [] for part in PARTS}
    official = settings.official and has_official_split(cases)
    for patient in patients:
        parts[(official and cases[patient[0]].split) or "train"].append(patient)
    pool = len(parts["train"])
    for part, share in (("test", settings.test), ("val", settings.val)):
        if share and not parts[part]:
            count = max(1, round(share * pool))
            parts[part], parts["train"] = parts["train"][:count], parts["train"][count:]
    if not parts["train"]:
        raise _too_few(pool, "a split into training, validation and test")
    return [{part: _flat(chosen) for part, chosen in parts.items()}]


def _cross_validation(
    patients: list[list[int]], settings: SplitSettings, folds: int
) -> list[Parts]:
    total, divided = len(patients), []
    for fold in range(folds):
        start, stop = fold * total // folds, (fold + 1) * total // folds
        rest = patients[stop:] + patients[:start]  # so that each fold validates on other patients
        if total < folds or len(rest) < 2:
            raise _too_few(total, f"{folds} folds")
        count = min(max(1, round(settings.val * total)), len(rest) // 2)
        chosen = {"train": rest[count:], "val": rest[:count], "test": patients[start:stop]}
        divided.append({part: _flat(members) for part, members in chosen.items()})
    return divided


def _flat(patients: list[list[int]]) -> list[int]:
    return [index for patient in patients for index in patient]


def _too_few(count: int, purpose: str) -> UserError:
    return UserError(
        f"The data has {count} patient(s) to divide, too few for {purpose}. Add patients, or if "
        "there are more than that, set data.group to a pattern that tells them apart "
        "(`angiosweep data check` shows how they were found)."
    )
