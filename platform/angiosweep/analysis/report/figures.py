"""Which figures a study gets, and what goes into each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from angiosweep.analysis.boards import label
from angiosweep.analysis.configs import flatten, setting_text, with_config
from angiosweep.analysis.lookup import best_seeds
from angiosweep.analysis.optuna_study import importances
from angiosweep.analysis.render import printable
from angiosweep.analysis.report import charts
from angiosweep.analysis.searches import curves, tally
from angiosweep.analysis.selection import Selection
from angiosweep.analysis.sentences import names as pair_names

Row = dict[str, Any]

MOST_ARMS = len(charts.PALETTE)
MOST_CHOICES = 8  # a number with more values than this gets a continuous axis
STARVED = 0.2
COLLAPSE = (
    "A layer has collapsed when the experts outside its favourite top-k get less than "
    f"{STARVED:.0%} of their even share."
)


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    chart: charts.Chart
    wide: bool = False


@dataclass(frozen=True)
class Points:
    """Scored entries for the charts that set Dice against something else."""

    rows: list[Row]
    names: list[str]
    caption: str


def forest(verdicts: Sequence[Row]) -> list[Figure]:
    rows = [
        {name: row[name] for name in ("verdict", "difference", "low", "high")}
        | {"label": printable("{} vs {}: {}".format(*pair_names(row), row["verdict"]))}
        for row in verdicts
    ]
    if all(row["difference"] is None for row in rows):
        return []
    margin = verdicts[0]["margin"]
    caption = f"An interval wholly inside the blue band (±{margin}) means equivalent."
    if all(row["low"] is None for row in rows):
        caption = "With one seed there are no intervals, and these differences may be luck."
    chart = charts.forest(rows, margin, "Difference in Dice, arm minus reference")
    return [Figure(f"Contrasts on {verdicts[0]['split']}", caption, chart, wide=True)]


def learning(selection: Selection, board: pl.DataFrame) -> list[Figure]:
    shown = board.head(MOST_ARMS)
    names = {row["entry"]: _name(row) for row in shown.to_dicts()}
    epochs = curves(selection, selection.members.filter(pl.col("entry").is_in(list(names))))
    caption = "The mean over seeds, shaded from the lowest seed to the highest."
    if board.height > shown.height:
        caption += f" The best {shown.height} of {board.height} arms."
    figures = []
    for column, title in (("dice", charts.DICE), ("loss", "Training loss")):
        value = pl.col(column)
        rows = (
            epochs.drop_nulls(column)
            .group_by("entry", "epoch", maintain_order=True)
            .agg(mean=value.mean(), low=value.min(), high=value.max())
            .to_dicts()
        )
        if rows:
            rows = [row | {"name": names[row["entry"]]} for row in rows]
            chart = charts.learning(rows, list(names.values()), title)
            figures.append(Figure(f"{title} by epoch", caption, chart))
    return figures


def arm_points(selection: Selection, board: pl.DataFrame) -> Points:
    rows = with_config(board.drop_nulls("dice"), selection).to_dicts()
    few = board.height <= MOST_ARMS
    for row in rows:
        name = _name(row)
        row |= {
            "label": name,
            "name": name if few else charts.UNNAMED,
            "settings": flatten(row["config"]),
        }
    names = [_name(row) for row in board.to_dicts()] if few else [charts.UNNAMED]
    bars = any(row["low"] is not None for row in rows)
    return Points(rows, names, "Each point is an arm" + ", with its 95% interval" * bars + ".")


def candidate_points(tried: pl.DataFrame) -> Points:
    rows = tried.drop_nulls("dice").to_dicts()
    several = tried["arm"].n_unique() > 1
    for row in rows:
        name = f"{printable(row['arm'])}: " * several + row["state"]
        row |= {"label": _name(row), "name": name, "settings": flatten(row["params"])}
    names = sorted({row["name"] for row in rows})
    return Points(rows, names, "Each point is a candidate; a pruned one at the Dice it reached.")


def axes(points: Points) -> list[Figure]:
    """Dice against each setting that takes several values."""
    figures = []
    for key in dict.fromkeys(key for row in points.rows for key in row["settings"]):
        rows = _varying(points.rows, key)
        values = [row["settings"][key] for row in rows]
        numeric = all(type(value) in (int, float) for value in values)
        ordered = sorted(values, key=float if numeric else setting_text)
        choices = list(dict.fromkeys(printable(setting_text(value)) for value in ordered))
        if len(choices) < 2:
            continue
        continuous = numeric and len(choices) > MOST_CHOICES
        if continuous:
            x = charts.number_axis(key, log=_spans_decades(values))
        else:
            x = charts.choice_axis(key, choices)
            values = [printable(setting_text(value)) for value in values]
        placed = [_point(row, value) for row, value in zip(rows, values, strict=True)]
        chart = charts.against(placed, points.names, x, dodge=not continuous)
        figures.append(Figure(f"Dice by {key}", points.caption, chart))
    return figures


def experts_by_top_k(points: Points) -> list[Figure]:
    best: dict[tuple[int, int], float] = {}
    for row in points.rows:
        experts = row["settings"].get("model.experts")
        top_k = row["settings"].get("model.top_k", 1 if experts == 1 else None)
        top_k = experts if top_k == "all" else top_k
        if type(experts) is int and type(top_k) is int and row.get("state") != "pruned":
            best[experts, top_k] = max(row["dice"], best.get((experts, top_k), 0))
    if len(best) < 2:
        return []
    rows = [{"x": experts, "y": top_k, "value": dice} for (experts, top_k), dice in best.items()]
    domain = (min(best.values()) - 1e-9, max(best.values()))
    chart = charts.heat_map(rows, ("Experts", "Top-k"), domain, ".3f")
    caption = "The best validation Dice with each pair. In blank cells nothing trained to its end."
    return [Figure("Experts by top-k", caption, chart)]


def costs(points: Points) -> list[Figure]:
    figures = []
    for column, title in (("active_parameters", "Active parameters"), ("flops", "FLOPs per image")):
        rows = [_point(row, row[column]) for row in points.rows if row[column]]
        if len(rows) > 1:
            x = charts.number_axis(title, _spans_decades([row["x"] for row in rows]), ".3~s")
            labelled = points.names == [charts.UNNAMED] and len(rows) <= 2 * MOST_ARMS
            chart = charts.against(rows, points.names, x, labelled=labelled)
            caption = f"{points.caption} Up and to the left is better."
            figures.append(Figure(f"{title} against Dice", caption, chart))
    return figures


def search(tried: pl.DataFrame, definition: dict[str, Any]) -> list[Figure]:
    """For each arm, its history and its settings' importances."""
    figures = []
    for rows in tried.partition_by("arm", maintain_order=True):
        of = f" of {rows['arm'][0]}" if tried["arm"].n_unique() > 1 else ""
        best = pl.when(state="complete").then("dice").cum_max().forward_fill()
        own = rows.with_columns(best=best).filter(role="candidate").drop_nulls("dice")
        if own.height:
            placed = [
                {"x": row["number"], "name": row["state"], "label": _name(row)}
                | {"dice": row["dice"], "best": row["best"]}
                for row in own.to_dicts()
            ]
            chart = charts.progress(placed, ["complete", "pruned"])
            caption = f"{tally(rows)} The line is the best so far."
            figures.append(Figure(f"Search history{of}", caption, chart))
        if shares := importances(rows, definition):
            caption = "Each setting's share in reaching the best Dice (PED-ANOVA)."
            figures.append(Figure(f"Importances{of}", caption, charts.bars(shares, "Importance")))
    return figures


