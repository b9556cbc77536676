"""Headings, prose and tables in order: what a command prints for people to read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from angiosweep.analysis.render import escape, paragraph, printable, render

DATA_FORMATS = ("json", "csv")  # for programs: one flat table with every digit, and no prose
SYNTHETIC = "SYNTHETIC DATA: these scores say nothing about real angiograms."


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: list[str]


@dataclass(frozen=True)
class Table:
    rows: list[dict[str, Any]]


@dataclass(frozen=True)
class Code:
    text: str


Block = Heading | Text | Bullets | Table | Code


def compose(blocks: Iterable[Block], format: str = "table") -> str:
    """The blocks for a terminal (`table`), or as Markdown or LaTeX."""
    writer = {"table": _terminal, "markdown": _markdown, "latex": _latex}[format]
    return "\n\n".join(
        render(block.rows, format) if isinstance(block, Table) else writer(block)
        for block in blocks
    )


def _terminal(block: Heading | Text | Bullets | Code) -> str:
    match block:
        case Heading(text):
            return paragraph(text, "== ", "   ")
        case Text(text):
            return paragraph(text)
        case Bullets(items):
            return "\n".join(paragraph(item, "- ", "  ") for item in items)
        case Code(text):
            return "\n".join(map(printable, text.splitlines()))


def _markdown(block: Heading | Text | Bullets | Code) -> str:
    def line(text: str) -> str:
        # At the start of a line, these would open a heading or a list.
        text = re.sub(r"^([-+#])", r"\\\1", escape(text.strip(), "markdown"))
        return re.sub(r"^(\d+)([.)] )", r"\1\\\2", text)

    match block:
        case Heading(text):
            return f"### {line(text)}"
        case Text(text):
            return line(text)
        case Bullets(items):
            return "\n".join(f"- {line(item)}" for item in items)
        case Code(text):
            return "\n".join(f"    {printable(row)}" for row in text.splitlines())


def _latex(block: Heading | Text | Bullets | Code) -> str:
    match block:
        case Heading(text):
            return rf"\textbf{{{escape(text, 'latex')}}}"
        case Text(text):
            return escape(text, "latex")
        case Bullets(items):
            lines = [rf"\item {escape(item, 'latex')}" for item in items]
            return "\n".join([r"\begin{itemize}", *lines, r"\end{itemize}"])
        case Code(text):
            lines = [escape(row, "latex").replace(" ", "~") for row in text.splitlines() if row]
            return "{\\ttfamily\\noindent\n" + " \\\\\n".join(lines) + "}"
