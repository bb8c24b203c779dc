"""PyTorch's datasets and loaders, and Hugging Face's datasets, as tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset

from ulib.data.dataset import as_inputs, content_hash
from ulib.data.labelled_tables import LABEL_NAMES, first_named, is_identifier
from ulib.data.randomness import seeded
from ulib.errors import UlibError

ONE_TENSOR = "A model takes one tensor: join several inputs along their last axis, and split them in forward."
_DRAWN_TWICE = 200  # examples, which shows a transform that changes one in thirty


class LabelledItems(torch.utils.data.Dataset[tuple[Tensor, Any]]):
    """A user's dataset, with each item as an input and a label.

    Args:
        collate: The function with which the user's loader makes a batch, if it has one of its own.
        encode: Turns an input into a tensor or an array.
    """

    def __init__(
        self,
        items: Any,
        collate: Callable[[list[Any]], Any] | None = None,
        encode: Callable[[Any], Any] | None = None,
    ) -> None:
        self.items = items
        self.collate = collate
        self.encode = encode or as_tensor

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, row: int) -> tuple[Tensor, Any]:
        return self._pair(self.items[row])

    @property
    def streams(self) -> bool:
        return isinstance(self.items, IterableDataset) or not hasattr(self.items, "__len__")

    @cached_property
    def is_random(self) -> bool:
        """Whether asking for an example again can give another input."""
        if self.streams or not len(self):
            return False
        rows = np.unique(np.linspace(0, len(self) - 1, _DRAWN_TWICE, dtype=int)).tolist()
        with seeded(0):
            return any(content_hash(self[row][0]) != content_hash(self[row][0]) for row in rows)

    def read(self) -> tuple[list[Any], list[Any]]:
        """All the inputs and labels. A random transform is drawn once, in the same way on every run."""
        with seeded(0):
            if self.streams:
                pairs = self._streamed()
            else:
                pairs = [self._fixed_draw(row) if self.is_random else self[row] for row in range(len(self))]
        if not pairs:
            raise UlibError("The dataset is empty.")
        return [x for x, _ in pairs], [label for _, label in pairs]

    def _fixed_draw(self, row: int) -> tuple[Tensor, Any]:
        """The seed comes from the example itself, so that two copies of a record stay recognisable."""
        with seeded(0):
            digest = content_hash(self[row][0])
        with seeded(int(digest[:8], 16)):
            return self[row]

    def _streamed(self) -> list[tuple[Tensor, Any]]:
        first, again = ([self._pair(item) for item in self.items] for _ in range(2))
        if again and {content_hash(x) for x, _ in first} != {content_hash(x) for x, _ in again}:
            raise UlibError(
                "This IterableDataset gives other examples on each pass, so the audit cannot tell which a "
                "model saw. Give a Dataset with __getitem__, which may have a random transform."
            )
        return first

    def _pair(self, item: Any) -> tuple[Tensor, Any]:
        x, label = _input_and_label(_only_row(self.collate([item])) if self.collate else item)
        return self.encode(x), label.tolist() if torch.is_tensor(label) else label


@dataclass(frozen=True)
class Redraws:
    """Draws inputs afresh from datasets that have a random transform, as the user's own epochs do.

    `sources` holds each such dataset under the number of its first row.
    """

    sources: Mapping[int, LabelledItems]

    def __call__(self, rows: Sequence[int], stored: Tensor) -> Tensor:
        """The inputs of `rows`. A row of no such dataset, as a canary is, keeps its `stored` input."""
        x = stored.to("cpu", copy=True)
        for first, source in self.sources.items():
            for position, row in enumerate(rows):
                if first <= row < first + len(source):
                    drawn = source[row - first][0]
                    x[position] = as_inputs(drawn) if x.is_floating_point() else drawn
        return x.to(stored.device)


def as_pairs(data: Any, encode: Callable[[Any], Any] | None = None) -> LabelledItems | None:
    """A dataset, or the examples that a loader yields. None for data of any other kind."""
    if isinstance(data, LabelledItems):
        return data
    if isinstance(data, DataLoader):
        own = data.batch_sampler is not None and data.collate_fn is not torch.utils.data.default_collate
        return LabelledItems(_sampled(data), data.collate_fn if own else None, encode)
    from_hub = hasattr(data, "with_format") and not isinstance(data, Mapping)
    if from_hub or isinstance(data, torch.utils.data.Dataset) or _lists_tensors(data):
        return LabelledItems(data, encode=encode)
    return None


def zipped(data: Any, name: str) -> list[tuple[Any, Any]]:
    """`(x, y)` as a list of examples. `x` may be a table, or a dictionary of columns as from a tokenizer."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise UlibError(
            f"{name} must be a pair (x, y), a table, a file or a dataset with labels. If it has splits, "
            "choose one, as in dataset['train']."
        )
    x, y = data
    if isinstance(x, Mapping):
        x = [dict(zip(x, row, strict=True)) for row in zip(*x.values(), strict=True)]
    elif isinstance(x, pd.DataFrame):
        x = x.to_dict("records")
    if len(x) != len(y):
        raise UlibError(f"{name} has {len(x):,} inputs and {len(y):,} labels. Give each input a label.")
    return list(zip(x, y, strict=True))


