"""Arms ranked by their mean validation score over seeds."""

from collections.abc import Sequence

import polars as pl

from angiosweep.analysis.configs import SECTIONS, setting_column, setting_names, with_config
from angiosweep.analysis.query import condition, keep, unknown_column
from angiosweep.analysis.selection import (
    COSTS,
    SEARCHED,
    VALIDATION,
    Selection,
    finite,
    require_metric,
    select,
)
from angiosweep.analysis.statistics import mean_half_width
from angiosweep.errors import UserError
from angiosweep.store.schema import DISTANCES, METRICS
from angiosweep.store.tables import Store

UNRANKED = ("failed", "diverged", "pruned", "unfinished", "pending")
ACCEPTED = "results of older code, accepted"
_BOARD = ("board", "dataset", "synthetic", "cohort", "scoring")
_SETTLED_BY_RECIPE = ("arm", "role", "recipe", "run", "number", "params", "superseded")


def leaderboard(
    store: Store,
    studies: Sequence[str] = (),
    *,
    metric: str = "dice",
    splits: Sequence[str] = (),
    where: str | None = None,
    group_by: Sequence[str] = (),
    dataset: str | None = None,
    superseded: bool = False,
) -> pl.DataFrame:
    """One row per arm (in a search, per finalist and candidate), best first within each `board`.

    Rows share a board only if their data and scoring are equal; a search's candidates have their
    own. `dice`, `metric`, `low` and `high` (its 95% interval over seeds) are on validation data.
    `splits` adds columns such as `test_dice`, which never rank. `where` is an SQL condition on the
    columns and on settings. `group_by` gives one row per value of some settings instead.
    """
    require_metric(metric)
    selection = select(store, studies, dataset=dataset, superseded=superseded)
    wanted = condition(where) if where else None
    names = [*(wanted.meta.root_names() if wanted is not None else []), *group_by]
    rows = entries(selection, metric, splits, also=[name for name in METRICS if name in names])
    rows = _with_settings(rows, selection, names)
    if wanted is not None:
        rows = keep(rows, wanted)
    if group_by:
        return _grouped(rows, selection, list(dict.fromkeys(group_by)), metric)
    return rows.drop("entry")


def entries(
    selection: Selection, metric: str = "dice", splits: Sequence[str] = (), also: Sequence[str] = ()
) -> pl.DataFrame:
    """The leaderboard of a selection, with the `entry` that leads to each row's members."""
    splits = [split for split in dict.fromkeys(splits) if split != VALIDATION]
    for split in splits:
        selection.require_split(split)
    metrics = list(dict.fromkeys(["dice", metric, *also]))
    validation = _over_seeds(_by_seed(selection, VALIDATION, metrics), metric, metrics)
    rows = _described(selection).join(validation, on="entry", how="left")
    for split in splits:
        scores = _over_seeds(_by_seed(selection, split, [metric]), metric, [metric])
        shown = scores.select("entry", pl.col(metric, "low", "high").name.prefix(f"{split}_"))
        rows = rows.join(shown, on="entry", how="left")

    finalist = (pl.col("role") == "finalist") & ~pl.col("superseded") & pl.col("dice").is_not_null()
    place = pl.when(finalist).then("dice").rank("ordinal", descending=True).over("run", "arm")
    rows = (
        rows.join(_boards(selection, splits), on=("run", "searched"))
        .sort("number", "entry")
        .with_columns(
            pl.col("seeds").fill_null(0),
            board=pl.col("board").rank("dense"),
            rank=_rank(metric),
            winner=(place == 1).fill_null(False),
        )
        .with_columns(notes=_notes())
    )
    first = ["board", "rank", "study", "arm", "role", "number", "winner", "seeds", *metrics]
    first += ["low", "high", "sd", f"image_{metric}", "unit"]
    first += [f"{split}_{name}" for split in splits for name in (metric, "low", "high")]
    rest = pl.exclude(*first, "searched", "note", "accepted", "mixed")
    return rows.select(*first, rest).sort("board", "rank", nulls_last=True, maintain_order=True)


