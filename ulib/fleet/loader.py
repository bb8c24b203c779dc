"""Batches cut from tensors that stay on the device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ulib.data.dataset import Dataset, as_inputs, text_lengths
from ulib.data.randomness import seeded
from ulib.data.torch_datasets import Redraws
from ulib.errors import UlibError


@dataclass(frozen=True, eq=False, repr=False)
class Loader:
    """Yields `(x, y)` like a `DataLoader`, and has its `len`, `.dataset` and `.batch_size`.

    Batches are as even as `batch_size` allows, so none is a stray remainder. When models are stacked, a
    batch holds each model's own examples one after another, drawn by that model's own generator.
    """

    x: Tensor
    rows: Tensor  # [models, examples]
    labels: Tensor  # [models, examples, ...]
    generators: list[np.random.Generator]
    batch_size: int
    shuffle: bool = True
    augment: bool = False
    padded: bool = False  # each batch of texts is then only as wide as its longest
    redraws: Redraws | None = None  # the user's random transform

    @classmethod
    def over(
        cls,
        data: Dataset,
        rows: np.ndarray,
        *,
        batch_size: int = 128,
        seed: int | Sequence[int] = 0,
        shuffle: bool = True,
        augment: bool = False,
    ) -> "Loader":
        """A loader of these rows of `data`; for a stack, one line of rows and one seed for each model."""
        index = torch.as_tensor(np.array(rows, dtype=np.int64, ndmin=2), device=data.x.device)
        generators = [np.random.default_rng(one) for one in np.atleast_1d(seed)]
        redraws = data.redraws if shuffle else None
        return cls(
            data.x, index, data.y[index], generators, batch_size, shuffle, augment, data.padded, redraws
        )

    @property
    def models(self) -> int:
        """How many stacked models share each batch. A user's function always sees 1."""
        return len(self.rows)

    @cached_property
    def dataset(self) -> "_Examples":
        """The examples as a PyTorch dataset, without `augment`, on the CPU as a `DataLoader` expects."""
        rows = self.rows[0].tolist()
        if self.x.is_cpu:
            return _Examples(self.x, rows, rows, self.labels[0], self.redraws)
        return _Examples(self.x[rows].cpu(), range(len(rows)), rows, self.labels[0].cpu(), self.redraws)

    def __getattr__(self, name: str) -> Any:
        """What else a `DataLoader` has, for libraries that rebuild the one they are given, as Opacus does."""
        if name.startswith("_") or name == "dataset":
            raise AttributeError(name)
        return getattr(torch.utils.data.DataLoader(self.dataset, self.batch_size, self.shuffle), name)

    def __len__(self) -> int:
        return -(-self.rows.shape[1] // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        if not len(self):
            return
        # An epoch's randomness crosses to the device at once, so no step waits for the host.
        rows, labels = self._shuffled() if self.shuffle else (self.rows, self.labels)
        moves = self.random_integers(_SHIFTS * _SHIFTS * 2) if self.augment else rows
        batches = (part.tensor_split(len(self), 1) for part in (rows, labels, moves))
        for row, label, move in zip(*batches, strict=True):
            x = self.x.index_select(0, row.flatten())
            x = self._redrawn(row, x)
            x = _shift_and_flip(x, move.flatten()) if self.augment else x
            y = label.flatten(0, 1)
            if self.padded:
                width = int(text_lengths(y).max())
                x, y = x[:, :width], y[:, :width]
            yield as_inputs(x), y.clone(memory_format=torch.contiguous_format)

    def __add__(self, other: "Loader") -> "Loader":
        rows = torch.cat([self.rows, other.rows], 1)
        labels = torch.cat([self.labels, other.labels], 1)
        return replace(self.rebatched(self.batch_size), rows=rows, labels=labels)

    def rebatched(self, batch_size: int) -> "Loader":
        """The same examples in batches of another size."""
        return replace(self, batch_size=batch_size, generators=[rng.spawn(1)[0] for rng in self.generators])

    def in_order(self) -> "Loader":
        """The same examples, unshuffled and without augmentation."""
        return replace(self, shuffle=False, augment=False, redraws=None)

    def first_inputs(self) -> Tensor:
        """Two inputs for each model, to try it on. No random number is drawn."""
        return as_inputs(self.x.index_select(0, self.rows[:, :2].flatten()))

    def relabelled(self, labels: Tensor) -> "Loader":
        """The same examples with `labels`, shaped like `self.labels`."""
        return replace(self, labels=labels)

    def sample(self, share: float) -> "Loader":
        """A random share of the examples."""
        rows, labels = (part[:, : round(share * self.rows.shape[1])] for part in self._shuffled())
        return replace(self, rows=rows, labels=labels)

    def where(self, chosen: Tensor) -> "Loader":
        """The examples that a mask over `in_order()` chooses."""
        rows, labels = self.rows[:, chosen], self.labels[:, chosen]
        return replace(self.rebatched(self.batch_size), rows=rows, labels=labels)

    def random_integers(self, below: int) -> Tensor:
        """One uniform integer in `[0, below)` for each example."""
        draws = np.stack([rng.integers(below, size=self.rows.shape[1]) for rng in self.generators])
        return _sent(draws, self.rows.device)

    def _redrawn(self, rows: Tensor, stored: Tensor) -> Tensor:
        """Each model seeds its own draws, so they are the same whichever models share its stack."""
        if self.redraws is None:
            return stored
        drawn = []
        for own, x, rng in zip(rows.tolist(), stored.chunk(self.models), self.generators, strict=True):
            with seeded(int(rng.integers(2**32))):
                drawn.append(self.redraws(own, x))
        return torch.cat(drawn)

    def _shuffled(self) -> tuple[Tensor, Tensor]:
        orders = np.stack([rng.permutation(self.rows.shape[1]) for rng in self.generators])
        order = _sent(orders, self.rows.device)
        model = torch.arange(self.models, device=order.device)[:, None]
        return self.rows[model, order], self.labels[model, order]


class ShortEpochs:
    """A loader whose epochs have only a `share` of the steps, which shortens any training that iterates it.

    Each epoch goes on where the last one stopped, so the examples are still seen equally often.
    """

    def __init__(self, whole: Loader, share: float) -> None:
        if not 0 < share <= 1:
            raise UlibError(f"share is a part of the training's steps, above 0 and at most 1, not {share}.")
        self._whole = whole
        self._steps = max(1, round(share * len(whole)))
        self._batches = chain.from_iterable(repeat(whole))

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return islice(self._batches, self._steps)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole, name)


