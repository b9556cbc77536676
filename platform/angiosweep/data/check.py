"""What a set holds and everything that is wrong with it, without stopping at the first fault."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from PIL.PngImagePlugin import PngInfo

from angiosweep.data.layouts.listing import some
from angiosweep.data.load import survey
from angiosweep.data.overlays import overlay
from angiosweep.data.pack import Pack
from angiosweep.data.settings import Source
from angiosweep.data.splits import PARTS, duplicates, has_official_split, leaks
from angiosweep.errors import UserError

_TILE, _CAPTION, _COLUMNS, _SHOWN = 256, 16, 6, 24
_SIGNATURE = "angiosweep data check"


def check(source: Source, sheet: Path | None = None) -> dict[str, Any]:
    """The report on a set. Its counts are of every labelled image as found, at its native size."""
    if sheet is not None:
        _require_free(sheet)
    pack, findings = survey(source)
    cases = pack.cases
    copies = [[cases[index].name for index in indices] for indices in duplicates(cases)]
    notes = list(findings.notes)
    if copies:
        notes.append(
            f"{len(copies)} image(s) occur more than once, and stay on one side of any split "
            f"that is made: {some([' = '.join(names) for names in copies])}."
        )
    units = Counter("mm" if case.spacing else "px" for case in cases)
    if len(units) > 1:
        notes.append(
            f"{units['px']} image(s) have no spacing and the rest do, so distances have no mean. "
            "Give every image one in a manifest's `spacing` column."
        )
    parts = Counter(case.split or "train" for case in cases) if has_official_split(cases) else {}
    if sheet is not None and cases:
        draw_sheet(pack, sheet)
    return {
        "layout": findings.layout,
        "images": len(cases),
        "files": len({case.file for case in cases}),
        "groups": len({case.group for case in cases}),
        "groups_from": findings.patients_from,
        "foreground_pixels": sum(case.foreground for case in cases),
        "empty_images": sum(not case.foreground for case in cases),
        "sizes": dict(Counter(f"{case.width}x{case.height}" for case in cases).most_common()),
        "units": dict(units),
        "window": pack.window,
        "label_values": dict(sorted(findings.values.items(), key=lambda v: (len(v[0]), v[0]))),
        "split": {part: parts[part] for part in PARTS if part in parts},
        "duplicates": copies,
        "unpaired": findings.unpaired,
        "notes": notes,
        "problems": [*findings.problems, *leaks(cases)],
    }


def draw_sheet(pack: Pack, path: Path) -> None:
    """Masks over their images, from the least foreground to the most: misreads are at the ends."""
    share = [case.foreground / (case.height * case.width) for case in pack.cases]
    ranked = sorted(range(len(share)), key=share.__getitem__)
    ranked = ranked[max(0, share.count(0) - 2) :]  # two empty ones are enough
    steps = np.linspace(0, len(ranked) - 1, min(_SHOWN, len(ranked))).round().astype(int)
    rows, height = -(-len(steps) // _COLUMNS), _TILE + _CAPTION
    sheet = Image.new("RGB", (min(_COLUMNS, len(steps)) * _TILE, rows * height))
    for place, index in enumerate(ranked[step] for step in steps):
        left, top = place % _COLUMNS * _TILE, place // _COLUMNS * height
        tile = overlay(pack.image(index), truth=pack.mask(index))
        sheet.paste(ImageOps.pad(tile, (_TILE - 2, _TILE - 2)), (left + 1, top))
        name = pack.cases[index].name.encode("ascii", "replace").decode().replace("\n", " ")
        ImageDraw.Draw(sheet).text((left + 3, top + _TILE), name[-42:], "white")
    info = PngInfo()
    info.add_text("Software", _SIGNATURE)
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path, pnginfo=info)


def _require_free(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise UserError(f"The sheet is a PNG file; name it so, as in {path.stem}.png.")
    if path.exists() and not (path.is_file() and _SIGNATURE.encode() in path.read_bytes()[:200]):
        raise UserError(f"{path} exists and is not an earlier sheet. Name another file.")
