"""Whose each row is, so that a person is dealt, forgotten and resampled whole."""

import os
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ulib.data.labelled_tables import as_frame
from ulib.data.tables import find_column, read_table
from ulib.data.texts import is_texts, text_rows
from ulib.errors import UlibError, check_whole


def take_group(parts: Mapping[str, Any], group: Any, *, texts: bool = False) -> tuple[Mapping[str, Any], Any]:
    """The parts without the column that `group` names, and that column of each. Arrays stay as they are.

    A file of `texts` is read as it is written, whatever its cells look like.
    """
    if not isinstance(group, str):
        return parts, group
    rest, columns = {}, {}
    for name, part in parts.items():
        file = isinstance(part, str | os.PathLike)
        if (texts and file) or (is_texts(part) and not hasattr(part, "columns")):
            part = pd.DataFrame(text_rows(part, name))
        elif file:
            part = read_table(part)
        paired = isinstance(part, tuple | list) and len(part) == 2
        if (table := as_frame(part[0] if paired else part)) is None:
            raise UlibError(
                f"group={group!r} names a column, and {name} is not a table. Pass a DataFrame, or give group "
                "as an array with a name for each row."
            )
        column = group if group in table else find_column([*map(str, table)], group)
        columns[name] = table[column]
        table = table.drop(columns=column)
        rest[name] = (table, part[1]) if paired else table
    return rest, columns


def people_of(group: Any, sizes: Mapping[str, int]) -> np.ndarray:
    """A name for each row of the parts in turn. `group` has an array for each part, or one for all."""
    if isinstance(group, int):
        check_whole("group", group, 1)
        group = {name: [f"{name} {row // group + 1}" for row in range(size)] for name, size in sizes.items()}
    if not isinstance(group, Mapping):
        order = [name for name in ("retain", "forget", "unseen") if name in sizes] or [*sizes]
        whole = _names(group, sum(sizes.values()), " then ".join(order))
        ends = np.cumsum([sizes[name] for name in order[:-1]], dtype=int)
        group = dict(zip(order, np.split(whole, ends), strict=True))
    people = {name: _names(group.get(name), size, name) for name, size in sizes.items()}
    for first, second in combinations(people, 2):
        check_apart(people[first], people[second], f"in both {first} and {second}")
    return np.concatenate([*people.values()])


def check_apart(one: np.ndarray, other: np.ndarray, where: str) -> None:
    if len(both := np.intersect1d(one, other)):
        names = ", ".join(map(repr, both[:5].tolist()))
        if len(both) > 5:
            names += f" and {len(both) - 5:,} more"
        raise UlibError(
            f"By group, {names} {'has' if len(both) == 1 else 'have'} rows {where}. A model that keeps one "
            "row of a person still knows them, so put all of a person's rows on one side."
        )


def _names(values: Any, rows: int, part: str) -> np.ndarray:
    if (names := np.asarray(values)).shape != (rows,):
        raise UlibError(
            f"group must be a column's name, or name a person for each of the {rows:,} rows of {part}. It "
            f"has the shape {list(names.shape)}."
        )
    if (missing := pd.isna(names)).any():
        raise UlibError(
            f"Row {missing.argmax()} of {part} has no group. Give a row by itself a name of its own."
        )
    if names.dtype.kind == "f" and not (names % 1).any():
        names = names.astype(np.int64)  # so that 7.0 in one table is 7 in another
    return names if names.dtype.kind == "i" else names.astype(str)