def as_tensor(values: Any) -> Tensor:
    """Floats as `float32`, pixels as `uint8` with channels first, and other whole numbers as `int64`."""
    if isinstance(values, Mapping):
        values = only_input(values)
    if isinstance(values, Image.Image):
        image = values if values.mode in ("L", "RGB", "RGBA") else values.convert("RGB")
        values = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    elif isinstance(values, pd.DataFrame):
        codes = all(map(pd.api.types.is_integer_dtype, values.dtypes)) and values.notna().all(axis=None)
        values = values.to_numpy(dtype=np.int64 if codes else np.float32)
    x = values.detach().cpu() if torch.is_tensor(values) else torch.from_numpy(np.array(values, order="C"))
    if x.is_floating_point() or x.dtype == torch.bool:
        return x.float()
    return x if x.dtype == torch.uint8 else x.long()


def _lists_tensors(data: Any) -> bool:
    """Whether it is a list of examples as dictionaries, and not the rows of a table."""
    if not (isinstance(data, list) and data and isinstance(data[0], Mapping)):
        return False
    return any(isinstance(value, Tensor | np.ndarray | Image.Image | list) for value in data[0].values())


def _only_row(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: values[0] for key, values in batch.items()}
    return [_only_row(part) if isinstance(part, Mapping) else part[0] for part in batch]


def _input_and_label(item: Any) -> tuple[Any, Any]:
    """Of a pair, or of a dictionary. If that holds several inputs, they stay together in a dictionary."""
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], item[1]
    if not isinstance(item, Mapping):
        raise UlibError(f"The dataset's items are not pairs of an input and a label. {ONE_TENSOR}")
    label = first_named(item, LABEL_NAMES)
    if label is None:
        raise UlibError(f"The dataset's items have the keys {[*item]}. Call the label `label`.")
    inputs = {key: value for key, value in item.items() if key != label and not is_identifier(key)}
    return (inputs if len(inputs) != 1 else next(iter(inputs.values()))), item[label]


def only_input(inputs: Mapping[str, Any]) -> Any:
    """The one array or image among an example's fields. A file's name or a second label only describes it."""
    arrays = [key for key, value in inputs.items() if not (isinstance(value, str) or "label" in key)]
    if len(arrays) > 1 and "pixel_values" in arrays:  # then the others are what it was made from
        arrays = ["pixel_values"]
    if len(arrays) != 1:
        raise UlibError(
            f"The dataset's items have the inputs {arrays or [*inputs]}. Leave out any that the model does "
            f"not read. {ONE_TENSOR}"
        )
    return inputs[arrays[0]]


def _sampled(loader: DataLoader[Any]) -> Any:
    """The examples that a loader yields. If it draws other ones in each epoch, any of them may be drawn."""
    if isinstance(loader.dataset, IterableDataset):
        return loader.dataset
    draws = loader.batch_sampler if loader.batch_size is None and loader.batch_sampler else loader.sampler
    with seeded(0):
        first, second = ([row for draw in draws for row in np.ravel(draw).tolist()] for _ in range(2))
    if set(first) != set(second):
        return loader.dataset
    return Subset(loader.dataset, first if first == second else sorted(set(first)))
