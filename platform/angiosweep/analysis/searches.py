"""What a search tried, what mattered, and what won."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from angiosweep.analysis.boards import label, size_text
from angiosweep.analysis.configs import params_text, with_config
from angiosweep.analysis.document import Block, Code, Heading, Table, Text
from angiosweep.analysis.leaderboard import UNRANKED, entries
from angiosweep.analysis.render import Number
from angiosweep.analysis.selection import SEARCHED, Selection, finite, run_details, select
from angiosweep.errors import UserError
from angiosweep.store.tables import Store

SIZES = ("parameters", "trainable_parameters", "active_parameters", "flops")
BEST = 5


def history(store: Store, study: str, dataset: str | None = None) -> pl.DataFrame:
    """A search's candidates in the order tried, on the data of its latest run.

    `dice` is the best validation Dice: for a pruned candidate, up to where it was pruned; null if
    it failed or diverged. `pareto` marks the complete ones that no other of their arm beats on
    every objective. `params` is JSON.
    """
    selection = select_search(store, study, dataset)
    return candidates(selection, entries(selection)).drop("entry")


def select_search(store: Store, study: str, dataset: str | None = None) -> Selection:
    selection = select(store, [study], dataset=dataset, newest_only=True)
    if selection.latest()[0]["kind"] != "search":
        known = set(store.runs.filter(kind="search").select("study").collect()["study"]) - {study}
        listed = f"Searches: {', '.join(sorted(known))}." if known else "The store holds none."
        raise UserError(f"the study '{study}' is not a search. {listed}")
    return selection


def definition_of(selection: Selection) -> dict[str, Any]:
    """The study as its latest run resolved it."""
    text = run_details(selection.store, selection.latest()[0]["run"])["definition"]
    return json.loads(text or "{}")


def objectives_of(definition: Mapping[str, Any]) -> list[str]:
    """Dice, which is raised, and any sizes that are lowered."""
    return ["dice", *(name for name in definition.get("objectives") or [] if name in SIZES)]


def curves(selection: Selection, members: pl.DataFrame) -> pl.DataFrame:
    """Validation Dice and loss by entry and epoch, averaged over folds, and cut where pruned."""
    epochs = selection.details("epochs", members)
    epochs = epochs.filter(pl.col("epoch") <= pl.col("pruned_epoch").fill_null(pl.col("epoch")))
    return (
        epochs.group_by("entry", "seed", "epoch")
        .agg(finite("dice").mean(), finite("loss").mean())
        .sort("entry", "seed", "epoch")
    )


def candidates(selection: Selection, board: pl.DataFrame) -> pl.DataFrame:
    members = selection.members.filter(pl.col("role").is_in(SEARCHED))
    cut = curves(selection, members.filter(state="pruned"))
    reached = cut.group_by("entry").agg(reached=pl.col("dice").max())
    trials = members.group_by("entry").agg(pl.col("trial").first(), pl.col("pruned_epoch").max())
    state = pl.coalesce(
        pl.when(pl.col("seeds") > 0).then(pl.lit("complete")),
        *(pl.when(pl.col(name) > 0).then(pl.lit(name)) for name in UNRANKED),
        pl.lit("unfinished"),
    )
    rows = (
        board.join(trials, on="entry")
        .join(reached, on="entry", how="left")
        .with_columns(state=state)
        .with_columns(dice=pl.when(state="pruned").then("reached").otherwise("dice"))
        .sort("arm", pl.col("role") != "prior", "number", "entry", nulls_last=True)
    )
    front = _front(rows.filter(state="complete"), objectives_of(definition_of(selection))[1:])
    return rows.select(
        *("entry", "arm", "number", "role", "trial", "params", "state", "dice", "pruned_epoch"),
        *SIZES,
        "synthetic",
        pareto=pl.col("entry").is_in(front),
    )


def winners_yaml(selection: Selection, board: pl.DataFrame) -> str:
    """Each arm's winner with all its settings, as the `arms` of a study file."""
    from ruamel.yaml import YAML

    def stated(section: dict[str, Any], chosen: Mapping[str, Any], prefix: str = "") -> Any:
        """Null marks a setting without effect, unless the search chose it."""
        return {
            key: stated(item, chosen, f"{prefix}{key}.") if isinstance(item, dict) else item
            for key, item in section.items()
            if item is not None or prefix + key in chosen
        }

    winners = with_config(board.filter("winner"), selection)
    arms = {
        arm: stated(json.loads(config), json.loads(params or "{}"))
        for arm, config, params in winners["arm", "config", "params"].rows()
    }
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width = 96
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump({"arms": arms}, text)
    return text.getvalue().rstrip() if arms else ""


