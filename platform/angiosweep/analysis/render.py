"""Rows as a terminal table, JSON, CSV, Markdown or LaTeX. Text stays text in each of them."""

import csv
import io
import json
import math
import re
import shutil
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, TypeAlias

from angiosweep.errors import UserError, suggest

if TYPE_CHECKING:
    import polars as pl

Rows: TypeAlias = "Sequence[Mapping[str, Any]] | pl.DataFrame"

LOG_WIDTH = 120  # where there is no terminal to ask
_GAP = "  "
_NARROWEST_PROSE = 30


@dataclass(frozen=True)
class Number:
    """A number that is already formatted. The best of its column is bold where bold exists."""

    text: str
    best: bool = False

    def __str__(self) -> str:
        return self.text


def render(rows: Rows, format: str = "table") -> str:
    """The rows in one of the formats, without a final newline.

    JSON and CSV keep every digit. A table too wide for the terminal wraps its prose, then goes on
    in a second block; nothing is ever cut short.
    """
    writers = {"table": _table, "csv": _csv, "markdown": _markdown, "latex": _latex}
    if isinstance(rows, Sequence):
        columns = list(dict.fromkeys(name for row in rows for name in row))
    else:
        columns, rows = rows.columns, rows.to_dicts()
    if format == "json":
        return to_json(rows)
    if format not in writers:
        raise UserError(f"there is no format '{format}'. {suggest(format, [*writers, 'json'])}")
    if not columns:
        return "(no rows)" if format == "table" else ""
    return writers[format](columns, [[row.get(name) for name in columns] for row in rows])


def to_json(value: Any) -> str:
    """Strict JSON: what is not a finite number is null."""
    return json.dumps(_plain(value), indent=2, allow_nan=False)


def printable(text: str) -> str:
    """The text on one line, with terminal escapes and direction overrides spelt out."""
    if text.isprintable():
        return text
    return "".join(
        letter if letter.isprintable() else " " if letter.isspace() else ascii(letter)[1:-1]
        for letter in text
    )