def _described(selection: Selection) -> pl.DataFrame:
    """All that is known of each entry but its scores."""
    done = pl.col("state") == "complete"
    sizes = [name for name in COSTS if name != "device_hours"]
    return (
        selection.members.lazy()
        .with_columns(
            pl.when(done).then(pl.col(name)).alias(name)
            for name in ("device", "workers", "device_hours")
        )
        .with_columns(experts_used=pl.when(done).then(finite("experts_used")))
        .with_columns((pl.col("state") == state).alias(state) for state in UNRANKED)
        .group_by("entry")
        .agg(
            pl.col(_SETTLED_BY_RECIPE).first(),
            pl.len().alias("trials"),
            pl.col(UNRANKED).sum(),
            pl.col("model", "note", "device").first(ignore_nulls=True),
            pl.col("workers", *sizes).max(),
            pl.col("experts_used", "device_hours").mean(),
            accepted=pl.col("accepted_for").count() > 0,
            mixed=(pl.col("workers").min() != pl.col("workers").max())
            | (pl.col("device").min() != pl.col("device").max()),
        )
        .with_columns(searched=pl.col("role").is_in(SEARCHED))
        .collect()
    )


def _by_seed(selection: Selection, split: str, metrics: Sequence[str]) -> pl.DataFrame:
    """Each seed's scores. A fold weighs as its patients do, or in a plain mean its images."""
    weights = dict.fromkeys(metrics, "groups") | {f"image_{name}": "images" for name in metrics}
    scores = selection.scores([split], *weights, "groups", "images", "empty", "unit")
    scores = scores.with_columns(map(finite, weights))
    if (scores["folds"] > 1).any():
        scores = scores.with_columns(images=pl.col("images") - pl.col("empty").fill_null(0))
        scores = scores.group_by("entry", "seed").agg(
            pl.col("unit").first(),
            *(
                pl.when(pl.col(name).null_count() == 0).then(
                    (pl.col(name) * pl.col(weight)).sum() / pl.col(weight).sum()
                )
                for name, weight in weights.items()
            ),
        )
    return scores.select("entry", "seed", "unit", *map(finite, weights))


def _over_seeds(scores: pl.DataFrame, metric: str, metrics: Sequence[str]) -> pl.DataFrame:
    means = scores.group_by("entry").agg(
        pl.col(*metrics, f"image_{metric}").mean(),
        pl.col("unit").first() if metric in DISTANCES else pl.lit(None, pl.String).alias("unit"),
        seeds=pl.col(metric).count(),
        sd=pl.col(metric).std(),
    )
    return _with_interval(means, metric)


def _with_interval(means: pl.DataFrame, metric: str) -> pl.DataFrame:
    factors = {count: mean_half_width(count) for count in means["seeds"].unique() if count > 1}
    factor = pl.col("seeds").replace_strict(factors, default=None, return_dtype=pl.Float64)
    half = pl.col("sd") * factor
    return means.with_columns(low=pl.col(metric) - half, high=pl.col(metric) + half)


def _boards(selection: Selection, splits: Sequence[str]) -> pl.DataFrame:
    """For each run's arms and its candidates, a number shared by all that may rank together."""
    shown = selection.sets().filter(pl.col("split").is_in(splits))
    digests = shown.group_by("run").agg(shown=pl.col("data").sort().str.join())
    newest = pl.col("order").max().over("cohort", "scoring", "shown").cast(pl.Int64)
    return (
        selection.runs.join(digests, on="run", how="left")
        .select("run", "study", *_BOARD[1:], board=-2 * newest)
        .join(pl.DataFrame({"searched": [False, True]}), how="cross")
        .with_columns(board=pl.col("board") + pl.col("searched"))
    )


def _rank(metric: str) -> pl.Expr:
    return pl.col(metric).rank("min", descending=metric not in DISTANCES).over("board")


