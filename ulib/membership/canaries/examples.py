"""A user's training data, split into inputs and labels that stay in the user's own form."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from ulib.data.dataset import Dataset
from ulib.data.images import load_images
from ulib.data.labelled_tables import (
    LABEL_NAMES,
    as_features,
    as_frame,
    first_named,
    image_column,
    label_column,
)
from ulib.data.npz import npz_examples
from ulib.data.people import people_of, take_group
from ulib.data.tables import find_column, read_table
from ulib.data.text_files import is_json, read_rows
from ulib.data.texts import is_texts, text_rows
from ulib.data.user_data import read_examples, read_part
from ulib.errors import UlibError
from ulib.membership.made_up.form import NoGenerator


class RealData(NamedTuple):
    """Inputs `x`, and labels `y` or None for a language model's texts.

    Attributes:
        people: Whose each row is, if that is known.
        group: The column that said so, which is no longer in `x`.
        columns: The order of the columns, if the data were a table.
    """

    x: Any
    y: Any
    people: np.ndarray | None
    group: pd.Series | None
    columns: list[Any] | None


def read_real_data(
    data: Any, *, label: Any, group: Any, are_texts: bool, reading: Mapping[str, Any]
) -> RealData:
    if isinstance(data, str | os.PathLike):
        data = _read_file(data, reading)
    elif reading:
        raise UlibError(f"plant has no option {next(iter(reading))!r} for data that are in memory.")
    if (table := as_frame(data)) is not None and (label is not None or not _are_rows_of_text(data, table)):
        data = table
    table = data[0] if isinstance(data, tuple) and data else data
    columns = list(table) if isinstance(table, pd.DataFrame) else None
    parts, owners = take_group({"data": data}, group)
    x, y = _inputs_and_labels(parts["data"], label, are_texts)
    people = None if group is None else people_of(owners, {"data": len(x)})
    return RealData(x, y, people, owners["data"] if isinstance(group, str) else None, columns)


def _are_rows_of_text(data: Any, table: pd.DataFrame) -> bool:
    """A list of dictionaries for a language model stays a list."""
    return isinstance(data, list) and is_texts(table) and first_named(table, LABEL_NAMES) is None


def _read_file(source: str | os.PathLike[str], reading: Mapping[str, Any]) -> Any:
    file = Path(source).expanduser()
    if not file.exists():
        return load_images(os.fspath(source))
    if file.is_dir():
        return read_examples(file)
    if file.suffix.lower() in (".npz", ".npy"):
        return npz_examples(file)
    if is_json(file):
        return pd.DataFrame(text_rows(file, file.name, **reading))
    if ".txt" in map(str.lower, file.suffixes):
        lines = read_rows(file, **reading)
        if all(isinstance(line, str) for line in lines):
            return lines
    return read_table(file, **reading)


def _inputs_and_labels(data: Any, label: Any, are_texts: bool) -> tuple[Any, Any]:
    if isinstance(data, pd.DataFrame):
        return _split_table(data, label, are_texts)
    if label is not None:
        raise UlibError("label names a column of a table, and these data are not one table. Leave it out.")
    if isinstance(data, Dataset):
        if data.y.ndim > 1:
            raise NoGenerator("These passages are tokens already. Give the texts themselves.")
        return data.x, data.y
    if isinstance(data, torch.utils.data.Dataset | torch.utils.data.DataLoader):
        x, labels, _ = read_part(data, "data")
        return x, torch.from_numpy(labels) if labels.dtype.kind in "biuf" else labels
    if is_texts(data):
        return data, None
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise NoGenerator(
            f"Cannot plant canaries in a {type(data).__name__}. Give a pair (x, y), a table, a torch "
            "Dataset, a list of texts, or the path of a file."
        )
    if data[1] is None and not is_texts(data[0]):
        raise NoGenerator("These data have no labels. Only a language model's texts can do without them.")
    return data[0], data[1]


def _split_table(table: pd.DataFrame, label: Any, are_texts: bool) -> tuple[Any, Any]:
    if table.empty:
        raise UlibError("The table has no rows of data.")
    is_labelled = label is not None or first_named(table, LABEL_NAMES) is not None
    if are_texts or (is_texts(table) and not is_labelled):
        if "messages" in table:
            return table.to_dict("records"), None
        return table.loc[:, table.iloc[0].map(pd.api.types.is_scalar)], None  # not TOFU's wrong answers
    column = label_column(table) if label is None else find_column(table, label)
    x = table.drop(columns=[column])
    return x if image_column(x) is None else as_features(x, "the table"), table[column]
