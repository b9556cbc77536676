import csv
import io
import json
import re
from datetime import UTC, datetime
from html import unescape

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from angiosweep.analysis.render import Number, render

HOSTILE = ["<script>alert(1)</script>", "=SUM(A1)", "a_b_%&|\"'", "*[x](y)`z`", "\\input{x}~^#$"]
NAMES = st.sampled_from(HOSTILE) | st.text("ab<>&|\\_*[]`~$%#{}=+-@\"',!", min_size=1)


def markdown_html(text):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)


@given(NAMES)
def test_a_markdown_parser_gives_the_name_back(name):
    html = markdown_html(render([{"arm": name, "dice": 0.5}], "markdown"))
    cell, _ = re.findall(r"<td[^>]*>(.*?)</td>", html)
    assert "<" not in cell and unescape(cell) == name


@given(NAMES)
def test_csv_keeps_names_from_being_formulas_and_numbers_as_numbers(name):
    _, (text, number) = csv.reader(io.StringIO(render([{"arm": name, "d": -0.125}], "csv")))
    assert text == ("'" + name if name[0] in "=+-@" else name)
    assert number == "-0.125"


@given(NAMES)
def test_latex_leaves_no_special_character_bare(name):
    row = render([{"arm": name}], "latex").splitlines()[4].removesuffix(r" \\")
    bare = re.sub(r"\\texttt\{\\char34\}|\\text[a-z]+\{\}|-\{\}|\\[&%$#_{}]|\{[\[*]\}", "", row)
    assert not set(bare) & set('\\&%$#_{}~^<>|"[*')


def test_latex_is_booktabs_with_the_best_in_bold():
    rows = [{"arm": "top_k", "Dice": Number("0.8 ± 0.1", best=True)}, {"arm": "b", "Dice": -0.5}]
    assert render(rows, "latex").splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"arm & Dice \\",
        r"\midrule",
        r"top\_k & \textbf{0.8 $\pm$ 0.1} \\",
        r"b & $-$0.5000 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize("format", ["table", "json", "csv", "markdown", "latex"])
def test_terminal_escapes_never_pass(format):
    text = render([{"a\x1b[2J": "[bold]\x1b]0;x\x07\x9b\u202e\rb"}], format)
    assert text.replace("\n", "").isprintable() and "bold" in text


def test_json_is_strict_and_keeps_every_digit():
    when = datetime(2026, 1, 2, tzinfo=UTC)
    rows = pl.DataFrame({"x": [float("nan"), 1 / 3], "t": [when, None], "l": [[1], []]})
    assert json.loads(render(rows, "json")) == [
        {"x": None, "t": when.isoformat(), "l": [1]},
        {"x": 1 / 3, "t": None, "l": []},
    ]
    assert render(rows.clear(), "csv") == "x,t,l"


@pytest.mark.parametrize("width", [60, 80, 120])
def test_a_wide_table_fits_the_terminal_and_loses_nothing(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    words = [f"word{number}" for number in range(30)]
    numbers = {f"column{number}": 1000 + number for number in range(14)}
    text = render([{"arm": "a_rather_long_arm_name", **numbers, "notes": " ".join(words)}])
    assert max(map(len, text.splitlines())) <= width
    assert {"a_rather_long_arm_name", *words, *numbers, *map(str, numbers.values())} <= {
        *text.split()
    }


@pytest.mark.parametrize("command", [["leaderboard"], ["compare", "<b>_%|"], ["show", "<b>_%|:=x"]])
def test_commands_keep_names_as_text(lab, cli, noisy, command):
    lab.study(
        "<b>_%|", {"=x": noisy(0.7), "# <script>&": noisy(0.8)}, dataset="<i>_%", synthetic=True
    )

    def output(format):
        return cli(*command, "--store", lab.path, "--format", format).stdout

    html = markdown_html(output("markdown"))
    assert not re.search("<(script|b|i|em|h1)>", html) and "&lt;i&gt;_%" in html
    assert not re.search(r"[<>|]|(?<!\\)[_%#]", output("latex"))
    assert not any(
        cell.startswith("=") for row in csv.reader(io.StringIO(output("csv"))) for cell in row
    )
    for format in ("table", "json", "csv", "markdown", "latex"):
        assert "synthetic" in output(format).lower()
