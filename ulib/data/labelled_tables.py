"""A table with a column of labels: finding that column, and turning the others into a network's inputs."""

import re
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ulib.data.image_files import decode_images
from ulib.data.tables import folded
from ulib.errors import UlibError

LABEL_NAMES = ("label", "labels", "fine_label", "target", "targets", "class", "y")
_MAX_CATEGORIES = 100
_FEWEST_ROWS_NUMBERED = 20  # in a shorter table, an age could pass for a row's number
_IDENTIFIER = re.compile(
    r"(?i:(.*[_ .])?(id|uuid)|idx|index|row.?(id|no|number|name)?|unnamed: 0)|.*[a-z]I[dD]"
)


def first_named(columns: Iterable[Hashable], names: Iterable[str]) -> Hashable | None:
    """The column with the earliest of these names, in any spelling."""
    spelt = {folded(column): column for column in reversed(list(columns))}
    return next((spelt[folded(name)] for name in names if folded(name) in spelt), None)


def is_identifier(name: Hashable) -> bool:
    return bool(_IDENTIFIER.fullmatch(str(name)))


def as_frame(data: Any) -> pd.DataFrame | None:
    """A table of pandas, polars, Arrow or Hugging Face, or a list of dictionaries, in pandas; else None."""
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        return pd.DataFrame(data)
    if hasattr(type(data), "to_pandas") and (hasattr(data, "columns") or hasattr(data, "column_names")):
        return data.to_pandas()
    return data if isinstance(data, pd.DataFrame) else None


def label_column(table: pd.DataFrame) -> Hashable:
    """The column that is named like a label, or else the last. Any doubt gets a warning."""
    label = first_named(table, LABEL_NAMES)
    ends = table.columns[[0, -1]]
    if label is None:
        warnings.warn(f"No column is called 'label', so the last, {ends[1]!r}, is the label.", stacklevel=5)
        return ends[1]
    if folded(label) in ("class", "y") and label not in ends:  # as likely a ticket's class, or a position
        warnings.warn(f"The column {label!r} is the label. To choose another, call it 'label'.", stacklevel=5)
    return label


def split_labels(table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """A table without its column of labels, and the labels."""
    if table.empty:
        raise UlibError("The table has no rows of data.")
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise UlibError(f"Several columns are called {repeated!r}. Give each a name of its own.")
    label = label_column(table)
    return table.drop(columns=label), table[label].to_numpy()


def row_number_columns(*parts: pd.DataFrame) -> list[Hashable]:
    """The columns that only number or name the rows, of the whole table or of each of its parts.

    They make two copies of a record look different.
    """
    whole = pd.concat(parts)
    if len(whole) < _FEWEST_ROWS_NUMBERED or whole.shape[1] < 2:
        return []
    return [
        name
        for name, column in whole.items()
        if _numbers_rows(name, column)
        or all(name in part and _numbers_rows(name, part[name]) for part in parts)
    ]


def image_column(table: pd.DataFrame) -> Hashable | None:
    """The column of encoded images, as the Hugging Face hub stores them."""
    cells = table.iloc[0].items() if len(table) else ()
    return next((name for name, cell in cells if isinstance(cell, dict | bytes)), None)


def as_features(table: pd.DataFrame, origin: str) -> np.ndarray:
    """The table's column of images, or else one vector of standardised and one-hot columns for each row."""
    if (images := image_column(table)) is not None:
        return decode_images(list(table[images]), f"column {images!r} of {origin}")
    numbering = row_number_columns(table)
    if numbering:
        warnings.warn(f"The columns {numbering} only number the rows, and are left out.", stacklevel=4)
    features = [_encoded(str(name), column) for name, column in table.drop(columns=numbering).items()]
    if not any(feature.shape[1] for feature in features):
        raise UlibError(f"{origin} has no column of numbers or categories beside the label.")
    return np.hstack(features).astype(np.float32)


def _numbers_rows(name: Hashable, column: pd.Series) -> bool:
    if is_identifier(name):
        return column.astype(str).is_unique
    if column.dtype.kind not in "iuf" or not column.is_unique or column.hasnans:
        return False
    # Whole numbers that never repeat, although few are skipped, were counted and not measured.
    return bool((column % 1 == 0).all() and column.max() - column.min() < 2 * len(column))


def _encoded(name: str, column: pd.Series) -> np.ndarray:
    if isinstance(column.iloc[0], np.ndarray | list):
        try:
            return np.stack(list(column)).astype(np.float32)
        except (ValueError, TypeError) as error:
            raise UlibError(f"Column {name!r} must hold equally many numbers in every row.") from error
    if column.dtype.kind == "M":
        column = (column - column.min()).dt.total_seconds()
    if not pd.api.types.is_numeric_dtype(column):
        if column.nunique() <= _MAX_CATEGORIES:
            return pd.get_dummies(column).to_numpy(dtype=np.float32)
        warnings.warn(f"Column {name!r} is left out: it has over {_MAX_CATEGORIES} categories.", stacklevel=4)
        return np.empty((len(column), 0))
    numbers = column.astype(float)
    numbers = numbers.fillna(numbers.median() if numbers.notna().any() else 0).to_numpy()
    if np.isinf(numbers).any():
        raise UlibError(f"Column {name!r} holds infinity. Correct the value, or leave it empty.")
    return ((numbers - numbers.mean()) / (numbers.std() or 1))[:, None]
