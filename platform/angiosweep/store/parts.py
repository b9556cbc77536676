"""A table as a set of immutable Parquet files, each named after its content.

No lock is needed. Compaction writes a merged file before it deletes the parts, so a row is always
in at least one file, and readers drop the copies by key.
"""

import io
import logging
from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from angiosweep.digests import digest
from angiosweep.store.files import Files
from angiosweep.store.schema import TABLES

log = logging.getLogger(__name__)

FAN_IN = 4  # this many files of like size become one; each file left costs a reader a request
LAST_LEVEL = 10  # files of FAN_IN ** 10 rows, about a million, are left as they are


def write_part(files: Files, folder: str, rows: pl.DataFrame, kind: str = "part") -> str:
    buffer = io.BytesIO()
    rows.write_parquet(buffer, compression="zstd")
    data = buffer.getvalue()
    name = f"{folder}/{kind}-{rows.height}-{digest(data)}.parquet"
    files.write(name, data)
    return name


def read_parts(files: Files, folder: str, held: dict[str, bytes]) -> dict[str, bytes]:
    """The sound files under a folder, by name. Those in `held` are not fetched again."""
    parts: dict[str, bytes] = {}
    seen: set[str] = set()
    while True:
        listed = set(_names(files, folder))
        new = listed - seen
        # A listing is no snapshot: it can miss both a merged file and the parts deleted meanwhile.
        # The next listing then shows a merged file that is new.
        if seen and not any("/merged-" in name for name in new):
            return parts
        parts |= {name: held[name] for name in sorted(new) if name in held}
        parts |= _sound(files, files.read_all(sorted(new - held.keys())))
        seen |= listed | {folder}


def scan_parts(table: str, parts: Iterable[bytes], where: pl.Expr | None = None) -> pl.LazyFrame:
    """The files' rows, each once, in the table's schema. `where` spares decoding the others."""
    spec = TABLES[table]
    sources = list(parts)
    if not sources:
        return pl.LazyFrame(schema=spec.columns)
    rows = pl.scan_parquet(sources, schema=spec.columns, missing_columns="insert")
    if where is not None:
        rows = rows.filter(where)
    return rows if len(sources) == 1 else rows.unique(spec.key, keep="first", maintain_order=True)


def compact(files: Files, table: str, folder: str, fan_in: int = FAN_IN) -> None:
    """Merge files of like size once there are `fan_in` of them, so a row is rewritten rarely."""
    levels = defaultdict(list)
    for name in _names(files, folder):
        levels[_level(_rows(name))].append(name)
    for level in range(LAST_LEVEL):
        if len(levels[level]) < fan_in:
            continue
        parts = _sound(files, files.read_all(levels[level]))
        if len(parts) > 1:
            rows = scan_parts(table, parts.values()).collect()
            merged = write_part(files, folder, rows, "merged")
            # Deleting a file with as many rows could delete what another job just merged into.
            files.remove(name for name in parts if (_rows(name), name) < (rows.height, merged))
            if _level(rows.height) > level:
                levels[_level(rows.height)].append(merged)


def _names(files: Files, folder: str) -> list[str]:
    return [
        name
        for name in files.listing(folder)
        if name.endswith(".parquet") and not name.rpartition("/")[2].startswith(".")
    ]


def _rows(name: str) -> int:
    count = name.rpartition("/")[2].partition("-")[2].partition("-")[0]
    return int(count) if count.isdecimal() else FAN_IN**LAST_LEVEL  # not ours: never merged


def _level(rows: int) -> int:
    return sum(rows >= FAN_IN**power for power in range(1, LAST_LEVEL + 1))


_reported: set[str] = set()


def _sound(files: Files, fetched: dict[str, bytes]) -> dict[str, bytes]:
    sound = {}
    for name, data in fetched.items():
        if name.endswith(f"-{digest(data)}.parquet"):
            sound[name] = data
        elif (path := f"{files.uri}/{name}") not in _reported:
            _reported.add(path)
            log.warning("warning: %s is damaged and was left out; restore or delete it", path)
    return sound
