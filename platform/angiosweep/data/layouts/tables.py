"""Finding a table in a CSV file or a workbook, however a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from angiosweep.data.formats.scan import decoding
from angiosweep.errors import UserError

TABLES = (".csv", ".tsv", ".txt", ".xlsx")
Row = tuple[int, list[str]]  # its line, from 1, and its cells


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[list[Row], str] | None:
    """The header and the filled rows below it, and the separator. None if no row is a header."""
    for separator, rows in _readings(path):
        filled = [(line, cells) for line, cells in rows if any(cells)]
        for at, (_, cells) in enumerate(filled[:100]):
            if is_header(cells):
                return filled[at:], separator
    return None


def heading(cell: str) -> str:
    """A column's name without its case, spaces, punctuation and anything in brackets."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", cell).lower()


def _readings(path: Path) -> Iterator[tuple[str, list[Row]]]:
    if path.suffix.lower() == ".xlsx":
        import openpyxl

        with decoding(path, quote=False):
            sheets = openpyxl.load_workbook(path, data_only=True).worksheets
        for sheet in sheets:
            cells = (["" if cell is None else str(cell) for cell in row] for row in sheet.values)
            yield "", [(line, _trimmed(row)) for line, row in enumerate(cells, 1)]
        return
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            yield separator, [(reader.line_num, _trimmed(row)) for row in reader]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV file ({error}). Save it as 'CSV UTF-8'.") from None


def _trimmed(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]
