"""The one kind of error that users are meant to read."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake the user can fix. The message names the cause and the fix; exit status 2."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the nearest right one, and lists what exists."""
    names = sorted(known)
    if not names:
        return "There are none."
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=0.5)
    return (f"Did you mean '{nearest[0]}'? " if nearest else "") + f"Known: {listed}."
