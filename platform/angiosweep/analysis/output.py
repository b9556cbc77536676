"""Writing a file where the user asked for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from angiosweep.errors import UserError


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Make the file's folder, and turn a failure to write it into a message."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UserError(f"cannot write {target}: {error.strerror}. Name another file.") from None
