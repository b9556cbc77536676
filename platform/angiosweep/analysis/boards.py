"""A leaderboard as people read it: one table for each set of comparable results."""

from collections.abc import Callable
from typing import Any

import polars as pl

from angiosweep.analysis.configs import params_text
from angiosweep.analysis.document import (
    DATA_FORMATS,
    SYNTHETIC,
    Block,
    Heading,
    Table,
    Text,
    compose,
)
from angiosweep.analysis.leaderboard import UNRANKED
from angiosweep.analysis.render import Number, render
from angiosweep.analysis.selection import SEARCHED
from angiosweep.store.schema import DISTANCES

TOP = 25
_SPELLING = {"dice": "Dice", "iou": "IoU", "cldice": "clDice"}

Row = dict[str, Any]


def leaderboard_text(
    rows: pl.DataFrame,
    format: str = "table",
    metric: str = "dice",
    top: int | None = None,
    costs: bool = False,
) -> str:
    """`top` rows of each board: by default all for JSON and CSV, else `TOP`. 0 is all."""
    if format in DATA_FORMATS:
        return render(_head(rows, top or 0), format)
    blocks = board_blocks(rows, metric, TOP if top is None else top, costs)
    return compose(blocks or [Text("No result matches.")], format)


def board_blocks(
    rows: pl.DataFrame, metric: str = "dice", top: int = TOP, costs: bool = False
) -> list[Block]:
    blocks: list[Block] = []
    boards = rows.partition_by("board", maintain_order=True)
    for board in boards:
        first = board.row(0, named=True)
        what = "Search candidates" if first["role"] in SEARCHED else "Leaderboard"
        if "study" in first and board["study"].n_unique() == 1:
            what += f" of {first['study']}"
        where = first["dataset"]
        if rows.filter(dataset=where).select("cohort", "scoring").n_unique() > 1:
            where += f" (data {first['cohort'][:8]}, scoring {first['scoring'][:8]})"
        blocks.append(Heading(f"{what} on {where}"))
        if first["synthetic"]:
            blocks.append(Text(SYNTHETIC))
        blocks += [Table(board_rows(_head(board, top), metric, costs)), _legend(board, metric, top)]
    return blocks


def board_rows(board: pl.DataFrame, metric: str = "dice", costs: bool = False) -> list[Row]:
    """The cells of one board. Columns with nothing in them are left out."""
    rows = board.to_dicts()
    columns: dict[str, list[Any]] = {}
    grouped = "arms" in board.columns
    if grouped:
        keys = board.columns[board.columns.index("rank") + 1 : board.columns.index("arms")]
        columns |= {key: [_setting(value) for value in board[key]] for key in [*keys, "arms"]}
    else:
        several = board["study"].n_unique() > 1
        columns["arm"] = [f"{row['study']}:" * several + label(row) for row in rows]
    columns |= {"rank": board["rank"].to_list(), "seeds": board["seeds"].to_list()}

    title = metric_name(metric, *board["unit"].drop_nulls().unique().sort())
    columns[f"val {title}"] = _scores(rows, metric, "")
    for split in (name.removesuffix("_high") for name in board.columns if name.endswith("_high")):
        if f"{split}_{metric}" in board.columns:
            columns[f"{split} {title}"] = _scores(rows, metric, f"{split}_", spread=False)
    if grouped:
        columns["best"] = _numbers(board["best"], lambda value: score_text(value, metric))
        columns["best arm"] = [label(row, "best_") for row in rows]
        columns["notes"] = [_unranked_text(row) for row in rows]
    else:
        columns |= _cost_columns(board, costs)
        columns["settings"] = [
            "" if row["role"] == "arm" else params_text(row["params"]) for row in rows
        ]
        columns["notes"] = board["notes"].to_list()
    kept = [
        name
        for place, (name, cells) in enumerate(columns.items())
        if place < 4 or any(cell not in (None, "") for cell in cells)
    ]
    return [{name: columns[name][index] for name in kept} for index in range(len(rows))]


