"""Which trials stand for each arm of a study, and their scores.

A study may be run many times. For each of its cohorts (its training and validation data), the
latest run decides the arms, their recipes and the evaluated sets; every run lends its seeds.
An *entry* is one recipe under one arm and role: a line of the leaderboard.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

import polars as pl

from angiosweep.errors import UserError, suggest
from angiosweep.store.schema import METRICS
from angiosweep.store.tables import ATTEMPT, Store, counted

VALIDATION = "val"
ENGINE: Final = "in-memory"  # sorts and joins these tables in a third of the streaming one's time
SEARCHED = ("candidate", "prior")  # roles whose scores are flattered by selection
COSTS = (
    "parameters",
    "trainable_parameters",
    "active_parameters",
    "flops",
    "peak_memory",
    "device_hours",
)
_RUN = ("run", "study", "kind", "preset", "contrasts", "margin", "dataset", "synthetic", "cohort")
_TRIAL = ("state", "model", "note", "shelf", "experts_used", "device", "workers", *COSTS)


@dataclass(frozen=True)
class Selection:
    store: Store
    runs: pl.DataFrame
    """The chosen studies' runs, oldest first; `latest` marks those that decide."""
    members: pl.DataFrame
    """One row per entry, seed and fold. `run` is the last run that used the entry, `joined` when
    that seed was first asked for. `state` is complete, pruned, failed, diverged, unfinished or
    pending."""
    evaluations: pl.LazyFrame

    def latest(self) -> list[dict[str, Any]]:
        """The deciding run of each study and cohort, newest first."""
        return self.runs.filter("latest").reverse().to_dicts()

    def sets(self) -> pl.DataFrame:
        """One row per run, fold and evaluated set."""
        sets = self.runs.select("run", "scoring", "sets").explode("sets").unnest("sets")
        return sets.filter(pl.col("split") != "train")

    def unseen_splits(self) -> list[str]:
        """The test split, then the external sets."""
        names = self.sets().join(self.runs.filter("latest"), on="run", how="semi")["split"]
        return sorted(set(names) - {VALIDATION}, key=lambda name: (name != "test", name))

    def require_split(self, split: str) -> None:
        known = [VALIDATION, *self.unseen_splits()]
        if split not in known:
            raise UserError(f"no set named '{split}' is scored here. {suggest(split, known)}")

    def scores(self, splits: Sequence[str], *columns: str) -> pl.DataFrame:
        """Columns of the evaluations on some splits, by entry, seed and fold.

        A seed is left out unless all its folds are there: the rest would be other patients.
        """
        sets = self.sets().filter(chosen := pl.col("split").is_in(splits))
        which = ("split", "data", "scoring")
        sets = sets.select("run", "fold", *which, folds=pl.len().over("run", "split"))
        key = (*ATTEMPT, *which)
        whole = pl.len().over("entry", "seed", "split") == pl.col("folds")
        return (
            self.members.lazy()
            .filter(state="complete")
            .select("entry", "seed", "fold", "run", *ATTEMPT)
            .join(sets.lazy(), on=("run", "fold"))
            .join(self.evaluations.filter(chosen).select(*key, *columns), on=key)
            .filter(whole if (sets["folds"] > 1).any() else True)
            .select("entry", "seed", "fold", "folds", *ATTEMPT, *columns)
            .collect(engine=ENGINE)
        )

    def details(self, table: str, members: pl.DataFrame) -> pl.DataFrame:
        """The epochs or routing of some members, with their entry, seed and fold."""
        rows = self.store.details(table, members)
        return rows.join(
            members.select("entry", "seed", "fold", "pruned_epoch", *ATTEMPT), on=ATTEMPT
        )

    def cases(self, splits: Sequence[str], entries: Sequence[int]) -> pl.DataFrame:
        """The per-image scores of some entries, with their seed and fold."""
        owners = self.scores(splits, "evaluation", "shelf", "created")
        owners = owners.filter(pl.col("entry").is_in(entries))
        key = ("evaluation", "attempt")
        labels = owners.select(*key, "entry", "seed", "fold", scored="created")
        return self.store.details("cases", owners).join(labels, on=key)


def select(
    store: Store,
    studies: Sequence[str] = (),
    *,
    dataset: str | None = None,
    run: str | None = None,
    superseded: bool = False,
    newest_only: bool = False,
) -> Selection:
    """The results of some studies, or of all.

    `dataset` (a data folder's name or a cohort's prefix), `run` and `newest_only` narrow them to
    some cohorts. `superseded` keeps the recipes that only earlier runs used.
    """
    runs = _runs(store, [studies] if isinstance(studies, str) else studies, dataset, run)
    if newest_only:
        runs = runs.filter(pl.col("cohort") == pl.col("cohort").last())
    narrow = bool(studies or dataset or run)
    uses = _uses(store.scan("studies", where=among(runs["run"]) if narrow else None), runs)
    if not superseded:
        uses = uses.filter(~pl.col("superseded"))
    wanted = among(uses["trial"]) if narrow else None
    # Trials first: a completion marker is written after the evaluations that it makes count.
    trials = counted(store.scan("trials", where=wanted))
    evaluations = store.scan("evaluations", where=wanted)
    return Selection(store, runs, _members(uses, trials, runs), evaluations)


