"""How far each study has come, from the store alone."""

from typing import Any

import polars as pl

from angiosweep.analysis.render import render
from angiosweep.errors import UserError, suggest
from angiosweep.store.jobs import heartbeats
from angiosweep.store.tables import Store

STATES = ("done", "pruned", "running", "interrupted", "waiting", "failed", "diverged")
_UNSETTLED = ("running", "interrupted", "failed", "diverged")


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size or (unit == "min" and seconds >= 90):
            return f"{seconds / size:.{0 if seconds >= 10 * size else 1}f} {unit}"
    return f"{max(1, round(seconds))} s"


def status(store: Store, study: str | None = None) -> list[dict[str, Any]]:
    """For each study's latest run: counts by state, its job's ETA, and the unsettled trials."""
    alive = [job for job in heartbeats(store.files) if job.alive]
    runs = store.runs.sort("created").unique("study", keep="last", maintain_order=True).collect()
    if study is not None:
        if study not in runs["study"]:
            raise UserError(f"the store has no study '{study}'. {suggest(study, runs['study'])}")
        runs = runs.filter(study=study)
    members = store.studies.join(runs.lazy(), on="run", how="semi").unique(["run", "trial"])
    known = store.trials.select("trial", "attempt", "shelf", "state", "config", "cause", "error")
    claimed = pl.Series([trial for job in alive for trial in job.trials], dtype=pl.String)
    recorded = pl.col("state").replace({"complete": "done", "started": "interrupted"})
    state = (
        pl.when(pl.col("pruned"))
        .then(pl.lit("pruned"))
        .when((pl.col("state") == "started") & pl.col("trial").is_in(claimed.implode()))
        .then(pl.lit("running"))
        .otherwise(recorded.replace({"paused": "waiting"}).fill_null("waiting"))
    )
    trials = members.join(known, on="trial", how="left").with_columns(state=state).collect()
    unsettled = _with_progress(store, trials.filter(pl.col("state").is_in(_UNSETTLED)))
    rows = []
    for run, name, synthetic in runs["run", "study", "synthetic"].iter_rows():
        counts = dict(trials.filter(run=run)["state"].value_counts().iter_rows())
        jobs = [job for job in alive if job.study == name]
        rows.append(
            {
                "study": name,
                "synthetic": synthetic,
                **{state: counts.get(state, 0) for state in STATES},
                "jobs": len(jobs),
                "eta_seconds": max((j.eta_seconds for j in jobs if j.eta_seconds), default=None),
                "waiting_for": next((job.waiting for job in jobs if job.waiting), None),
                "trials": unsettled.filter(run=run).drop("run").to_dicts(),
            }
        )
    return rows


def status_text(rows: list[dict[str, Any]], format: str = "table") -> str:
    if format == "json":
        return render(rows, format)
    if format != "table":
        return render([{k: v for k, v in row.items() if k != "trials"} for row in rows], format)
    counts = [
        {"study": row["study"] + " (synthetic)" * row["synthetic"]}
        | {state: row[state] for state in STATES}
        | {"job": _job(row)}
        for row in rows
    ]
    trials = [{"study": row["study"], **trial} for row in rows for trial in row["trials"]]
    tables = [render(table).rstrip() for table in (counts, trials) if table]
    return "\n\n".join(tables) or "The store holds no study yet."


def _with_progress(store: Store, trials: pl.DataFrame) -> pl.DataFrame:
    epochs = store.details("epochs", trials).group_by("trial")
    progress = epochs.agg(pl.col("epoch").max(), pl.col("dice").max())
    return (
        trials.join(progress, on="trial", how="left")
        .sort("state", "seed", "arm")
        .select(
            "run",
            "arm",
            "seed",
            "trial",
            "state",
            pl.col("epoch").fill_null(0),
            pl.col("config").str.json_path_match("$.train.epochs").cast(pl.Int32).alias("of"),
            "dice",
            "cause",
            pl.col("error").str.split("\n").list.first(),
        )
    )


def _job(row: dict[str, Any]) -> str:
    if not row["jobs"]:
        return "none; run it again to resume" if row["interrupted"] + row["waiting"] else "none"
    if row["waiting_for"]:
        return f"waiting {row['waiting_for']}"
    return f"about {duration(row['eta_seconds'])} left" if row["eta_seconds"] else "starting"
