"""Finding the patient of each file: from a pattern, the layout, headers or sub-folders."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from angiosweep.data.files import stem
from angiosweep.data.layouts.listing import Item, Listing, some
from angiosweep.digests import digest

_HINTS = (
    r"(?i)((?:patient|pat|pt|case|subject|sub|p)[ _-]?\d+)\D",
    r"^([^_]+)_",
    r"^([^_]+_[^_]+)_",
    r"^([^-]+)-",
    r"^([^-]+-[^-]+)-",
)


@dataclass(frozen=True)
class Patients:
    groups: dict[str, str]  # a file's name to its group, which is safe to store
    identities: dict[str, list[str]]  # a group to the digests by which another set may know it
    origin: str | None
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()


def find_patients(listing: Listing, headers: dict[str, str], pattern: str | None) -> Patients:
    """`headers` maps a file's name to the digest of its DICOM patient id.

    An id that is not part of a file name is never a group's name: the patient's first file is.
    """
    items = listing.items
    listed = {item.name: item.patient for item in items if item.patient}
    folders = _by_folder(items)
    notes, problems = [], []
    if pattern is not None:
        ids, origin = _by_pattern([item.name for item in items], pattern), "the group pattern"
        if missed := [item.name for item in items if item.name not in ids]:
            problems.append(
                f"The group pattern {pattern} finds no patient in {len(missed)} file name(s): "
                f"{some(missed)}. Correct the pattern, or the names."
            )
    elif listed:
        ids, origin = listed, f"the {listing.layout} layout"
    elif len(set(headers.values())) > 1 or (headers and not folders):
        ids, origin = {**folders, **headers}, "DICOM headers"
    elif folders:
        ids, origin = folders, "sub-folders"
        notes.append(
            f"Each sub-folder is taken as one patient: {some(sorted(set(ids.values())))}. "
            "If they are not, set `group` to a pattern that finds the patient."
        )
    else:
        ids, origin = {}, None
    unknown = sorted({item.name for item in items} - set(ids))
    if unknown and not problems:
        notes.append(_unknown(unknown, everything=not ids))

    hidden = origin == "DICOM headers" or (ids is listed and listing.private)
    first: dict[str, str] = {}
    groups = {}
    for name in sorted(item.name for item in items):
        groups[name] = ids.get(name, name)
        if hidden and name in ids:
            groups[name] = first.setdefault(ids[name], name)
    placeholder = len(set(headers.values())) == 1 and len(set(groups.values())) > 1
    spaces = {
        "DICOM": {} if placeholder else headers,
        listing.layout: listed if listing.public or listing.private else {},
        f"pattern {pattern}": ids if pattern is not None else {},
    }
    found = defaultdict(set)
    for space, known in spaces.items():
        for name, id_ in known.items():
            found[groups[name]].add(digest([space, id_]))
    identities = {group: sorted(digests) for group, digests in found.items()}
    return Patients(groups, identities, origin, tuple(notes), tuple(problems))


def _by_pattern(names: list[str], pattern: str) -> dict[str, str]:
    compiled, ids = re.compile(pattern), {}
    for name in names:
        match = compiled.search(name.rpartition("/")[2]) or compiled.search(name)
        if match and (patient := match[1 if compiled.groups else 0]):
            ids[name] = patient
    return ids


def _by_folder(items: tuple[Item, ...]) -> dict[str, str]:
    """The outermost level with three folders or more; two are more often LCA and RCA."""
    best: dict[str, str] = {}
    for depth in range(1, 1 + max((len(item.folders) for item in items), default=0)):
        ids = {item.name: "/".join(item.folders[:depth]) for item in items if item.folders}
        count = len(set(ids.values()))
        if count >= 3:
            return ids
        if count == 2 and not best:
            best = ids
    return best


def _unknown(names: list[str], everything: bool) -> str:
    note = (
        "No patient ids were found" if everything else f"{len(names)} file(s) have no patient id"
    ) + (
        ", so each file counts as its own patient. If a patient has several, scores will look "
        "better and surer than they are: set `group` to a pattern that finds the patient."
    )
    for hint in _HINTS:
        ids = _by_pattern([stem(name).rpartition("/")[2] for name in names], hint)
        counts = Counter(ids.values())
        if len(ids) >= 0.9 * len(names) and 1 < len(counts) < len(ids):
            return f"{note} The names suggest '{hint}', which gives {len(counts)} patients."
    return note
