"""A store's tables as polars LazyFrames."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from angiosweep.errors import UserError
from angiosweep.store import layout, parts
from angiosweep.store.files import Files
from angiosweep.store.schema import TABLES

ATTEMPT = ("trial", "attempt")


class Store:
    """Results in a folder or on S3. Each access to a table sees what has been written by then.

    The tables hold one attempt per trial: the first that completed, else the latest.
    """

    def __init__(self, files: Files) -> None:
        self.files = files
        self._held: dict[str, dict[str, bytes]] = {}

    @property
    def uri(self) -> str:
        return self.files.uri

    @property
    def runs(self) -> pl.LazyFrame:
        """One row for each time a study was run."""
        return self.scan("runs")

    @property
    def studies(self) -> pl.LazyFrame:
        """Which trials each run used, under which arm, and whether it pruned them."""
        key = [column for column in TABLES["studies"].key if column != "pruned"]
        return self.scan("studies").sort("pruned").unique(key, keep="last")

    @property
    def trials(self) -> pl.LazyFrame:
        """One row per trial."""
        return counted(self.scan("trials"))

    @property
    def evaluations(self) -> pl.LazyFrame:
        """One row per trial and evaluated set, with its mean scores."""
        done = self.trials.filter(state="complete")
        return self.scan("evaluations").join(done, on=ATTEMPT, how="semi")

    @property
    def epochs(self) -> pl.LazyFrame:
        """One row per trial and epoch."""
        return self.scan("epochs").join(self.trials, on=ATTEMPT, how="semi")

    @property
    def routing(self) -> pl.LazyFrame:
        """One row per trial, adapter and expert."""
        return self.scan("routing").join(self.trials, on=ATTEMPT, how="semi")

    @property
    def cases(self) -> pl.LazyFrame:
        """One row per evaluation and image."""
        return self.scan("cases").join(self.evaluations, on=("evaluation", "attempt"), how="semi")

    def details(self, table: str, owners: pl.DataFrame) -> pl.DataFrame:
        """The epochs or routing of some rows of `trials`, or the cases of some `evaluations`.

        Only their shelves are read, so the cost does not grow with the store.
        """
        key = ("evaluation", "attempt") if table == "cases" else ATTEMPT
        wanted = pl.col(key[0]).is_in(owners[key[0]].implode())
        rows = self.scan(table, owners["shelf"].drop_nulls().unique(), wanted)
        return rows.join(owners.lazy().select(key), on=key, how="semi").collect()

    def scan(
        self, table: str, shelves: Iterable[str] | None = None, where: pl.Expr | None = None
    ) -> pl.LazyFrame:
        """A table's rows as written, those of abandoned attempts included."""
        found: list[bytes] = []
        for shelf in [None] if shelves is None else sorted(shelves):
            folder = layout.table_folder(table, shelf)
            self._held[folder] = parts.read_parts(self.files, folder, self._held.get(folder, {}))
            found += self._held[folder].values()
        return parts.scan_parts(table, found, where)

    def append(
        self, table: str, rows: Sequence[Mapping[str, Any]] | pl.DataFrame, shelf: str | None = None
    ) -> None:
        """Add rows as one file. Columns left out are null. A shelved table needs its `shelf`."""
        columns = TABLES[table].columns
        if not isinstance(rows, pl.DataFrame):
            rows = pl.from_dicts(list(map(dict, rows)), schema=columns)
        elif rows.schema != columns:
            rows = rows.select(
                (pl.col(name) if name in rows.columns else pl.lit(None)).cast(kind).alias(name)
                for name, kind in columns.items()
            )
        if rows.height:
            parts.write_part(self.files, self._folder(table, shelf), rows)

    def compact(self, shelf: str, fan_in: int = parts.FAN_IN) -> None:
        """Merge small files of the shared tables and of one shelf. Safe beside other jobs."""
        for table in TABLES:
            parts.compact(self.files, table, self._folder(table, shelf), fan_in)

    def _folder(self, table: str, shelf: str | None) -> str:
        return layout.table_folder(table, shelf if TABLES[table].shelved else None)


def counted(attempts: pl.LazyFrame) -> pl.LazyFrame:
    """From rows of `trials` as written, the one that stands for each trial."""
    complete = pl.col("state") == "complete"
    when = pl.col("created").dt.epoch("us")
    order = (complete, pl.when(complete).then(-when).otherwise(when), pl.col("attempt"))
    return attempts.sort(order).unique("trial", keep="last")


def open_store(uri: str | os.PathLike[str] = "results") -> Store:
    """Open the store in a folder or at an `s3://` URL. It must exist."""
    files = Files(uri)
    if not layout.check_format(files):
        raise UserError(
            f"there is no store at {files.uri}. Run a study first, or name a store with --store."
        )
    return Store(files)


def create_store(uri: str | os.PathLike[str], patience: float = 0) -> Store:
    """Open a store, making it if it is not there."""
    files = Files(uri, patience)
    if not layout.check_format(files):
        layout.write_format(files)
    return Store(files)
