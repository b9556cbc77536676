"""A table that lists each image with its mask. Messages never quote a patient's id."""

import os
import re
import unicodedata
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from angiosweep.data.layouts.listing import SPLITS, Item, Listing
from angiosweep.data.layouts.tables import heading, read_table
from angiosweep.digests import digest
from angiosweep.errors import UserError

_PATH = "s?(path|file|filename|filepath|name)?"
_COLUMNS = {
    "image": re.compile(f"(image|img){_PATH}"),
    "mask": re.compile(f"(mask|label|segmentation|seg|gt|groundtruth){_PATH}"),
    "patient": re.compile("(patient|group|subject)(id|no|nr|number)?"),
    "split": re.compile("split|set|subset|partition"),
    "spacing": re.compile("(pixel)?spacing(mm)?"),
    "frame": re.compile("frame(index)?"),
}


def read_manifest(path: Path) -> Listing:
    table = read_table(path, lambda cells: {"image", "mask"} <= set(map(_column, cells)))
    if table is None:
        raise UserError(
            f"{path} has no header row with the columns `image` and `mask`. Add one (`patient`, "
            "`split`, `spacing` and `frame` are optional), or name the data's folder instead."
        )
    ((_, header), *rows), separator = table
    columns = [_column(cell) for cell in header]
    for name in _COLUMNS:
        if columns.count(name) > 1:
            both = " and ".join(f"'{cell}'" for cell in header if _column(cell) == name)
            raise UserError(f"In {path}, {both} each name the {name}. Keep one, or rename one.")
    rows = [(line, cells) for line, cells in rows if cells != header]
    records = [dict(zip(columns, cells, strict=False)) for _, cells in rows]
    # A gap in one of these is more often a merged cell than a choice.
    required = {"image", "mask"} | {n for n in ("patient", "split") for r in records if r.get(n)}

    items: dict[int, Item] = {}
    problems = []
    for (line, cells), record in zip(rows, records, strict=True):
        try:
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than the header. Put quotes around a comma")
            if empty := sorted(name for name in required if not record.get(name)):
                raise ValueError(f"it has no {' and no '.join(empty)}. Fill it in or delete it")
            items[line] = _item(path.parent, record, separator)
        except ValueError as error:
            problems.append(f"Line {line} of {path.name}: {error}.")
    problems += [f"{path.name}: {problem}" for problem in _conflicts(items)]
    if not rows:
        problems.append(f"{path.name} has no rows below its header. List an image on each.")

    base = os.path.commonpath([path.parent, *(item.image.parent for item in items.values())])
    if Path(base) != path.parent:
        base = os.path.commonpath([item.image.parent for item in items.values()])
    named = (replace(i, name=i.image.relative_to(base).as_posix()) for i in items.values())
    ignored = [f"'{cell}'" for cell in header if cell and not _column(cell)]
    notes = (
        (f"These columns of {path.name} are not used: {', '.join(ignored)}.",) if ignored else ()
    )
    return Listing("manifest", tuple(named), tuple(problems), notes, private=True)


def _column(cell: str) -> str | None:
    return next((name for name, names in _COLUMNS.items() if names.fullmatch(heading(cell))), None)


def _item(folder: Path, record: dict[str | None, str], separator: str) -> Item:
    split, frame, patient = (record.get(name, "") for name in ("split", "frame", "patient"))
    if split and split.lower() not in SPLITS:
        raise ValueError(f"the split is '{split}'. Write train, val or test")
    if frame and not re.fullmatch(r"\d+([.,]0{1,2})?", frame):
        raise ValueError(f"the frame is '{frame}'. Write a whole number, counting from 0")
    if patient.lower() in ("na", "n/a", "#n/a", "nan", "null", "none", "-", "?"):
        raise ValueError("its patient is marked as missing. Give it an id of its own")
    patient = " ".join(unicodedata.normalize("NFKC", patient).casefold().split())
    if not patient.isprintable():
        raise ValueError("its patient holds an invisible character. Type the id again")
    # A spreadsheet may turn 007 into 7 or 7.0 on some rows only.
    patient = re.sub(r"^0*(\d+)(\.0)?$", r"\1", patient)
    return Item(
        name="",
        image=_locate(folder, record["image"]),
        mask=_locate(folder, record["mask"]),
        frame=int(re.split("[.,]", frame)[0]) if frame else None,
        patient=digest(patient) if patient else None,
        split=SPLITS.get(split.lower()),
        spacing=_spacing(record.get("spacing", ""), separator),
    )


def _locate(folder: Path, written: str) -> Path:
    """A path as written. One from a Windows drive is looked for, by its ending, in `folder`."""
    windows = PureWindowsPath(written)
    endings = ["/".join(windows.parts[at:]) for at in range(1, len(windows.parts))]
    for candidate in (written, written.replace("\\", "/"), *(endings if windows.drive else ())):
        path = Path(os.path.normpath(folder / os.path.expanduser(candidate)))  # noqa: PTH111
        if os.path.exists(path):  # noqa: PTH110 (false, where pathlib raises, for a long name)
            return path
    raise ValueError(f"there is no file '{written}'. Paths start from the manifest's folder")


def _spacing(written: str, separator: str) -> tuple[float, float] | None:
    text = written.lower().replace("mm", "").strip(" []()")
    if not text:
        return None
    if re.fullmatch(r"[1-9]\d*,\d+", text) and separator != ";":
        raise ValueError(f"the spacing '{written}' may be one number or two. Write 1.5, or 1 x 5")
    if "." not in text:
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    try:
        steps = [float(step) for step in re.split(r"[\s,;x\u00d7\\]+", text)]
    except ValueError:
        steps = []
    if len(steps) not in (1, 2) or not all(0 < step < 100 for step in steps):
        raise ValueError(
            f"the spacing is '{written}'. Write mm, as 0.3 or as 0.3 x 0.4 (row first)"
        )
    return steps[0], steps[-1]


def _conflicts(items: dict[int, Item]) -> list[str]:
    """Rows that cannot both be right. The later one is dropped from `items`."""
    earlier: dict[Path, list[int]] = {}
    problems = []
    for line, item in list(items.items()):
        for other in earlier.setdefault(item.image, []):
            if item.frame is None or items[other].frame in (None, item.frame):
                fault = "list the same image. Keep one, or give each its `frame`"
            elif item.patient != items[other].patient:
                fault = "give one file two patients. Correct one"
            else:
                continue
            problems.append(f"Lines {other} and {line} {fault}.")
            del items[line]
            break
        else:
            earlier[item.image].append(line)
    return problems