def cost_rows(board: pl.DataFrame) -> list[Row]:
    """Each arm's size, and what one of its trials took."""
    columns = {name: cells for name, cells in _cost_columns(board, True).items() if any(cells)}
    columns.pop("experts used", None)
    return [
        {"arm": label(row)} | {name: cells[index] for name, cells in columns.items()}
        for index, row in enumerate(board.to_dicts() if columns else [])
    ]


def label(row: Row, prefix: str = "") -> str:
    """An arm's name; in a search, with the candidate's number."""
    arm, number = row[f"{prefix}arm"], row[f"{prefix}number"]
    return arm if number is None or row["role"] == "arm" else f"{arm} #{number}"


def metric_name(metric: str, *units: str | None) -> str:
    name = _SPELLING.get(metric, metric if metric in ("precision", "recall") else metric.upper())
    return f"{name} ({', '.join(filter(None, units))})" if any(units) else name


def score_text(value: float, metric: str, sign: str = "") -> str:
    return f"{value:{sign}.{2 if metric in DISTANCES else 4}f}"


def size_text(count: float) -> str:
    """`1.23M`."""
    for unit, factor in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= factor * 0.9995:
            return f"{count / factor:#.3g}".rstrip(".") + unit
    return f"{count:.0f}"


def _head(rows: pl.DataFrame, top: int) -> pl.DataFrame:
    return rows.filter(pl.int_range(pl.len()).over("board") < top) if top else rows


def _setting(value: Any) -> Any:
    return Number(f"{value:g}") if isinstance(value, float) else value


def _numbers(values: pl.Series, text: Callable[[float], str]) -> list[Number | None]:
    return [None if value is None else Number(text(value)) for value in values]


def _scores(rows: list[Row], metric: str, prefix: str, spread: bool = True) -> list[Number | None]:
    values = [row[prefix + metric] for row in rows]
    pick = min if metric in DISTANCES else max
    best = pick((value for value in values if value is not None), default=None)
    cells: list[Number | None] = []
    for row, value in zip(rows, values, strict=True):
        if value is None:
            cells.append(None)
            continue
        text = score_text(value, metric)
        if spread and row[f"{prefix}high"] is not None:
            text += f" ± {score_text(row[f'{prefix}high'] - value, metric)}"
        cells.append(Number(text, best=value == best))
    return cells


def _cost_columns(board: pl.DataFrame, every: bool) -> dict[str, list[Number | None]]:
    columns = {
        "experts used": _numbers(board["experts_used"], "{:.1f}".format),
        "params": _numbers(board["parameters"], size_text),
        "trainable": _numbers(board["trainable_parameters"], size_text),
        "active": _numbers(board["active_parameters"], size_text),
        "FLOPs": _numbers(board["flops"], size_text),
        "memory": _numbers(board["peak_memory"], lambda count: f"{size_text(count)}B"),
        "device-hours": _numbers(board["device_hours"], "{:.3g}".format),
    }
    return (
        columns if every else {name: columns[name] for name in ("experts used", "params", "FLOPs")}
    )


def _unranked_text(counts: Row) -> str:
    return ", ".join(f"{counts[state]:,} {state}" for state in UNRANKED if counts[state])


def _legend(board: pl.DataFrame, metric: str, top: int) -> Text:
    text = f"Ranked by validation {metric_name(metric)}, averaged within patients first"
    text += "; ± gives the 95% interval over seeds." if board["high"].count() else "."
    if board["role"][0] in SEARCHED:
        text += " The best of many candidates is flattered by selection: trust the finalists."
    if top and board.height > top:
        rest = board.slice(top)
        unranked = _unranked_text(rest.select(pl.col(UNRANKED).sum()).row(0, named=True))
        text += f" {rest.height:,} more rows" + (f" (trials: {unranked})" if unranked else "")
        text += " are shown by `angiosweep leaderboard --top 0`."
    return Text(text)
