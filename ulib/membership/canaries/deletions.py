"""The list of canaries that have been deleted, from memory or from a file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ulib.data.tables import folded
from ulib.data.text_files import read_rows
from ulib.errors import UlibError
from ulib.membership.canaries.planted import Canaries


def deleted_among(canaries: Canaries, deleted: Any) -> np.ndarray:
    """For each of `canaries.people`, whether `deleted` names them."""
    names = [_spelling(person) for person in canaries.people]
    if isinstance(deleted, os.PathLike) or (isinstance(deleted, str) and Path(deleted).suffix):
        deleted = read_names(Path(deleted).expanduser(), canaries.layout.whose)
    elif isinstance(deleted, str) or not np.iterable(deleted):
        deleted = [deleted]
    listed = dict.fromkeys(_spelling(person) for person in deleted)
    if not listed:
        raise UlibError("No canary is listed as deleted. Delete some through your pipeline, and list them.")
    if strangers := [name for name in listed if name not in names]:
        others = f" Nor are {len(strangers) - 1:,} more in the list." if len(strangers) > 1 else ""
        raise UlibError(
            f"{strangers[0]!r:.80} is not one of these canaries.{others} List only values of "
            f"`canaries.person`, which are in the column {canaries.layout.whose!r} of the saved rows. Real "
            "people cannot be checked, and each planting has names of its own."
        )
    return np.isin(names, list(listed))


def _spelling(person: Any) -> str:
    """A spreadsheet may pad a name, or turn the id 17 into 17.0."""
    return str(person).strip().removesuffix(".0")


def read_names(file: Path, column: Any, **reading: Any) -> list[Any]:
    """One name a line, or the `column` of a table. `reading` holds the options of `read_rows`."""
    rows = read_rows(file, **reading)
    titles = {folded(column), "person"}
    if rows and isinstance(rows[0], Mapping):
        if named := [title for title in rows[0] if folded(title) in titles]:
            return [row.get(named[0]) for row in rows]
        if len(rows[0]) > 1:
            raise UlibError(f"{file.name} has no column {column!r}. Give it one, or list one name a line.")
        # A table of one column may lack a heading, and its first name must not be lost as one.
        rows = [*rows[0], *(cell for row in rows for cell in row.values())]
    return [name for name in rows if folded(name) not in titles]
