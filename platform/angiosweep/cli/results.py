"""Commands that read results."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from angiosweep.cli.options import DEFAULT_STORE, Format, FormatOption, StoreOption

app = typer.Typer()

StudyArgument = Annotated[str, typer.Argument(metavar="STUDY", help="The study's name.")]
MetricOption = Annotated[
    str, typer.Option(help="dice, iou, precision, recall, cldice, nsd, hd, hd95 or assd.")
]
DatasetOption = Annotated[
    str | None,
    typer.Option(help="Only results on this data: its folder's name, or the start of its digest."),
]


@app.command()
def leaderboard(
    studies: Annotated[
        list[str] | None, typer.Argument(metavar="[STUDY]...", help="By default, all of them.")
    ] = None,
    where: Annotated[
        str | None,
        typer.Option(metavar="SQL", help="A condition on columns and settings: model.experts > 2"),
    ] = None,
    group_by: Annotated[
        list[str] | None,
        typer.Option(metavar="SETTING", help="One row per value of it. May be repeated."),
    ] = None,
    metric: MetricOption = "dice",
    split: Annotated[
        list[str] | None,
        typer.Option(help="Also show scores on test or an external set. They never rank."),
    ] = None,
    costs: Annotated[bool, typer.Option("--costs", help="Show every cost column.")] = False,
    top: Annotated[
        int | None,
        typer.Option(
            min=0, help="Rows per table; 0 is all. By default 25, or all in JSON and CSV."
        ),
    ] = None,
    superseded: Annotated[
        bool, typer.Option("--superseded", help="Also show arms as earlier runs defined them.")
    ] = False,
    dataset: DatasetOption = None,
    store: StoreOption = DEFAULT_STORE,
    format: FormatOption = Format.table,
) -> None:
    """Rank arms by their mean validation score over seeds."""
    from angiosweep.analysis.boards import leaderboard_text
    from angiosweep.analysis.leaderboard import leaderboard
    from angiosweep.store.tables import open_store

    rows = leaderboard(
        open_store(store),
        studies or (),
        metric=metric,
        splits=split or (),
        where=where,
        group_by=group_by or (),
        dataset=dataset,
        superseded=superseded,
    )
    print(leaderboard_text(rows, format, metric, top, costs))


@app.command()
def compare(
    first: Annotated[
        str, typer.Argument(metavar="STUDY|A", help="A study, or an arm as STUDY:ARM.")
    ],
    second: Annotated[str | None, typer.Argument(metavar="[B]", help="The reference arm.")] = None,
    metric: MetricOption = "dice",
    split: Annotated[
        str | None, typer.Option(help="Only this set. By default test and each external set.")
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(help="The largest difference that counts as none. By default the study's."),
    ] = None,
    dataset: DatasetOption = None,
    store: StoreOption = DEFAULT_STORE,
    format: FormatOption = Format.table,
) -> None:
    """Say whether arms differ: a study's contrasts, or A against B."""
    from angiosweep.analysis.compare import compare
    from angiosweep.analysis.sentences import comparison_text
    from angiosweep.store.tables import open_store

    rows = compare(
        open_store(store), first, second, metric=metric, split=split, margin=margin, dataset=dataset
    )
    print(comparison_text(rows, format))


@app.command()
def show(
    trial: Annotated[
        str, typer.Argument(metavar="TRIAL", help="An id, the start of one, or STUDY:ARM.")
    ],
    store: StoreOption = DEFAULT_STORE,
    format: FormatOption = Format.table,
) -> None:
    """Show one trial: its settings, scores, curves, provenance and error."""
    from angiosweep.analysis.show import describe, trial_text
    from angiosweep.store.tables import open_store

    print(trial_text(describe(open_store(store), trial), format))


@app.command()
def query(
    sql: Annotated[
        str,
        typer.Argument(
            metavar="SQL",
            help="A SELECT over runs, studies, trials, evaluations, epochs, routing and cases.",
        ),
    ],
    store: StoreOption = DEFAULT_STORE,
    format: FormatOption = Format.table,
) -> None:
    """Run SQL over the store's tables."""
    from angiosweep.analysis.query import query, synthetic_notice
    from angiosweep.analysis.render import render
    from angiosweep.store.tables import open_store

    opened = open_store(store)
    print(render(query(opened, sql), format))
    sys.stderr.write(synthetic_notice(opened))


@app.command()
def report(
    study: StudyArgument,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("report.html"),
    images: Annotated[
        bool, typer.Option(help="Whether to include the gallery, which shows patients' pictures.")
    ] = True,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save each figure here, as SVG and PDF.")
    ] = None,
    dataset: DatasetOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write a study's report as one HTML file that opens offline."""
    from angiosweep.analysis.report.page import write_report
    from angiosweep.store.tables import open_store

    write_report(open_store(store), study, output, images=images, figures=figures, dataset=dataset)
    print(output)


@app.command()
def dashboard(
    study: StudyArgument,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("optuna.db"),
    dataset: DatasetOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write a search as a file that optuna-dashboard opens, and print the command for that."""
    from angiosweep.analysis.optuna_study import write_dashboard
    from angiosweep.store.tables import open_store

    write_dashboard(open_store(store), study, output, dataset)
    print(f"Wrote {output}. To open it:\n  pip install optuna-dashboard")
    print(f"  optuna-dashboard {shlex.quote(f'sqlite:///{output.absolute()}')}")