def search_blocks(selection: Selection, board: pl.DataFrame) -> list[Block]:
    """For each arm: its best candidates, its Pareto front and what mattered."""
    from angiosweep.analysis.optuna_study import importances

    definition = definition_of(selection)
    sizes = objectives_of(definition)[1:]
    blocks: list[Block] = []
    for rows in candidates(selection, board).partition_by("arm", maintain_order=True):
        of = f" of {rows['arm'][0]}" if board["arm"].n_unique() > 1 else ""
        done = rows.filter(state="complete").sort("dice", descending=True, maintain_order=True)
        blocks += [Heading(f"Best candidates{of}"), Text(tally(rows))]
        if done.height:
            blocks.append(Table(candidate_rows(done.head(BEST), sizes)))
        if done.height and sizes:
            front = candidate_rows(done.filter("pareto"), sizes)
            blocks += [Heading(f"Pareto front{of}"), Table(front)]
        if shares := importances(rows, definition):
            table = [
                {"setting": key, "importance": Number(f"{v:.2f}")} for key, v in shares.items()
            ]
            blocks += [Heading(f"What mattered for Dice{of} (PED-ANOVA)"), Table(table)]
    return blocks


def winner_blocks(selection: Selection, board: pl.DataFrame) -> list[Block]:
    if not (text := winners_yaml(selection, board)):
        return [Text("There is no winner yet: no finalist has been scored.")]
    named = ", ".join(map(label, board.filter("winner").to_dicts()))
    return [Heading(f"To paste into a study file: {named}"), Code(text)]


def tally(rows: pl.DataFrame) -> str:
    own = rows.filter(role="candidate")
    states = own["state"].value_counts().sort("state")
    text = f"Tried {own.height}" + "".join(f", {n} {state}" for state, n in states.rows())
    if priors := rows.height - own.height:
        text += f"; {priors} more from other studies gave a warm start"
    return f"{text}. Selection flatters the best of these scores."


def candidate_rows(rows: pl.DataFrame, sizes: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {
            "candidate": f"#{row['number']}" if row["role"] == "candidate" else "warm start",
            "val Dice": Number(f"{row['dice']:.4f}"),
            **{
                name.replace("_", " "): None if row[name] is None else Number(size_text(row[name]))
                for name in sizes
            },
            "settings": params_text(row["params"]),
            "trial": row["trial"][:8],
        }
        for row in rows.to_dicts()
    ]


def _front(rows: pl.DataFrame, sizes: Sequence[str]) -> list[int]:
    """The entries that none of their arm matches on all objectives and beats on one."""
    kept: dict[str, list[tuple[float, ...]]] = {}
    front = []
    losses = rows.drop_nulls(["dice", *sizes]).select("entry", "arm", -pl.col("dice"), *sizes)
    for entry, arm, *loss in losses.sort("dice", *sizes).rows():
        rivals = [other for other in kept.setdefault(arm, []) if other != tuple(loss)]
        if not any(all(a <= b for a, b in zip(other, loss, strict=True)) for other in rivals):
            kept[arm].append(tuple(loss))
            front.append(entry)
    return front
