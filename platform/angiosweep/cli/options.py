"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer

DEFAULT_STORE = "results"


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the result.")]
StoreOption = Annotated[
    str, typer.Option("--store", envvar="ANGIOSWEEP_STORE", help="A folder or an s3:// URL.")
]