def _notes() -> pl.Expr:
    def note(when: pl.Expr, text: str | pl.Expr) -> pl.Expr:
        return pl.when(when).then(pl.lit(text) if isinstance(text, str) else text)

    def varies(name: str) -> pl.Expr:
        return pl.col(name).min().over("board") != pl.col(name).max().over("board")

    def count(state: str) -> pl.Expr:
        several = pl.format(f"{{}} of {{}} {state}", state, "trials")
        return note(pl.col(state) > 0, note(pl.col("trials") > 1, several).fill_null(state))

    all_done = pl.sum_horizontal(UNRANKED) == 0
    return pl.concat_str(
        note(pl.col("winner"), "winner"),
        note(pl.col("role") == "prior", "warm start"),
        note(pl.col("superseded"), pl.format("superseded recipe {}", pl.col("recipe").str.head(8))),
        *map(count, UNRANKED),
        note(all_done & (pl.col("seeds") == 0), "no validation score"),
        note(pl.col("model") == "predictions", "outside predictions"),
        pl.col("note").replace("", None),
        note(pl.col("accepted"), ACCEPTED),
        note(pl.col("mixed"), "seeds differ in device or workers"),
        note(~pl.col("mixed") & varies("device"), pl.format("on {}", "device")),
        note(~pl.col("mixed") & varies("workers"), pl.format("workers: {}", "workers")),
        separator="; ",
        ignore_nulls=True,
    )


def _with_settings(rows: pl.DataFrame, selection: Selection, names: Sequence[str]) -> pl.DataFrame:
    """The rows with a column for each name that is a setting."""
    keys = [name for name in dict.fromkeys(names) if name not in rows.columns]
    if not keys:
        return rows
    configs = with_config(rows.select("entry"), selection)["config"]
    for key in keys:
        column = setting_column(configs, key) if key.startswith(SECTIONS) else None
        if column is None or column.null_count() == len(column):
            columns = {*rows.columns, *METRICS} - {"entry"}
            raise unknown_column(key, columns | setting_names(configs))
        rows = rows.with_columns(column)
    return rows


def _grouped(
    rows: pl.DataFrame, selection: Selection, keys: list[str], metric: str
) -> pl.DataFrame:
    """The mean over the arms that share some settings. A recipe used twice counts once."""
    for key in keys:
        if not key.startswith(SECTIONS) and key not in ("study", "arm", "model", "device"):
            raise UserError(
                f"cannot group by '{key}'. Name a setting such as model.experts, or study, arm, "
                "model or device."
            )
    group = ["board", *keys]
    metrics = list(dict.fromkeys(["dice", metric]))
    rows = rows.unique([*group, "recipe"], keep="first", maintain_order=True)
    # Only if every arm has the same seeds do the seeds' means differ by seed alone.
    spread = (
        _by_seed(selection, VALIDATION, [metric])
        .drop_nulls(metric)
        .join(rows.select("entry", *group), on="entry")
        .with_columns(arms=pl.col("entry").n_unique().over(group))
        .group_by(*group, "seed")
        .agg(pl.col(metric).mean(), whole=pl.len() == pl.col("arms").first())
        .group_by(group)
        .agg(seeds=pl.len(), sd=pl.when(pl.col("whole").all()).then(pl.col(metric).std()))
    )
    means = rows.group_by(group, maintain_order=True).agg(
        pl.len().alias("arms"),
        pl.col(metrics).mean(),
        pl.col(metric).first().alias("best"),
        pl.col("arm", "number").first().name.prefix("best_"),
        pl.col(UNRANKED).sum(),
        pl.col("unit", "role", *_BOARD[1:]).first(),
    )
    means = means.join(spread, on=group, how="left", nulls_equal=True, maintain_order="left")
    means = _with_interval(means.with_columns(pl.col("seeds").fill_null(0)), metric)
    first = ["board", "rank", *keys, "arms", "seeds", *metrics, "low", "high", "sd"]
    return (
        means.with_columns(rank=_rank(metric))
        .select(*first, pl.exclude(first))
        .sort("board", "rank", nulls_last=True, maintain_order=True)
    )
