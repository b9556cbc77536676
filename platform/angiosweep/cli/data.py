"""Commands that look at data and at predicted masks, and train nothing."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from angiosweep.cli.notes import tell
from angiosweep.cli.options import Format, FormatOption
from angiosweep.errors import UserError

if TYPE_CHECKING:
    from angiosweep.data.settings import DataSettings

app = typer.Typer()
data_app = typer.Typer(help="Check a data set, or export it for nnU-Net.", no_args_is_help=True)
app.add_typer(data_app, name="data")

Group = Annotated[
    str | None,
    typer.Option(metavar="REGEX", help="Finds the patient in a file's name, as in '^nj_(\\d+)_'."),
]
Labels = Annotated[
    str | None,
    typer.Option(
        metavar="VALUES", help="The mask values that are vessel: 127, 1-25,30 or #55aaff."
    ),
]
Window = Annotated[
    tuple[float, float] | None,
    typer.Option(metavar="LOW HIGH", help="The range of a volume to keep.  [default: -200 800]"),
]
Data = Annotated[
    str | None,
    typer.Option("--data", envvar="ANGIOSWEEP_DATA", help="A folder or a CSV manifest."),
]
External = Annotated[list[str] | None, typer.Option(help="A set to score only; repeatable.")]
Preset = Annotated[str | None, typer.Option(envvar="ANGIOSWEEP_PRESET", help="The study's preset.")]


@data_app.command()
def check(
    path: Annotated[str, typer.Argument(help="A folder or a CSV manifest.")],
    group: Group = None,
    labels: Labels = None,
    window: Window = None,
    sheet: Annotated[Path | None, typer.Option(help="Write a PNG of masks over images.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Say what a data set holds, and list all its problems at once."""
    from angiosweep.analysis.render import printable, render, to_json
    from angiosweep.data.check import check as check_set

    report = check_set(_settings(None, path, None, None, group, labels, window), sheet)
    if format == Format.json:
        print(to_json(report))
    else:
        facts = {name: _cell(value) for name, value in report.items()}
        facts |= {name: len(report[name]) for name in ("duplicates", "unpaired")}
        del facts["notes"], facts["problems"]
        print(render([{"item": name, "value": value} for name, value in facts.items()], format))
    tell(report["notes"])
    if problems := report["problems"]:
        lines = [f"the data at {path} has {len(problems)} problem(s):", *problems]
        raise UserError("\n  ".join(map(printable, lines)))


@data_app.command()
def export(
    path: Annotated[str, typer.Argument(help="A folder, a CSV manifest, or a study.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the study.")
    ] = None,
    data: Data = None,
    external: External = None,
    preset: Preset = None,
    group: Group = None,
    labels: Labels = None,
    window: Window = None,
    format: FormatOption = Format.table,
) -> None:
    """Write the data and its split in nnU-Net's raw layout."""
    from angiosweep.analysis.render import render
    from angiosweep.data import nnunet
    from angiosweep.data.prepare import prepare

    given = Path(path).expanduser()
    is_study = given.suffix in (".yaml", ".yml") or (path.isidentifier() and not given.exists())
    study, source = (path, data) if is_study else (None, path)
    prepared = prepare(_settings(study, source, external, preset, group, labels, window, overrides))
    tell([*prepared.notes, *(["The data is synthetic phantoms."] if prepared.synthetic else [])])
    print(render(nnunet.export(prepared, output), format))


@app.command()
def score(
    predictions: Annotated[Path, typer.Argument(help="A folder of predicted masks.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the study.")
    ] = None,
    data: Data = None,
    split: Annotated[str, typer.Option(help="all, train, val, test or an external set.")] = "all",
    study: Annotated[str | None, typer.Option(help="Take the data settings from a study.")] = None,
    external: External = None,
    preset: Preset = None,
    group: Group = None,
    labels: Labels = None,
    window: Window = None,
    cases: Annotated[bool, typer.Option("--cases", help="Print a row for each image.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """Rate a folder of predicted masks against the truth."""
    from angiosweep.analysis.render import render, to_json
    from angiosweep.scoring.metrics import DISTANCES, METRICS
    from angiosweep.scoring.outside import score_folder
    from angiosweep.scoring.summary import summarise

    if data is None and study is None:
        raise UserError("score needs the true masks: give --data PATH, or --study STUDY.")
    settings = _settings(study, data, external, preset, group, labels, window, overrides)
    rows, notes = score_folder(predictions, settings, split)
    tell([*notes, *(["The data is synthetic phantoms."] if settings.path is None else [])])
    summary = {"split": split, **summarise(rows), "synthetic": settings.path is None}
    if cases:
        print(render(rows, format))
    elif format == Format.json:
        print(to_json(summary))
    elif format == Format.csv:
        print(render([summary], format))
    else:
        table = [
            {
                "metric": f"{metric} ({summary['unit']})" if metric in DISTANCES else metric,
                "mean of groups": summary[metric],
                "mean of images": summary[f"image_{metric}"],
            }
            for metric in METRICS
        ]
        print(render(table, format))
        counts = "{images} images in {groups} groups; {empty} with no vessel, {misses} missed."
        tell([counts.format(**summary)])


def _settings(
    study: str | None,
    path: str | None,
    external: list[str] | None,
    preset: str | None,
    group: str | None,
    labels: str | None,
    window: tuple[float, float] | None,
    overrides: list[str] | None = None,
) -> "DataSettings":
    """A study's data settings, or the defaults, with the command's options laid over them."""
    from angiosweep.data.settings import DataSettings
    from angiosweep.store.mirror import on_disk

    if overrides and study is None:
        raise UserError(f"'{overrides[0]}' would change a study, and none is named.")
    given: dict[str, Any] = {"group": group, "window": window}
    if labels is not None:
        given["labels"] = tuple(labels.strip("[] ").replace(",", " ").split())
    try:
        if study is None:
            settings = DataSettings(path, external=tuple(external or ()))
        else:
            from angiosweep.study.load import load_study

            settings = load_study(study, overrides or (), path, external or (), preset).data
        settings = replace(settings, **{k: v for k, v in given.items() if v is not None})
    except ValueError as error:
        raise UserError(str(error)) from None
    return on_disk(settings)


def _cell(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    shown = [f"{name} ({count})" for name, count in value.items()]
    return ", ".join(shown[:12]) + (", ..." if shown[12:] else "") or None