def expert_usage(selection: Selection, board: pl.DataFrame) -> tuple[list[Figure], list[str]]:
    """A map of each routed arm's best seed, and a warning for each arm that collapsed in any."""
    members = selection.members.filter(pl.col("entry").is_in(board["entry"].implode()))
    usage = collapsed(selection.details("routing", members.filter(state="complete")))
    seeds = best_seeds(selection)
    figures: list[Figure] = []
    warnings = []
    for row in board.to_dicts():
        own = usage.filter(entry=row["entry"])
        best = seeds.join(own, on="trial", how="semi", maintain_order="left").head(1)
        if best.is_empty() or own["expert"].n_unique() < 2:
            continue
        layers = own.unique(["trial", "layer"])
        if count := layers["flagged"].sum():
            where = ", ".join(map(str, sorted(set(layers.filter("flagged")["layer"]))))
            warnings.append(
                f"{_name(row)}: routing collapsed in {count} of {layers.height} routers over all "
                f"seeds (layers: {where})."
            )
        if len(figures) < MOST_ARMS:
            # Where every expert is always chosen, only the weights tell them apart.
            column = "weight" if own["dense"].all() else "share"
            cells = own.filter(trial=best["trial"][0]).drop_nulls(column).drop_nans(column)
            cells = cells.select("flagged", x="expert", y="layer", value=column)
            chart = charts.heat_map(cells.to_dicts(), ("Expert", "Layer"), (0, 1), ".0%")
            what = (
                "Mean routing weight" if column == "weight" else "Share of validation data routed"
            )
            caption = f"{what}, for seed {best['seed'][0]}, the best by validation."
            caption += " Collapsed layers are framed in red." * cells["flagged"].any()
            figures.append(Figure(f"Experts of {_name(row)}", caption, chart))
    return figures, warnings


def collapsed(routing: pl.DataFrame) -> pl.DataFrame:
    """Rows of `routing`, with whether their layer is `flagged`, or `dense` and so cannot be."""
    layer = ("entry", "trial", "layer")
    share, experts = pl.col("share"), pl.len().over(layer)
    top_k = share.sum().over(layer).round()
    favourite = share.rank("ordinal", descending=True).over(layer) <= top_k
    return routing.with_columns(rest=pl.when(~favourite).then(share)).with_columns(
        dense=top_k >= experts,
        flagged=pl.col("rest").sum().over(layer) < STARVED * top_k * (1 - top_k / experts),
    )


def _varying(rows: list[Row], key: str) -> list[Row]:
    """The rows that have a setting. One model's `width` is not another's: it must vary itself."""
    rows = [row for row in rows if key in row["settings"]]
    if not key.startswith("model.") or key == "model.name":
        return rows
    values = defaultdict(set)
    for row in rows:
        values[row["settings"].get("model.name")].add(setting_text(row["settings"][key]))
    return [row for row in rows if len(values[row["settings"].get("model.name")]) > 1]


def _name(row: Row) -> str:
    return printable(label(row))


def _point(row: Row, x: Any) -> Row:
    return {name: row.get(name) for name in ("name", "label", "dice", "low", "high")} | {"x": x}


def _spans_decades(values: Sequence[float]) -> bool:
    return min(values) > 0 and max(values) / min(values) > 20
