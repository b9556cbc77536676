"""Choosing the layout of a path."""

import re
from dataclasses import replace
from pathlib import Path

from angiosweep.data.files import kind, walk
from angiosweep.data.layouts.folders import pair
from angiosweep.data.layouts.listing import Listing
from angiosweep.errors import UserError


def list_set(path: Path) -> Listing:
    if not path.exists():
        raise UserError(f"There is no data at {path}. Name a folder or a CSV manifest.")
    listing = pair(path, [file for file in walk(path) if kind(file)])
    ids = [re.match(r"nj_(\d+)_", item.image.name) for item in listing.items]
    if ids and all(ids):
        items = tuple(replace(i, patient=f"nj_{m[1]}") for i, m in zip(listing.items, ids) if m)
        return replace(listing, layout="ICA_NJ", items=items, public=True)
    return listing