def _sent(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy from pinned memory joins a GPU's queue, where a plain one would wait for the queue to empty."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@dataclass(eq=False, repr=False)
class _Examples(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    _x: Tensor
    _places: Sequence[int]  # of each example, in `_x`
    _rows: Sequence[int]  # and in the whole dataset
    _labels: Tensor
    _redraws: Redraws | None

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, position: int) -> tuple[Tensor, Tensor]:
        x = self._x[self._places[position]].clone()
        if self._redraws is not None:
            x = self._redraws([self._rows[position]], x[None])[0]
        return as_inputs(x), self._labels[position].clone()


_SHIFTS = 9  # up to four pixels each way


def _shift_and_flip(images: Tensor, moves: Tensor) -> Tensor:
    """A random crop of the mirror-padded images and a horizontal flip, as two gathers."""

    def positions(size: int, shift: Tensor) -> Tensor:
        moved = (torch.arange(size, device=images.device) + shift[:, None] - _SHIFTS // 2).abs()
        return (size - 1 - (size - 1 - moved).abs()).clamp(min=0)

    down = positions(images.shape[2], moves % _SHIFTS)
    across = positions(images.shape[3], moves // _SHIFTS % _SHIFTS)
    across = torch.where(moves[:, None] >= _SHIFTS * _SHIFTS, across.flip(1), across)
    shifted = images.gather(2, down[:, None, :, None].expand_as(images))
    return shifted.gather(3, across[:, None, None].expand_as(images))
