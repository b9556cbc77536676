"""What a command has to say beside its result."""

import sys
from collections.abc import Iterable


def tell(notes: Iterable[str]) -> None:
    from angiosweep.analysis.render import printable

    for note in notes:
        print(f"note: {printable(note)}", file=sys.stderr)
