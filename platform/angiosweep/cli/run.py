"""Running a study, and watching it."""

import re
import signal
import sys
import time
from typing import Annotated

import typer

from angiosweep.cli.options import DEFAULT_STORE, Format, FormatOption, StoreOption
from angiosweep.errors import UserError

app = typer.Typer()

WATCH_SECONDS = 5


@app.command()
def run(
    study: Annotated[str, typer.Argument(help="A study file, or the name of a shipped study.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="As in the study file.")
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(envvar="ANGIOSWEEP_DATA", help="Images and masks; by default, phantoms."),
    ] = None,
    external: Annotated[list[str] | None, typer.Option(help="A set that is only scored.")] = None,
    store: StoreOption = DEFAULT_STORE,
    preset: Annotated[
        str | None, typer.Option(envvar="ANGIOSWEEP_PRESET", help="Such as quick or paper.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would train, why, and at what cost.")
    ] = False,
    accept_old: Annotated[
        bool, typer.Option("--accept-old", help="Keep results that only a code change outdates.")
    ] = False,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Try failed trials again.")
    ] = False,
    shard: Annotated[
        str, typer.Option(metavar="I/N", help="Do every N-th trial from the I-th, from 0.")
    ] = "0/1",
    format: FormatOption = Format.table,
) -> None:
    """Train and score whatever of a study the store lacks. Run it again to resume."""
    if not (share := re.fullmatch(r"(\d+)/(\d+)", shard)):
        raise UserError(f"--shard takes I/N, such as 0/4, not '{shard}'")
    from angiosweep.sweep.progress import say
    from angiosweep.sweep.run import run as run_study

    try:
        result = run_study(
            study,
            overrides or (),
            data=data,
            external=external or (),
            store=store,
            preset=preset,
            dry_run=dry_run,
            accept_old=accept_old,
            retry_failed=retry_failed,
            shard=(int(share[1]), int(share[2])),
        )
    except KeyboardInterrupt:
        say("Interrupted. The same command goes on from each trial's last epoch.")
        raise typer.Exit(128 + signal.SIGINT) from None
    print(result.text(format).rstrip("\n"), flush=True)
    for trial, reason in result.failures.items():
        say(f"{trial}: {reason}")
    if result.failures:
        if not dry_run:
            say("`angiosweep status` lists these; --retry-failed tries failed trials again.")
        raise typer.Exit(1)


@app.command()
def status(
    study: Annotated[str | None, typer.Argument(help="A study's name; by default all.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh until no job runs.")] = False,
    store: StoreOption = DEFAULT_STORE,
    format: FormatOption = Format.table,
) -> None:
    """What is done, running and failed, from any machine that can read the store."""
    from angiosweep.analysis.status import status, status_text
    from angiosweep.store.tables import open_store

    opened = open_store(store)
    while True:
        rows = status(opened, study)
        clear = "\x1b[2J\x1b[H" if watch and sys.stdout.isatty() else ""
        print(clear + status_text(rows, format).rstrip("\n"), flush=True)
        if not watch or not any(row["jobs"] for row in rows):
            return
        time.sleep(WATCH_SECONDS)
