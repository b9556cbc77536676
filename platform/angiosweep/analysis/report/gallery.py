"""The worst, median and most-changed unseen cases, with each arm's errors coloured."""

import base64
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import polars as pl
from PIL import Image

from angiosweep.analysis.boards import label
from angiosweep.analysis.document import Block, Heading, Text
from angiosweep.analysis.lookup import contenders
from angiosweep.analysis.selection import Selection, finite
from angiosweep.data.load import load_pack
from angiosweep.data.overlays import overlay
from angiosweep.data.pack import Pack, open_pack
from angiosweep.data.settings import DataSettings, PhantomSettings
from angiosweep.errors import UserError
from angiosweep.scoring.masks import unpack_mask
from angiosweep.store import layout
from angiosweep.store.files import Files
from angiosweep.store.staging import fetch

Row = dict[str, Any]

MOST_ARMS = 7
SIDE = 512


@dataclass(frozen=True)
class Tile:
    source: str  # a data: URL
    caption: str


@dataclass(frozen=True)
class Strip:
    tiles: list[Tile]


def gallery(selection: Selection, run: Row, board: pl.DataFrame) -> list[Block | Strip]:
    """`run` is a whole row of `runs`."""
    arms = contenders(board)
    names = {row["entry"]: label(row) for row in arms.head(MOST_ARMS).to_dicts()}
    parts = [
        part for split in selection.unseen_splits() for part in _set(selection, run, split, names)
    ]
    if not any(isinstance(part, Strip) for part in parts):
        return parts
    legend = "Green is vessel that was found, blue is vessel that was missed, orange is false."
    if arms.height > MOST_ARMS:
        legend += f" The best {MOST_ARMS} of {arms.height} arms are shown."
    return [Text(legend), *parts]


def choose(cases: pl.DataFrame) -> dict[str, str]:
    """From one Dice per entry and case, the cases to show, by what makes each worth showing."""
    dice = pl.col("dice")
    ranked = cases.group_by("case").agg(mean=dice.mean(), range=dice.max() - dice.min())
    ranked = ranked.sort("mean", "case")
    chosen = {"worst": ranked["case"][0], "median": ranked["case"][ranked.height // 2]}
    if ranked["range"].max():
        chosen["most changed"] = ranked.sort("range", maintain_order=True)["case"][-1]
    return chosen


def _set(
    selection: Selection, run: Row, split: str, names: dict[int, str]
) -> Iterator[Block | Strip]:
    cases = selection.cases([split], list(names)).with_columns(finite("dice")).drop_nulls("dice")
    if cases.is_empty():
        return
    # Each arm's first seed, not its best: in a finished study that is the same seed for all.
    cases = cases.sort("seed", "fold").unique(["entry", "case"], keep="first")
    files = selection.store.files
    pack = _pack(files, run, split)
    if pack is None:
        yield Text(
            f"The gallery of {split} is left out: its images are not in the store, and not on this "
            "machine as they were scored. Make the report where the study ran."
        )
        return
    places = {case.name: index for index, case in enumerate(pack.cases)}
    chosen = choose(cases)
    wanted = cases.filter(pl.col("case").is_in(list(chosen.values()))).to_dicts()
    for row in wanted:
        row["file"] = layout.masks_file(row["trial"], row["attempt"], row["evaluation"])
    masks = files.read_all({row["file"] for row in wanted})
    for case in dict.fromkeys(chosen.values()):
        image, truth = pack.image(places[case]), pack.mask(places[case])
        rows = {row["entry"]: row for row in wanted if row["case"] == case and row["file"] in masks}
        tiles = [Tile(_data_url(overlay(image)), "image")]
        for entry, name in names.items():
            if entry in rows:
                row = rows[entry]
                picture = overlay(image, unpack_mask(masks[row["file"]], case), truth)
                caption = f"{name}, seed {row['seed']}: Dice {row['dice']:.3f}"
                tiles.append(Tile(_data_url(picture), caption))
        why = " and ".join(reason for reason, name in chosen.items() if name == case)
        yield Heading(f"The {why} case of {split}: {case}")
        yield Strip(tiles)


def _pack(files: Files, run: Row, split: str) -> Pack | None:
    """A set's pixels from the cache or the store, else read again from where they were."""
    recorded = next(each for each in run["sets"] if each["split"] == split)
    if folder := fetch(files, "packs", recorded["pack"]):
        return open_pack(folder)
    if recorded["path"] is None and not run["synthetic"]:
        return None
    data = json.loads(run["definition"] or "{}").get("data") or {}
    try:
        pack = load_pack(_source(data, split, recorded["path"]))
    except (UserError, OSError):
        return None
    return pack if pack.key == recorded["pack"] else None


def _source(data: Row, split: str, path: str | None) -> DataSettings:
    own = data
    if split != "test":
        described = [each for each in data.get("external") or [] if isinstance(each, dict)]
        name = PurePath(path or "").name
        own = next((each for each in described if PurePath(each["path"]).name == name), {})
    labels, window = own.get("labels"), own.get("window") or data.get("window")
    return DataSettings(
        path=path,
        group=own.get("group"),
        labels=labels and tuple(labels),
        window=window and tuple(window),
        phantoms=PhantomSettings(**data.get("phantoms") or {}),
    )


def _data_url(picture: Image.Image) -> str:
    picture.thumbnail((SIDE, SIDE))
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=85, subsampling=0)  # thin vessels keep their colour
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
