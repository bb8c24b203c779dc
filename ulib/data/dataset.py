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

    from ulib.data.torch_datasets import Redraws

PADDING = -100  # the label of a position in a text that is not scored


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs `x` and labels `y`, one row an example.

    Labels number `classes` from 0. Images are `[rows, channels, height, width]`; stored as `uint8`, they
    reach a model as floats in [0, 1]. `official_rows` is the size of the full dataset, where known.
    The rows of a `padded` dataset are texts of different lengths, with a label for each token.
    If the user's dataset has a random transform, `x` is one draw of it, and `redraws` gives others.
    """

    name: str
    x: torch.Tensor = field(repr=False)
    y: torch.Tensor = field(repr=False)
    classes: tuple[str, ...] = field(default=(), repr=False)
    official_rows: int | None = None
    padded: bool = False
    redraws: Redraws | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.y)

    def inputs(self, rows: np.ndarray | slice = slice(None)) -> torch.Tensor:
        """These rows of `x`, as a model receives them."""
        return as_inputs(self.x[rows])

    @cached_property
    def sha256(self) -> str:
        """A hash of the content."""
        x, y = (f"{tensor.dtype}{tuple(tensor.shape)}".encode() for tensor in (self.x, self.y))
        return content_hash(x, self.x, y, self.y)

    @cached_property
    def distinct(self) -> np.ndarray:
        """The rows whose input has not appeared in an earlier row."""
        return np.sort(np.unique(list(map(content_hash, _as_array(self.x))), return_index=True)[1])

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


def text_lengths(y: torch.Tensor) -> torch.Tensor:
    """For each row of labels, the positions up to its last that is not `PADDING`, and at least one."""
    import torch

    positions = torch.arange(1, y.shape[1] + 1, device=y.device)
    return (positions * (y != PADDING)).amax(1).clamp(min=1)


def content_hash(*parts: bytes | np.ndarray | torch.Tensor) -> str:
    """The SHA-256 of these parts' bytes, one after another."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else _as_array(part).data)
    return digest.hexdigest()


def _as_array(values: np.ndarray | torch.Tensor) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return np.ascontiguousarray(values)
    import torch

    # As bytes, because NumPy has no bfloat16.
    return values.detach().cpu().contiguous().unsqueeze(-1).flatten(1).view(torch.uint8).numpy()
