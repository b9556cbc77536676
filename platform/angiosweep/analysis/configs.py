"""A trial's settings by dotted key, as plain values and as columns."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from angiosweep.analysis.selection import ENGINE, Selection, among

SECTIONS = ("model.", "train.")


def flatten(config: Mapping[str, Any] | str | None, prefix: str = "") -> dict[str, Any]:
    """A config, or its JSON, by dotted key. Settings without effect are left out."""
    nested = json.loads(config) if isinstance(config, str) else config or {}
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = value
    return flat


def with_config(entries: pl.DataFrame, selection: Selection) -> pl.DataFrame:
    """The entries with their `config` as JSON; null until one of their trials has started."""
    started = selection.members.drop_nulls("attempt").select("entry", "trial")
    samples = started.join(entries, on="entry", how="semi").unique("entry")
    rows = selection.store.scan("trials", where=among(samples["trial"]))
    configs = rows.group_by("trial").agg(pl.col("config").first(ignore_nulls=True))
    found = samples.join(configs.collect(engine=ENGINE), on="trial").drop("trial")
    return entries.join(found, on="entry", how="left", maintain_order="left")


def setting_column(configs: pl.Series, key: str) -> pl.Series:
    """One setting of each config: numbers or booleans if all are, else text (a list as JSON)."""
    path = "$" + "".join(f"[{json.dumps(part)}]" for part in key.split("."))
    text = configs.str.json_path_match(path).alias(key)
    if text.null_count() < len(text) and text.drop_nulls().is_in(["true", "false"]).all():
        return text == "true"
    for kind in (pl.Int64, pl.Float64):
        if (numbers := text.cast(kind, strict=False)).null_count() == text.null_count():
            return numbers
    return text


def setting_names(configs: Iterable[str | None]) -> set[str]:
    return {key for config in set(configs) for key in flatten(config)}


def setting_text(value: Any) -> str:
    """A value much as a study file would give it, to three digits."""
    if isinstance(value, float):
        return f"{value:.3g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def params_text(params: str | None) -> str:
    """`experts=4 top_k=2`, from a member's JSON `params`."""
    return " ".join(
        f"{key.partition('.')[2] or key}={setting_text(value)}"
        for key, value in flatten(params).items()
    )
