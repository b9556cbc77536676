"""The `angiosweep` command."""

import errno
import sys
from collections.abc import Sequence

import typer

from angiosweep.cli import data, inference, results, run
from angiosweep.errors import UserError

app = typer.Typer(
    help="Learn whether a model idea really helps coronary-artery segmentation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (run, results, data, inference):
    app.add_typer(commands.app)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. A user's mistake ends in one message and status 2."""
    try:
        app(arguments, prog_name="angiosweep")
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            raise
        print(f"error: {error}. Fix that and run the same command again.", file=sys.stderr)
        sys.exit(2)
