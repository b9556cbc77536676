"""Verdicts as people read them."""

from itertools import groupby
from typing import Any

import polars as pl

from angiosweep.analysis.boards import metric_name, score_text
from angiosweep.analysis.document import (
    DATA_FORMATS,
    SYNTHETIC,
    Block,
    Bullets,
    Heading,
    Table,
    Text,
    compose,
)
from angiosweep.analysis.render import Number, render
from angiosweep.analysis.selection import VALIDATION
from angiosweep.analysis.statistics import ENOUGH_SEEDS
from angiosweep.analysis.verdicts import NO_VERDICT

Row = dict[str, Any]


def comparison_text(verdicts: pl.DataFrame, format: str = "table") -> str:
    if format in DATA_FORMATS:
        return render(verdicts, format)
    nothing = Text("There is nothing to compare: that takes two arms.")
    return compose(verdict_blocks(verdicts) or [nothing], format)


def verdict_blocks(verdicts: pl.DataFrame, table: bool = True) -> list[Block]:
    """For each evaluated set: the numbers, each verdict in words, and how to read them."""
    blocks: list[Block] = []
    for rows in by_set(verdicts):
        blocks.append(Heading(f"Verdicts on {set_name(rows[0])}"))
        if rows[0]["synthetic"]:
            blocks.append(Text(SYNTHETIC))
        if table:
            blocks.append(Table(verdict_rows(rows)))
        blocks += in_words(rows)
    return blocks


def by_set(verdicts: pl.DataFrame) -> list[list[Row]]:
    sets = groupby(verdicts.to_dicts(), lambda row: (row["cohort"], row["split"]))
    return [list(rows) for _, rows in sets]


def set_name(row: Row) -> str:
    """`the test split of ica_nj (12 patients)`."""
    name = {
        "test": f"the test {'folds' if row['folds'] > 1 else 'split'} of {row['dataset']}",
        VALIDATION: f"the validation split of {row['dataset']}",
    }.get(row["split"], f"the external set {row['split']}, trained on {row['dataset']}")
    return f"{name} ({counted(row['groups'], 'patient')})" if row["groups"] else name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def names(row: Row) -> tuple[str, str]:
    """The two arms, with their studies if those differ."""
    if row["study"] == row["reference_study"]:
        return row["arm"], row["reference"]
    return f"{row['study']}:{row['arm']}", f"{row['reference_study']}:{row['reference']}"


def verdict_rows(rows: list[Row]) -> list[Row]:
    def cells(row: Row) -> Row:
        marks = [mark for mark in ("provisional", "exploratory") if row[mark]]
        if row["interval"] == "patients only":
            marks.append("patients only")
        return dict(zip(("arm", "reference"), names(row), strict=True)) | {
            f"{title} difference": _signed(row, "difference"),
            "low": _signed(row, "low"),
            "high": _signed(row, "high"),
            "p": None if row["p"] is None else Number(_p_text(row["p"])),
            "seeds": row["seeds"],
            "verdict": row["verdict"] + (f" ({', '.join(marks)})" if marks else ""),
        }

    title = metric_name(rows[0]["metric"], next(filter(None, (row["unit"] for row in rows)), None))
    return [cells(row) for row in rows]


def in_words(rows: list[Row]) -> list[Block]:
    """One sentence for each verdict on a set. What holds for all of them is said once, below."""
    reasons = {row["reason"] for row in rows}
    refused = all(row["verdict"] == NO_VERDICT for row in rows)
    reason = reasons.pop() if refused and len(reasons) == 1 and len(rows) > 1 else None
    flags = [list(filter(None, row["flags"].split("; "))) for row in rows]
    shared = [flag for flag in flags[0] if all(flag in each for each in flags)]
    items = [
        " ".join(
            [
                sentence(row | {"reason": None} if reason else row),
                *(f"Note: {flag}." for flag in own if flag not in shared),
            ]
        )
        for row, own in zip(rows, flags, strict=True)
    ]
    below = [f"No verdict on any of these: {reason}."] if reason else []
    if any(row["low"] is not None for row in rows):
        contrasts = rows[0]["contrasts"]
        widened = f", widened for {contrasts} contrasts" if contrasts > 1 else ""
        below.append(f"Differences are arm minus reference, with 95% intervals{widened}.")
    if any(row["provisional"] for row in rows):
        below.append(f"With fewer than {ENOUGH_SEEDS} seeds a verdict is provisional.")
    below += [f"Note: {flag}." for flag in shared]
    return [Bullets(items), *([Text(" ".join(below))] if below else [])]


def sentence(row: Row) -> str:
    arm, reference = names(row)
    text = {
        "better": f"{arm} is better than {reference}",
        "worse": f"{arm} is worse than {reference}",
        "equivalent": f"{arm} is equivalent to {reference}, within {row['margin']}",
        "inconclusive": f"{arm} against {reference} is inconclusive",
        NO_VERDICT: f"{arm} against {reference}",
    }[row["verdict"]]
    if row["provisional"]:
        text += " (provisional)"
    if row["difference"] is not None:
        text += f": {_signed(row, 'difference')} {metric_name(row['metric'], row['unit'])}"
    if row["low"] is not None:
        text += f", between {_signed(row, 'low')} and {_signed(row, 'high')}"
    if row["reason"] is None:
        return f"{text}."
    if row["verdict"] == NO_VERDICT:
        return f"{text}. No verdict: {row['reason']}."
    return f"{text}. {row['reason'].capitalize()}."


def _signed(row: Row, name: str) -> Number | None:
    return None if row[name] is None else Number(score_text(row[name], row["metric"], "+"))


def _p_text(p: float) -> str:
    return f"{p:.3f}" if p >= 0.001 else "<0.001"
