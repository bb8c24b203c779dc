"""A user's examples, from memory or from files, as a `Dataset`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from ulib.data.dataset import Dataset
from ulib.data.image_files import class_names, decode_images, images_by_class
from ulib.data.labelled_tables import LABEL_NAMES, as_features, as_frame, split_labels
from ulib.data.npz import channels_first, npz_examples
from ulib.data.tables import read_table
from ulib.data.torch_datasets import ONE_TENSOR, LabelledItems, as_pairs, as_tensor
from ulib.errors import UlibError


def as_dataset(data: Any, *, name: str = "data", outputs: int | None = None) -> Dataset:
    """`(x, y)` as arrays or tensors, or a torch `Dataset` of such pairs, as a `Dataset`.

    Inputs keep their shape. Labels may be strings or have gaps: they are numbered from 0 in sorted order,
    unless they already index a model's `outputs`.
    """
    if isinstance(data, Dataset):
        return data
    x, targets, _ = read_part(data, name)
    labels = as_labels(targets, name)
    if outputs and labels.dtype.kind == "i" and labels.min() >= 0 and labels.max() < outputs:
        return Dataset(name, x, torch.from_numpy(labels), tuple(map(str, range(outputs))))
    classes, y = np.unique(labels, return_inverse=True)
    if len(classes) < 2 or len(classes) > max(len(y) / 2, 10):
        raise UlibError(
            f"{name} has {len(classes):,} different labels among {len(y):,} examples. "
            "A classifier needs at least two classes, with several examples of each."
        )
    return Dataset(name, x, torch.from_numpy(y.astype(np.int64)), tuple(map(str, classes.tolist())))


def read_dataset(path: str | os.PathLike[str], **reading: Any) -> Dataset:
    """Read a folder of images by class, an `.npz` file, or a table (Parquet, CSV, TSV or xlsx).

    A table's labels are in the column `label`, `target`, `class` or `y`, else in its last. Its other
    columns are standardised or one-hot encoded, unless one of them holds images. `reading` goes to
    `read_table`.
    """
    source = Path(path).expanduser()
    x, y = _as_numbers(*read_examples(source, **reading), source.name)
    are_whole = x.dtype.kind in "iu" and x.dtype != np.uint8  # the built-in models take floats
    data = as_dataset((x.astype(np.float32) if are_whole else x, y), name=source.resolve().name)
    names = class_names(source, LABEL_NAMES)
    return replace(data, classes=tuple(names.get(label, label) for label in data.classes))


def read_examples(source: Path, **reading: Any) -> tuple[np.ndarray | pd.DataFrame, np.ndarray]:
    """The inputs and labels in a folder of images, an `.npz` file or a table, just as they are there."""
    if source.is_dir():
        files, labels = images_by_class(source)
        return decode_images(files, source.name), labels
    if source.suffix.lower() in (".npz", ".npy"):
        x, y = npz_examples(source)
        return channels_first(x), y
    return split_labels(read_table(source, **reading))


class Part(NamedTuple):
    """A collection of examples. If it has a random transform, `x` is one draw from the dataset `random`."""

    x: torch.Tensor
    targets: np.ndarray
    random: LabelledItems | None = None


def read_part(data: Any, name: str) -> Part:
    """The inputs in `data` as one tensor, and what a model should answer for each."""
    if isinstance(data, Part):
        return data
    if isinstance(data, Dataset):
        return Part(data.x, data.y.numpy())
    if isinstance(data, str | os.PathLike):
        data = _as_numbers(*read_examples(Path(data).expanduser()), name)
    pairs = as_pairs(data)
    if pairs is None and (table := as_frame(data)) is not None:
        data = _as_numbers(*split_labels(table), name)
    try:
        if pairs is not None:
            inputs, targets = pairs.read()
            data = torch.stack(inputs), targets
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise TypeError(f"it is a {type(data).__name__}")
        if _several(data[0], data[1]):
            raise TypeError(f"x is {len(data[0])} arrays. {ONE_TENSOR.rstrip('.')}")
        x = as_tensor(data[0])
        labels = np.asarray(data[1].cpu() if torch.is_tensor(data[1]) else data[1])
        if x.ndim == 0 or labels.ndim == 0:
            raise TypeError("it is a single example")
    except UlibError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise UlibError(
            f"{name} must be a pair (x, y), where x is an array of numbers with one row an example, "
            f"or a torch Dataset of such examples, all of one shape ({error})."
        ) from error
    if len(x) != len(labels) or not len(x):
        raise UlibError(f"{name} has {len(x):,} inputs and {len(labels):,} labels. Give each input a label.")
    if x.is_floating_point() and not (finite := x.isfinite().reshape(len(x), -1).all(1)).all():
        raise UlibError(f"Example {finite.int().argmin()} of {name} holds NaN or infinity. Fill or drop it.")
    return Part(x, labels, pairs if pairs is not None and pairs.is_random else None)


def _as_numbers(
    x: np.ndarray | pd.DataFrame, targets: np.ndarray, name: str
) -> tuple[np.ndarray, np.ndarray]:
    return as_features(x, name) if isinstance(x, pd.DataFrame) else x, targets


def _several(x: Any, y: Any) -> bool:
    """Whether `x` holds the inputs of a model with several, each with a row for every label."""
    parts = list(x.values()) if isinstance(x, Mapping) else x
    if not isinstance(parts, tuple | list) or len(parts) == len(y):
        return False
    return {tuple(np.shape(part)[:1]) for part in parts} == {(len(y),)}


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
    if labels.dtype.kind == "f" and (fraction := np.isinf(labels) | (labels != labels.round())).any():
        raise UlibError(
            f"{name} has the label {labels[fraction][0]}. A classifier's labels are whole numbers or "
            "strings. To audit a regression, give a regressor, or a network with one output for each target."
        )
    return labels.astype(np.int64 if labels.dtype.kind in "biuf" else str)


def as_quantities(targets: np.ndarray, name: str) -> np.ndarray:
    """A regression's targets as floats: one number for each example, or one row of numbers."""
    try:
        numbers = targets.astype(float)
    except (TypeError, ValueError) as error:
        raise UlibError(
            f"A regressor predicts numbers, and the targets of {name} are not ({error})."
        ) from error
    if numbers.ndim > 2:
        raise UlibError(f"The targets of {name} have the shape {list(numbers.shape)}. Flatten each to a row.")
    if not (finite := np.isfinite(numbers).reshape(len(numbers), -1).all(1)).all():
        raise UlibError(f"Example {finite.argmin()} of {name} has no finite target. Fill it in, or drop it.")
    return numbers
