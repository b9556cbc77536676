"""Put a study's report together, and write it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import altair
import jinja2
import polars as pl
import vl_convert

from angiosweep.analysis.boards import board_blocks, cost_rows
from angiosweep.analysis.document import SYNTHETIC, Block, Bullets, Code, Heading, Table, Text
from angiosweep.analysis.leaderboard import entries
from angiosweep.analysis.output import writing
from angiosweep.analysis.render import cell_text, is_numeric, printable
from angiosweep.analysis.report import figures as make
from angiosweep.analysis.report import methods
from angiosweep.analysis.report.charts import specification
from angiosweep.analysis.report.figures import Figure
from angiosweep.analysis.report.gallery import Strip, gallery
from angiosweep.analysis.searches import (
    candidate_rows,
    candidates,
    definition_of,
    objectives_of,
    winner_blocks,
)
from angiosweep.analysis.selection import SEARCHED, Selection, run_details, select
from angiosweep.analysis.sentences import by_set, in_words, set_name, verdict_rows
from angiosweep.analysis.verdicts import as_frame, declared_pairs, judge
from angiosweep.store.tables import Store

_VEGA_LITE = altair.SCHEMA_VERSION.rpartition(".")[0].replace(".", "_")
_EXPORT = "window.vegaEmbed = vegaEmbed;"
_PRINT_WIDTHS = {False: 340, True: 560}  # of a figure one or two columns wide, in points


@dataclass(frozen=True)
class Figures:
    figures: list[Figure]


Part = Block | Figures | Strip


def write_report(
    store: Store,
    study: str,
    target: Path,
    *,
    images: bool = True,
    figures: Path | None = None,
    dataset: str | None = None,
) -> None:
    """Write the report of a study, on the data of its latest run or on `dataset`.

    Without `images` it holds no picture and no file name of a patient's. `figures` is a folder
    that also gets each figure as SVG and PDF.
    """
    selection = select(store, [study], dataset=dataset, newest_only=True)
    run = run_details(store, selection.latest()[0]["run"])
    sections = _sections(selection, run, images)
    drawn = [
        figure
        for parts in sections.values()
        for part in parts
        if isinstance(part, Figures)
        for figure in part.figures
    ]
    specs = [specification(figure.chart, run["synthetic"]) for figure in drawn]
    stems = [_stem(number, figure) for number, figure in enumerate(drawn, 1)]
    page = _template().render(
        run=run,
        warning=SYNTHETIC if run["synthetic"] else None,
        sections=sections,
        specs=specs,
        stems=stems,
        vega=vl_convert.javascript_bundle(_EXPORT, _VEGA_LITE).replace("</script", r"<\/script"),
    )
    with writing(target):
        target.write_text(page, encoding="utf-8")
    if figures is not None:
        for figure, spec, stem in zip(drawn, specs, stems, strict=True):
            _save(spec | {"width": _PRINT_WIDTHS[figure.wide]}, figures / stem)


def _sections(selection: Selection, run: dict[str, Any], images: bool) -> dict[str, list[Part]]:
    board = entries(selection, splits=selection.unseen_splits())
    final = board.filter(~pl.col("role").is_in(SEARCHED))
    verdicts = as_frame(judge(selection, declared_pairs(selection, board)))
    leaders: list[Part] = [
        block
        for block in board_blocks(final, top=0)
        if not isinstance(block, Heading) and block != Text(SYNTHETIC)
    ]
    search: list[Part] = []
    if run["kind"] == "search":
        tried = candidates(selection, board)
        points = make.candidate_points(tried)
        search = [*_search(tried, definition_of(selection)), *winner_blocks(selection, board)]
    else:
        points = make.arm_points(selection, final)
    sizes = cost_rows(final)
    usage, collapses = make.expert_usage(selection, final)
    notes: list[Part] = [Text(make.COLLAPSE), Bullets(collapses or ["No layer has collapsed."])]
    sections: dict[str, list[Part]] = {
        "Verdicts": _verdicts(verdicts),
        "Leaderboard": leaders,
        "Learning curves": _grid(make.learning(selection, final)),
        "Settings": _grid(make.axes(points) + make.experts_by_top_k(points)),
        "Cost": [*_grid(make.costs(points)), *([Table(sizes)] if sizes else [])],
        "Search": search,
        "Expert usage": [*notes, *_grid(usage)] if usage else [],
        "Gallery": [*gallery(selection, run, final)] if images else [],
        "Methods": [Text(methods.methods(selection, run, board, verdicts))],
    }
    if shared := methods.shared_settings(selection, board):
        sections["Methods"] += [
            Heading("Settings that are equal wherever they apply"),
            Text(shared),
        ]
    sections["Methods"] += [Heading("Provenance"), Text(methods.provenance(run))]
    return {title: parts for title, parts in sections.items() if parts}


def _verdicts(verdicts: pl.DataFrame) -> list[Part]:
    parts: list[Part] = []
    for rows in by_set(verdicts):
        parts += [Heading(f"On {set_name(rows[0])}"), *_grid(make.forest(rows))]
        parts += [*in_words(rows), Table(verdict_rows(rows))]
    return parts or [Text("This study has one arm, so there is nothing to compare.")]


def _search(tried: pl.DataFrame, definition: dict[str, Any]) -> list[Part]:
    parts = _grid(make.search(tried, definition))
    sizes = objectives_of(definition)[1:]
    done = tried.filter(state="complete").sort("dice", descending=True, maintain_order=True)
    for rows in done.partition_by("arm", maintain_order=True):
        of = f" of {rows['arm'][0]}" if tried["arm"].n_unique() > 1 else ""
        title, shown = (
            ("Pareto front", rows.filter("pareto")) if sizes else ("Best candidates", rows.head(10))
        )
        parts += [Heading(title + of), Table(candidate_rows(shown, sizes))]
    return parts


def _grid(figures: Sequence[Figure]) -> list[Part]:
    return [Figures(list(figures))] if figures else []


def _stem(number: int, figure: Figure) -> str:
    return f"{number:02d}-{re.sub('[^a-z0-9]+', '-', figure.title.lower())[:60].strip('-')}"


def _save(spec: dict[str, Any], stem: Path) -> None:
    svg = vl_convert.vegalite_to_svg(spec, _VEGA_LITE, allowed_base_urls=[])
    for suffix, data in ((".svg", svg.encode()), (".pdf", vl_convert.svg_to_pdf(svg))):
        with writing(path := stem.with_suffix(suffix)):
            path.write_bytes(data)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"pick": dict.get, "cell": cell_text, "printable": printable}
    environment.tests["numeric"] = is_numeric
    for kind in (Heading, Text, Bullets, Table, Code, Figures, Strip):
        environment.tests[kind.__name__] = lambda part, kind=kind: isinstance(part, kind)
    return environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
