"""Labelled examples held as two tensors."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ulib.errors import UlibError

if TYPE_CHECKING:
    import torch  # imported late, since reading a table should not wait for it


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs `x` and labels `y`, one row an example.

    Labels number `classes` from 0. Images are `[rows, channels, height, width]`; stored as `uint8`, they
    reach a model as floats in [0, 1]. `official_rows` is the size of the full dataset, where known.
    """

    name: str
    x: torch.Tensor = field(repr=False)
    y: torch.Tensor = field(repr=False)
    classes: tuple[str, ...] = field(default=(), repr=False)
    official_rows: int | None = None

    def __len__(self) -> int:
        return len(self.y)

    def inputs(self, rows: np.ndarray | slice = slice(None)) -> torch.Tensor:
        """These rows of `x`, as a model receives them."""
        return as_inputs(self.x[rows])

    @cached_property
    def sha256(self) -> str:
        """A hash of the content."""
        digest = hashlib.sha256()
        for tensor in (self.x, self.y):
            digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
            digest.update(_row_bytes(tensor).data)
        return digest.hexdigest()

    @cached_property
    def distinct(self) -> np.ndarray:
        """The rows whose input has not appeared in an earlier row."""
        first: dict[bytes, int] = {}
        for row, content in enumerate(_row_bytes(self.x)):
            first.setdefault(hashlib.sha256(content.data).digest(), row)
        return np.fromiter(first.values(), dtype=np.int64)

    def split(self, *, seed: int = 0, **sizes: int) -> dict[str, np.ndarray]:
        """Disjoint random sets of rows with these names and sizes, and the others as `rest`.

        Only one copy of each input is dealt, so a duplicate is never both trained on and held out.
        """
        wanted = ", ".join(f"{name} {size:,}" for name, size in sizes.items())
        if min(sizes.values(), default=0) < 0:
            raise UlibError(f"A size cannot be negative ({wanted}).")
        if sum(sizes.values()) > len(self.distinct):
            raise UlibError(
                f"{self.name} has {len(self.distinct):,} distinct examples, and {sum(sizes.values()):,} were "
                f"asked for ({wanted}). Lower these sizes, or supply more data."
            )
        shuffled = np.random.default_rng(seed).permutation(self.distinct)
        parts = np.split(shuffled, np.cumsum(list(sizes.values()), dtype=int))
        return dict(zip([*sizes, "rest"], parts, strict=True))

    @property
    def provenance(self) -> dict[str, Any]:
        """What `results.json` records of this dataset."""
        record = {"sha256": self.sha256, "rows": len(self), "duplicates": len(self) - len(self.distinct)}
        if self.official_rows:
            record |= {"official_rows": self.official_rows, "subset": len(self) < self.official_rows}
        return {self.name: record}


def as_inputs(x: torch.Tensor) -> torch.Tensor:
    import torch

    return x.float().div_(255) if x.dtype == torch.uint8 else x


def _row_bytes(tensor: torch.Tensor) -> np.ndarray:
    import torch

    return tensor.detach().cpu().contiguous().reshape(len(tensor), -1).view(torch.uint8).numpy()