def escape(text: str, format: str) -> str:
    """One line of Markdown or LaTeX that shows as `text`."""
    if format == "latex":
        return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))
    text = re.sub(r"([\\`*_\[\]|~$])", r"\\\1", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def paragraph(text: str, first: str = "", rest: str = "") -> str:
    """Prose wrapped to the terminal; `first` and `rest` start its lines."""
    return "\n".join(_wrap(printable(text), _terminal_width(), first, rest))


def cell_text(value: Any) -> str:
    """A value as people read it."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}" if abs(value) >= 10_000 else str(value)
    if isinstance(value, float):
        if 0 < abs(value) < 0.001:
            return f"{value:.2e}"
        return f"{value:.4f}" if abs(value) < 10 else f"{value:,.2f}"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, Mapping | list | tuple):
        return printable(json.dumps(_plain(value), ensure_ascii=False))
    return printable(str(_plain(value)))


def is_numeric(values: Sequence[Any]) -> bool:
    """Whether a column is set flush right."""
    present = [value for value in values if value is not None]
    return bool(present) and all(type(value) in (int, float, Number) for value in present)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or isinstance(value, str | int):
        return value
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def _terminal_width() -> int:
    return shutil.get_terminal_size((LOG_WIDTH, 24)).columns


def _wrap(text: str, width: int, first: str = "", rest: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def _pad(text: str, width: int, right: bool) -> str:
    space = " " * (width - _width(text))
    return space + text if right else text + space


def _table(columns: list[str], rows: list[list[Any]]) -> str:
    limit = _terminal_width()
    texts = [[printable(name) for name in columns], *([*map(cell_text, row)] for row in rows)]
    every = range(len(columns))
    right = [is_numeric([row[i] for row in rows]) for i in every]
    widths = [max(_width(row[i]) for row in texts) for i in every]

    natural = list(widths)

    # Prose gives way first, down to its longest word.
    floors = [
        widths[i]
        if right[i] or (i == 0 and len(columns) > 1)
        else max(_NARROWEST_PROSE, *(_width(w) for row in texts for w in row[i].split() or [""]))
        for i in every
    ]
    for i in sorted(every, key=lambda i: -widths[i]):
        excess = sum(widths) + len(_GAP) * (len(widths) - 1) - limit
        if excess > 0 and widths[i] > floors[i]:
            widths[i] = max(floors[i], widths[i] - excess)

    blocks = [[0]]
    for i in every[1:]:
        if (
            len(blocks[-1]) > 1
            and sum(widths[j] + len(_GAP) for j in blocks[-1]) + widths[i] > limit
        ):
            blocks.append([0])
        blocks[-1].append(i)

    for block in blocks:  # and takes back what its block has to spare
        for i in block[1:]:
            spare = limit - sum(widths[j] for j in block) - len(_GAP) * (len(block) - 1)
            widths[i] = min(natural[i], widths[i] + max(0, spare))

    def lines(row: list[str], block: list[int]) -> list[str]:
        cells = [
            _wrap(row[i], widths[i]) if _width(row[i]) > widths[i] else [row[i]] for i in block
        ]
        return [
            _GAP.join(
                _pad(text, widths[i], right[i]) for text, i in zip(line, block, strict=True)
            ).rstrip()
            for line in zip_longest(*cells, fillvalue="")
        ]

    def shown(row: list[str], block: list[int]) -> bool:
        return block is blocks[0] or any(row[i] for i in block[1:])

    texts.insert(1, ["-" * width for width in widths])
    return "\n\n".join(
        "\n".join(line for row in texts if shown(row, block) for line in lines(row, block))
        for block in blocks
    )


def _csv(columns: list[str], rows: list[list[Any]]) -> str:
    def field(value: Any) -> Any:
        plain = _plain(value)
        if isinstance(plain, dict | list):
            return json.dumps(plain)
        if not isinstance(plain, str) or isinstance(value, Number):
            return plain
        text = printable(plain)
        # A spreadsheet would run it as a formula.
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(field, row) for row in [columns, *rows])
    return out.getvalue().removesuffix("\n")


def _markdown(columns: list[str], rows: list[list[Any]]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, Number):
            return f"**{value}**" if value.best else value.text
        return escape(cell_text(value), "markdown")

    every = range(len(columns))
    texts = [[cell(value) for value in row] for row in [columns, *rows]]
    right = [is_numeric([row[i] for row in rows]) for i in every]
    widths = [max(3, *(_width(row[i]) for row in texts)) for i in every]
    texts.insert(1, ["-" * (widths[i] - 1) + (":" if right[i] else "-") for i in every])
    return "\n".join(
        "| " + " | ".join(_pad(row[i], widths[i], right[i]) for i in every) + " |" for row in texts
    )


_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "[": "{[}",  # after a line break, these two would be read as its arguments
        "*": "{*}",
        "±": r"$\pm$",
    }
)


def _latex(columns: list[str], rows: list[list[Any]]) -> str:
    def cell(value: Any) -> str:
        text = escape(cell_text(value), "latex")
        if is_numeric([value]):
            text = text.replace("-", "$-$")
        return rf"\textbf{{{text}}}" if isinstance(value, Number) and value.best else text

    def side(values: list[Any]) -> str:
        if is_numeric(values):
            return "r"
        prose = any(len(text) > _NARROWEST_PROSE and " " in text for text in map(cell_text, values))
        return r"p{0.25\linewidth}" if prose else "l"

    sides = "".join(side([row[i] for row in rows]) for i in range(len(columns)))
    head, *body = (" & ".join(map(cell, row)) + r" \\" for row in [columns, *rows])
    top = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", head, r"\midrule"]
    return "\n".join([*top, *body, r"\bottomrule", r"\end{tabular}"])
