"""Commands that use a trained model."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from angiosweep.cli.notes import tell
from angiosweep.cli.options import DEFAULT_STORE, Format, FormatOption, StoreOption
from angiosweep.errors import UserError

app = typer.Typer()

TRIAL_HELP = "A trial's id, the start of one, or STUDY:ARM for that arm's best seed."
TrustPlugins = Annotated[
    bool,
    typer.Option("--trust-plugins", help="Run the plug-in code that is stored with the model."),
]
PretrainedFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The frozen backbone's weights, if not the hub's."),
]


class Engine(StrEnum):
    auto = "auto"
    torch = "torch"
    onnx = "onnx"


@app.command()
def predict(
    model: Annotated[str, typer.Argument(metavar="TRIAL|BUNDLE", help=TRIAL_HELP)],
    inputs: Annotated[list[Path], typer.Argument(help="Images, cines, volumes, or folders.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the masks.")],
    overlays: Annotated[
        bool, typer.Option("--overlays", help="Also draw each mask over its image.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier masks.")] = False,
    window: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="The range of a volume to keep, if not the model's."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda or cuda:N.  [default: a GPU if there is one]")
    ] = None,
    engine: Annotated[Engine, typer.Option(help="auto: onnx for a bundle on a CPU.")] = Engine.auto,
    trust_plugins: TrustPlugins = False,
    pretrained: PretrainedFile = None,
    store: StoreOption = DEFAULT_STORE,
    format: FormatOption = Format.table,
) -> None:
    """Segment new images with a trial or a bundle. Masks have their input's size and geometry."""
    from rich.console import Console
    from rich.progress import Progress

    from angiosweep.analysis.render import printable, render
    from angiosweep.data.settings import Source
    from angiosweep.inference.files import predict_files
    from angiosweep.inference.segmenter import load_segmenter

    try:
        Source(window=window)
    except ValueError as error:
        raise UserError(str(error)) from None
    segmenter = load_segmenter(
        model,
        store,
        engine=engine.value,
        device=device,
        trust_plugins=trust_plugins,
        pretrained=pretrained,
    )
    tell(segmenter.notes)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Segmenting", total=1)
        outcome = predict_files(
            segmenter,
            inputs,
            output,
            overlays=overlays,
            overwrite=overwrite,
            window=window,
            advance=lambda share: progress.advance(task, share),
        )
    tell(outcome.notes)
    if outcome.written:
        print(render(outcome.written, format))
    if problems := outcome.problems:
        lines = [f"{len(problems)} input(s) got no mask:", *problems]
        raise UserError("\n  ".join(map(printable, lines)))


@app.command()
def export(
    trial: Annotated[str, typer.Argument(help=TRIAL_HELP)],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder.")],
    onnx: Annotated[bool, typer.Option(help="Include the network as ONNX.")] = True,
    trust_plugins: TrustPlugins = False,
    pretrained: PretrainedFile = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write a bundle that needs no store and no hub: weights, ONNX and a model card."""
    from angiosweep.inference import bundle
    from angiosweep.store.tables import open_store

    notes = bundle.export(
        open_store(store),
        trial,
        output,
        onnx=onnx,
        trust_plugins=trust_plugins,
        pretrained=pretrained,
    )
    tell(notes)
    print(output)