def require_metric(metric: str) -> None:
    if metric not in METRICS:
        raise UserError(f"there is no metric '{metric}'. {suggest(metric, METRICS)}")


def finite(name: str) -> pl.Expr:
    """A column with null in place of NaN and infinity, which must never rank."""
    return pl.when(pl.col(name).is_finite()).then(pl.col(name)).alias(name)


def run_details(store: Store, run: str) -> dict[str, Any]:
    """A whole row of `runs`."""
    return store.scan("runs", where=pl.col("run") == run).collect().row(0, named=True)


def study_names(store: Store) -> set[str]:
    """Every study in the store, which must hold one."""
    if names := set(store.runs.select("study").collect()["study"]):
        return names
    raise _empty(store)


def _empty(store: Store) -> UserError:
    return UserError(
        f"the store {store.uri} holds no studies yet. Run one with `angiosweep run STUDY`, or "
        "name another store with --store."
    )


def among(values: pl.Series) -> pl.Expr:
    """Whether the column of the same name holds one of the values."""
    return pl.col(values.name).is_in(values.implode())


def _runs(
    store: Store, studies: Sequence[str], dataset: str | None, run: str | None
) -> pl.DataFrame:
    runs = store.runs.select(*_RUN, "scoring", "sets", "created").sort("created", "run").collect()
    if runs.is_empty():
        raise _empty(store)
    known = set(runs["study"])
    for study in studies:
        if study not in known:
            raise UserError(f"there is no study '{study}' in {store.uri}. {suggest(study, known)}")
    if studies:
        runs = runs.filter(pl.col("study").is_in(studies))
    if dataset is not None:
        named = runs.filter(
            (pl.col("dataset") == dataset) | pl.col("cohort").str.starts_with(dataset)
        )
        if named.is_empty():
            known = {*runs["dataset"].drop_nulls(), *runs["cohort"].str.head(8)}
            raise UserError(f"nothing was run on data '{dataset}'. {suggest(dataset, known)}")
        runs = runs.join(named, on="cohort", how="semi", maintain_order="left")
    if run is not None:
        if run not in runs["run"]:
            raise UserError(f"there is no run '{run}'. {suggest(run, runs['run'])}")
        chosen = runs.filter(run=run)
        others = runs.filter(pl.col("run") != run, study=chosen["study"][0])
        runs = pl.concat([others.filter(cohort=chosen["cohort"][0]), chosen])
    order = pl.col("order")
    return runs.with_row_index("order").with_columns(
        view=order.max().over("study", "cohort"),
        latest=order == order.max().over("study", "cohort"),
    )


def _uses(rows: pl.LazyFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """One row of `studies` for each entry, seed and fold: that of the last run to ask for it."""
    slot = ("entry", "seed", "fold")
    return (
        rows.drop("study", "created")
        .join(
            runs.lazy().select("run", "order", "view", joined="created"),
            on="run",
            maintain_order="left",
        )
        .sort("order", descending=True, maintain_order=True)
        .with_row_index("entry")
        .with_columns(pl.col("entry").min().over("view", "arm", "role", "recipe"))
        .with_columns(
            pl.col("order").max().over("entry"),
            pl.col("joined").min().over(slot),
            pl.col("pruned").any().over(slot),
            pl.col("pruned_epoch").max().over(slot),
        )
        .unique(slot, keep="first", maintain_order=True)
        .drop("run")
        .with_columns(superseded=pl.col("order") != pl.col("view"))
        .collect(engine=ENGINE)
    )


def _members(uses: pl.DataFrame, trials: pl.LazyFrame, runs: pl.DataFrame) -> pl.DataFrame:
    state = pl.col("state")
    # Another study may finish what this one pruned. Only this study's own finish undoes that.
    finished_here = (state == "complete") & pl.col("finished_in").eq_missing(pl.col("view"))
    return (
        uses.lazy()
        .join(runs.lazy().select("order", "run"), on="order", maintain_order="left")
        .join(
            trials.select(*ATTEMPT, *_TRIAL, trained_by="run"),
            on="trial",
            how="left",
            maintain_order="left",
        )
        .join(
            runs.lazy().select(trained_by="run", finished_in="view"),
            on="trained_by",
            how="left",
            maintain_order="left",
        )
        .with_columns(
            state=pl.when(pl.col("pruned") & ~finished_here.fill_null(False))
            .then(pl.lit("pruned"))
            .when(state.is_in(["started", "paused"]))
            .then(pl.lit("unfinished"))
            .otherwise(state.fill_null("pending"))
        )
        .with_columns(pruned_epoch=pl.when(state == "pruned").then("pruned_epoch"))
        .drop("order", "view", "pruned", "trained_by", "finished_in")
        .collect(engine=ENGINE)
    )
