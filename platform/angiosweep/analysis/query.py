"""Users' SQL, over the tables or as a leaderboard's filter. Only polars ever reads it."""

import re
from collections.abc import Iterable

import polars as pl

from angiosweep.analysis.render import printable
from angiosweep.errors import UserError, suggest
from angiosweep.store.schema import TABLES
from angiosweep.store.tables import Store

_FAULTS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
_QUOTED_OR_SETTING = re.compile(r"""'[^']*'|"[^"]*"|(\b(?:model|train)(?:\.\w+)+)""")
# Given a URL, these would have polars look for cloud credentials by itself.
_FILE_READER = re.compile(r"""\bread_(?:csv|ipc|json|parquet)["`]?\s*(?:\(|/\*|--)""", re.I)


def query(store: Store, sql: str) -> pl.DataFrame:
    """The result of a SELECT over the store's tables. Only the tables that it names are read."""
    if _FILE_READER.search(sql):
        raise UserError(f"a query reads no files, only the store's tables: {', '.join(TABLES)}.")
    named = [table for table in TABLES if re.search(rf"\b{table}\b", sql, re.I)]
    frames = {table: getattr(store, table) for table in named}
    if re.match(r"\s*show\s+tables\b", sql, re.I):
        return pl.DataFrame({"name": list(TABLES)})
    try:
        return pl.SQLContext(frames).execute(sql, eager=True)
    except _FAULTS as error:
        columns = "".join(f"\n  {name}: {', '.join(TABLES[name].columns)}" for name in named)
        raise UserError(
            f"the query failed: {_reason(error)}. The tables are {', '.join(TABLES)}.{columns}"
        ) from None


def synthetic_notice(store: Store) -> str:
    """A warning for results that cannot say which of their rows are synthetic; or nothing."""
    studies = store.runs.filter("synthetic").select("study").unique().collect()["study"].sort()
    listed = printable(", ".join(studies))
    return f"note: the store holds results on synthetic data, from: {listed}\n" if listed else ""


def condition(where: str) -> pl.Expr:
    """A WHERE clause, in which a setting such as `model.experts` needs no quotes."""
    quoted = _QUOTED_OR_SETTING.sub(lambda m: f'"{m[1]}"' if m[1] else m[0], where)
    try:
        return pl.sql_expr(quoted)
    except _FAULTS as error:
        raise UserError(
            f"--where takes an SQL condition, such as \"model.experts >= 4 AND arm LIKE 'top%'\": "
            f"{_reason(error)}."
        ) from None


def keep(rows: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    try:
        return rows.filter(where)
    except _FAULTS as error:
        raise UserError(f"--where cannot be applied: {_reason(error)}.") from None


def unknown_column(name: str, known: Iterable[str]) -> UserError:
    known = sorted(known)
    # `experts` is most likely `model.experts`, however unlike the two look.
    hint = next((key for key in known if key.endswith(f".{name}")), name)
    nearest = suggest(hint, known).partition("Known:")[0]
    return UserError(
        f"there is no column or setting '{name}'. {nearest}Known: {', '.join(known)}. "
        "Text goes in single quotes."
    )


def _reason(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].partition("; valid columns")[0].rstrip(".")
