"""All that the store holds on one trial."""

import json
from typing import Any

import polars as pl

from angiosweep.analysis.boards import metric_name, size_text
from angiosweep.analysis.configs import flatten
from angiosweep.analysis.document import SYNTHETIC, Block, Code, Heading, Table, Text, compose
from angiosweep.analysis.lookup import find_trial
from angiosweep.analysis.render import cell_text, render, to_json
from angiosweep.analysis.selection import COSTS
from angiosweep.store import layout
from angiosweep.store.schema import METRICS, TABLES
from angiosweep.store.tables import Store

Row = dict[str, Any]


def describe(store: Store, text: str) -> Row:
    """A trial's row, with its scores, curves, routing, uses, attempts and provenance."""
    trial = find_trial(store, text)
    this = pl.col("trial") == trial["trial"]
    owner = pl.DataFrame([trial], schema=TABLES["trials"].columns)

    def details(table: str, *order: str) -> list[Row]:
        return store.details(table, owner).drop("trial", "attempt").sort(order).to_dicts()

    uses = store.scan("studies", where=this).sort("created", "pruned").collect()
    named = [trial["run"], *uses["run"]]
    runs = store.scan("runs", where=pl.col("run").is_in(named)).sort("created").collect()
    trained_by = (runs.filter(pl.col("run") == pl.lit(trial["run"])).to_dicts() or [{}])[0]
    scores = store.scan("evaluations", where=this).filter(attempt=trial["attempt"])
    attempts = store.scan("trials", where=this).sort("created").unique("attempt", keep="last")
    weights = layout.weights_file(trial["trial"], trial["attempt"])
    has_weights = trial["state"] == "complete" and trial["model"] != "predictions"
    return trial | {
        "config": json.loads(trial["config"] or "{}"),
        "code": json.loads(trial["code"] or "{}"),
        "weights": f"{store.uri}/{weights}" if has_weights else None,
        "synthetic": bool(runs["synthetic"].any()),
        **{name: trained_by.get(name) for name in ("dataset", "preset", "git_commit")},
        "versions": json.loads(trained_by.get("versions") or "{}"),
        "evaluations": scores.sort("created")
        .drop("trial", "attempt", "shelf")
        .collect()
        .to_dicts(),
        "curves": details("epochs", "epoch"),
        "routing": details("routing", "layer", "expert"),
        "used_by": uses.unique(["study", "arm", "role"], keep="last", maintain_order=True)
        .select("study", "arm", "role", "fold", "number", "pruned_epoch", "accepted_for")
        .to_dicts(),
        "attempts": attempts.sort("created")
        .select("attempt", "state", "epochs", "cause", "created")
        .collect()
        .to_dicts(),
    }


def trial_text(trial: Row, format: str = "table") -> str:
    if format == "json":
        return to_json(trial)
    if format == "csv":
        listed = {
            name: dict(enumerate(value)) if isinstance(value, list) else value
            for name, value in trial.items()
        }
        return render([{"key": k, "value": v} for k, v in flatten(listed).items()], format)
    blocks: list[Block] = [Heading(f"Trial {trial['trial']}: {trial['state']}")]
    if trial["synthetic"]:
        blocks.append(Text(SYNTHETIC))
    blocks.append(Table(_facts(trial)))
    if trial["error"]:
        blocks += [Heading(f"Error ({trial['cause'] or trial['state']})"), Code(trial["error"])]
    sections = {
        "Settings": [
            {"setting": key, "value": value if isinstance(value, str) else json.dumps(value)}
            for key, value in flatten(trial["config"]).items()
        ],
        "Scores, averaged within patients first": _scores(trial["evaluations"]),
        "Epochs (dice is on validation data)": trial["curves"],
        "Share of the validation data sent to each expert": _routing(trial["routing"]),
        "Used by": _filled(trial["used_by"]),
        "Attempts": _filled(trial["attempts"]) if len(trial["attempts"]) > 1 else [],
        "Code and versions": [
            {"part": name, "digest or version": value}
            for name, value in (trial["code"] | trial["versions"]).items()
        ],
    }
    for title, rows in sections.items():
        if rows:
            blocks += [Heading(title), Table(rows)]
    return compose(blocks, format)


def _facts(trial: Row) -> list[Row]:
    names = ["model", "note", "seed", "dataset", "preset", "epochs", "best_epoch", "best_dice"]
    names += ["experts_used", *COSTS, "seconds", "device", "workers", "nodes", "created"]
    names += ["recipe", "data", "git_commit", "weights"]
    sizes = {"flops": "", "peak_memory": "B"}
    return [
        {
            "field": name,
            "value": size_text(value) + sizes[name] if name in sizes else cell_text(value),
        }
        for name in names
        if (value := trial[name]) is not None
    ]


def _scores(evaluations: list[Row]) -> list[Row]:
    """One column per evaluation. A set scored twice is told apart by its data and scoring."""
    splits = [each["split"] for each in evaluations]
    columns = {
        each["split"]
        + f" {each['data'][:6]}/{each['scoring'][:6]}" * (splits.count(each["split"]) > 1): each
        for each in evaluations
    }
    lines = {metric: metric_name(metric) for metric in METRICS} | {
        "unit": "unit of distances",
        "image_dice": "Dice, plain mean of images",
        "images": "images",
        "groups": "patients",
        "misses": "images missed whole",
        "empty": "images with no vessel",
        "empty_fp": "false pixels in each of those",
    }
    return [
        {"": title} | {name: cell_text(each[key]) for name, each in columns.items()}
        for key, title in lines.items()
        if any(each[key] is not None for each in evaluations)
    ]


def _routing(rows: list[Row]) -> list[Row]:
    layers: dict[int, Row] = {}
    for row in rows:
        layers.setdefault(row["layer"], {"layer": row["layer"]})[f"expert {row['expert']}"] = row[
            "share"
        ]
    return list(layers.values())


def _filled(rows: list[Row]) -> list[Row]:
    """Without the columns that are null throughout."""
    return [{k: v for k, v in row.items() if any(r[k] is not None for r in rows)} for row in rows]
