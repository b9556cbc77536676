"""Writing a study's data and split in nnU-Net's raw layout, as 2-D cases."""

import json
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from angiosweep.data.decode import in_order
from angiosweep.data.files import stem
from angiosweep.data.load import packed
from angiosweep.data.pack import Case, Pack
from angiosweep.data.splits import Prepared, Subset
from angiosweep.errors import UserError


def case_id(case: Case) -> str:
    """An exported case's name. Its end is the image's digest, so it fits no other image."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", stem(PurePosixPath(case.file).name))[:80].strip("_")
    frame = "" if case.frame is None else f"_{case.frame:05d}"
    return f"{name or 'case'}{frame}_{case.image_digest[:10]}"


def export(prepared: Prepared, folder: Path) -> list[dict[str, object]]:
    """Write the dataset, which appears only once it is whole. Gives a row for each part."""
    folder = folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Name a new folder, such as Dataset501_Vessels.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as scratch:
        rows = _write(prepared, Path(scratch, "dataset"))
        if folder.exists():  # it may be someone's working directory, so it stays
            for entry in sorted(Path(scratch, "dataset").iterdir(), reverse=True):
                shutil.move(entry, folder)
        else:
            Path(scratch, "dataset").rename(folder)
    return rows


def _write(prepared: Prepared, folder: Path) -> list[dict[str, object]]:
    several = len(prepared.folds) > 1
    parts: list[tuple[int | None, str, Subset]] = []
    for fold in prepared.folds:
        parts += [(fold.number, "Tr", fold.train), (fold.number, "Tr", fold.val)]
        if fold.test:  # one fold's test images are the others' training images
            parts.append((fold.number, f"Ts_fold{fold.number}" if several else "Ts", fold.test))
    parts += [(None, "Ts", subset) for subset in prepared.folds[0].external]
    packs = {subset.pack: packed(subset.pack) for _, _, subset in parts}
    ids = _unique_ids(list(packs.values()))

    def write_case(task: tuple[str, str, int]) -> None:
        ending, key, index = task
        pack, name = packs[key], ids[key][index]
        _picture(pack, index).save(folder / f"images{ending}/{name}_0000.png", compress_level=1)
        Image.fromarray(pack.mask(index).view(np.uint8)).save(folder / f"labels{ending}/{name}.png")

    for _, ending, _ in parts:
        for role in ("images", "labels"):
            (folder / f"{role}{ending}").mkdir(parents=True, exist_ok=True)
    tasks = {(ending, subset.pack, i) for _, ending, subset in parts for i in subset.indices}
    for _ in in_order(write_case, sorted(tasks)):
        pass

    def names(subset: Subset) -> list[str]:
        return sorted(ids[subset.pack][index] for index in subset.indices)

    splits = [{"train": names(fold.train), "val": names(fold.val)} for fold in prepared.folds]
    description = {
        "name": prepared.name,
        "description": "Synthetic phantoms" if prepared.synthetic else "Exported by angiosweep",
        "channel_names": {"0": "angiogram"},
        "labels": {"background": 0, "vessel": 1},
        "numTraining": sum(ending == "Tr" for ending, _, _ in tasks),
        "file_ending": ".png",
    }
    (folder / "splits_final.json").write_text(json.dumps(splits, indent=2))
    (folder / "dataset.json").write_text(json.dumps(description, indent=2))
    return [
        {
            **({"fold": fold} if several else {}),
            "split": subset.name,
            "folder": f"images{ending}",
            "images": len(subset.indices),
            "groups": len(set(subset.groups)),
        }
        for fold, ending, subset in parts
    ]


def _unique_ids(packs: Sequence[Pack]) -> dict[str, list[str]]:
    """Copies of one image under one name are numbered; the first keeps the plain id."""
    taken: Counter[str] = Counter()
    ids: dict[str, list[str]] = {pack.key: [] for pack in packs}
    for pack in packs:
        for name in map(case_id, pack.cases):
            taken[name] += 1
            ids[pack.key].append(name if taken[name] == 1 else f"{name}_copy{taken[name]}")
    return ids


def _picture(pack: Pack, index: int) -> Image.Image:
    """The pixels that our own models train on, spread over 8 or 16 bits without loss."""
    grey = pack.grey(index)
    scale = np.iinfo(grey.dtype).max / pack.cases[index].levels
    return Image.fromarray(np.rint(grey * scale).astype(grey.dtype))
