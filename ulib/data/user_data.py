"""A user's examples, from memory or from files, as a `Dataset`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ulib.data.dataset import Dataset
from ulib.data.image_files import class_names, decode_images, images_by_class
from ulib.data.npz import NO_OBJECTS, open_npz
from ulib.data.tables import folded, read_table
from ulib.errors import UlibError

_INPUT_NAMES = ("x", "images", "image", "img", "inputs", "features", "data", "arr_0")
_LABEL_NAMES = ("label", "labels", "fine_label", "target", "targets", "class", "y", "arr_1")
_MAX_CATEGORIES = 100
ONE_TENSOR = "A model takes one tensor: join several inputs along their last axis, and split them in forward."


def as_dataset(data: Any, *, name: str = "data", outputs: int | None = None) -> Dataset:
    """`(x, y)` as arrays or tensors, or a torch `Dataset` of such pairs, as a `Dataset`.

    Inputs keep their shape. Labels may be strings or have gaps: they are numbered from 0 in sorted order,
    unless they already index a model's `outputs`. A torch `Dataset` is read once, so a random transform in
    it is drawn once.
    """
    if isinstance(data, Dataset):
        return data
    x, labels = examples(data, name)
    if outputs and labels.dtype.kind == "i" and labels.min() >= 0 and labels.max() < outputs:
        return Dataset(name, x, torch.from_numpy(labels), tuple(map(str, range(outputs))))
    classes, y = np.unique(labels, return_inverse=True)
    if len(classes) < 2 or len(classes) > max(len(y) / 2, 10):
        raise UlibError(
            f"{name} has {len(classes):,} different labels among {len(y):,} examples. "
            "ulib audits classifiers: give at least two classes, with several examples of each."
        )
    return Dataset(name, x, torch.from_numpy(y.astype(np.int64)), tuple(map(str, classes.tolist())))


def read_dataset(path: str | os.PathLike[str], **reading: Any) -> Dataset:
    """Read a folder of images by class, an `.npz` file, or a table (Parquet, CSV, TSV or xlsx).

    A table's labels are in the column `label`, `target`, `class` or `y`, else in its last. Its other
    columns are standardised or one-hot encoded, unless one of them holds images. `reading` goes to
    `read_table`.
    """
    source = Path(path).expanduser()
    if source.is_dir():
        files, labels = images_by_class(source)
        pair = (decode_images(files, source.name), labels)
    elif source.suffix.lower() in (".npz", ".npy"):
        pair = _from_arrays(source)
    else:
        pair = _from_table(*labelled_table(source, **reading), source.name)
    return as_dataset(pair, name=source.resolve().name)


def examples(data: Any, name: str) -> tuple[torch.Tensor, np.ndarray]:
    """The inputs in `data`, and its labels as whole numbers or strings."""
    if isinstance(data, Dataset):
        return data.x, data.y.numpy()
    if isinstance(data, pd.DataFrame):
        data = _from_table(*labelled_table(data), name)
    if isinstance(data, torch.utils.data.DataLoader):
        data = _sampled(data)
    try:
        if isinstance(data, torch.utils.data.Dataset):
            data = _collated(data)
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise TypeError(f"it is a {type(data).__name__}")
        if _several(data[0], data[1]):
            raise TypeError(f"x is {len(data[0])} arrays. {ONE_TENSOR.rstrip('.')}")
        x, labels = _as_tensor(data[0]), np.asarray(data[1].cpu() if torch.is_tensor(data[1]) else data[1])
        if x.ndim == 0 or labels.ndim == 0:
            raise TypeError("it is a single example")
    except (TypeError, ValueError, RuntimeError) as error:
        raise UlibError(
            f"{name} must be a pair (x, y), where x is an array of numbers with one row an example, "
            f"or a torch Dataset of such examples, all of one shape ({error})."
        ) from error
    if len(x) != len(labels) or not len(x):
        raise UlibError(f"{name} has {len(x):,} inputs and {len(labels):,} labels. Give each input a label.")
    if x.is_floating_point() and not (finite := x.isfinite().reshape(len(x), -1).all(1)).all():
        raise UlibError(f"Example {finite.int().argmin()} of {name} holds NaN or infinity. Fill or drop it.")
    return x, as_labels(labels, name)


def _several(x: Any, y: Any) -> bool:
    """Whether `x` holds the inputs of a model with several, each with a row for every label."""
    parts = list(x.values()) if isinstance(x, Mapping) else x
    if not isinstance(parts, tuple | list) or len(parts) == len(y):
        return False
    return {tuple(np.shape(part)[:1]) for part in parts} == {(len(y),)}


def _sampled(loader: Any) -> Any:
    """The examples that a loader yields. If it draws other ones in each epoch, any of them may be drawn."""
    if isinstance(loader.dataset, torch.utils.data.IterableDataset):
        return loader.dataset
    draws = loader.batch_sampler if loader.batch_size is None and loader.batch_sampler else loader.sampler
    with torch.random.fork_rng(devices=[]):
        first, second = ([row for draw in draws for row in np.ravel(draw).tolist()] for _ in range(2))
    if set(first) != set(second):
        return loader.dataset
    return torch.utils.data.Subset(loader.dataset, first if first == second else sorted(set(first)))


def _collated(data: Any) -> tuple[torch.Tensor, list[Any]]:
    # A fixed draw of any random transform keeps the data, and so the stored models, the same between runs.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        streamed = isinstance(data, torch.utils.data.IterableDataset)
        pairs = list(data) if streamed else [data[row] for row in range(len(data))]
    if any(not isinstance(pair, tuple | list) or len(pair) != 2 for pair in pairs):
        raise TypeError(f"its items are not pairs. {ONE_TENSOR.rstrip('.')}")
    labels = [label.tolist() if torch.is_tensor(label) else label for _, label in pairs]
    return torch.stack([_as_tensor(x) for x, _ in pairs]), labels


def _as_tensor(values: Any) -> torch.Tensor:
    if isinstance(values, pd.DataFrame):
        values = values.to_numpy(dtype=np.float32)
    x = values.detach().cpu() if torch.is_tensor(values) else torch.from_numpy(np.array(values, order="C"))
    if x.is_floating_point() or x.dtype == torch.bool:
        return x.float()
    return x if x.dtype == torch.uint8 else x.long()


def as_labels(labels: np.ndarray, name: str) -> np.ndarray:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise UlibError(
            f"The labels of {name} have the shape {list(labels.shape)}. Give one class an example."
        )
    if (missing := pd.isna(labels)).any():
        raise UlibError(f"Example {missing.argmax()} of {name} has no label. Label it, or drop it.")
    if labels.dtype.kind == "O":
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f" and (fraction := labels % 1 != 0).any():
        raise UlibError(
            f"{name} has the label {labels[fraction][0]}. ulib audits classifiers, so labels are whole "
            "numbers or strings."
        )
    return labels.astype(np.int64 if labels.dtype.kind in "biuf" else str)


def _from_arrays(file: Path) -> tuple[np.ndarray, np.ndarray]:
    advice = f"Save it with numpy.savez(path, x=x, y=y), as arrays of numbers or strings. {NO_OBJECTS}"
    with open_npz(file, gigabytes=8, advice=advice) as saved:
        x, y = (_pooled(saved, names) for names in (_INPUT_NAMES, _LABEL_NAMES))
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[3] in (1, 3) and x.shape[1] not in (1, 3):
        x = x.transpose(0, 3, 1, 2)
    return (x.astype(np.float32) if x.dtype.kind in "iu" and x.dtype != np.uint8 else x), y


def _pooled(saved: Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    """The array with one of these names, or its training, validation and test parts together."""
    stored = {folded(name): name for name in saved}
    for name in map(folded, names):
        parts = [part for split in ("train", "val", "test") for part in (name + split, split + name)]
        if found := [saved[stored[part]] for part in ([name] if name in stored else parts) if part in stored]:
            return np.concatenate(found)
    raise UlibError(f"The file has the arrays {list(saved)}. Call the inputs x and the labels y.")


def labelled_table(source: Path | pd.DataFrame, **reading: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """A table without its column of labels, and the labels."""
    table = read_table(source, **reading) if isinstance(source, Path) else source.copy()
    named = [column for name in _LABEL_NAMES for column in table if folded(str(column)) == folded(name)]
    label = named[0] if named else table.columns[-1]
    if not named:
        warnings.warn(f"No column is called 'label', so the last, {label!r}, is the label.", stacklevel=4)
    names = class_names(source, label) if isinstance(source, Path) else None
    return table, (table.pop(label).map(names) if names else table.pop(label)).to_numpy()


def _from_table(table: pd.DataFrame, labels: np.ndarray, origin: str) -> tuple[np.ndarray, np.ndarray]:
    for name, column in table.items():
        if isinstance(column.iloc[0], dict | bytes):
            return decode_images(list(column), f"column {name!r} of {origin}"), labels
    features = [_encoded(str(name), column) for name, column in table.items()]
    if not any(feature.shape[1] for feature in features):
        raise UlibError(f"{origin} has no column of numbers or categories beside the label.")
    return np.hstack(features).astype(np.float32), labels


def _encoded(name: str, column: pd.Series) -> np.ndarray:
    if isinstance(column.iloc[0], np.ndarray):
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
