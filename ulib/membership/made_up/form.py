"""Data in a user's form as a table, and a table back in that form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from ulib.errors import UlibError

_FEWEST_BLOCKS = 48  # 4 × 4 in each of three colours


class NoGenerator(UlibError):
    """People cannot be made up for these data."""


@dataclass(frozen=True)
class Form:
    """How some inputs or labels are held.

    An image becomes a row with one column for each block of a coarse grid, so a made-up image is a mosaic.

    Attributes:
        container: `frame`, `polars`, `series`, `array`, `tensor`, or a list of `values`, `tuples`, `dicts`
            or `chats`.
        shape: Of one example in an array or a tensor.
        dtype: Of an array or a tensor.
        name: Of a series.
    """

    container: str
    shape: tuple[int, ...] = ()
    dtype: str = ""
    name: str | int | None = None

    @classmethod
    def of(cls, values: Any) -> Self:
        if isinstance(values, pd.DataFrame):
            return cls("frame")
        if isinstance(values, pd.Series):
            return cls("series", name=values.name if isinstance(values.name, str | int) else None)
        if hasattr(values, "to_pandas") and hasattr(values, "schema") and hasattr(values, "lazy"):
            return cls("polars")
        if torch.is_tensor(values):
            return cls("tensor", tuple(values.shape[1:]), str(values.dtype).removeprefix("torch."))
        if isinstance(values, list | tuple) and len(values):
            if isinstance(values[0], Mapping):
                return cls("chats" if "messages" in values[0] else "dicts")
            if np.isscalar(values[0]):
                return cls("values")
            if isinstance(values[0], tuple | list) and isinstance(values[0][0], str):
                return cls("tuples")
        array = np.asarray(values)
        if array.ndim == 0 or not array.size:
            raise NoGenerator(
                f"Cannot make up people like the rows of this {type(values).__name__}. Give a table, an "
                "array or a list of texts, with one row for each example."
            )
        # A fixed width would cut made-up strings short.
        return cls("array", array.shape[1:], "str" if array.dtype.kind == "U" else str(array.dtype))

    def to_table(self, values: Any) -> pd.DataFrame:
        if self.container == "frame":
            return values.reset_index(drop=True)
        if self.container == "polars":
            return values.to_pandas()
        if self.container == "series":
            return values.reset_index(drop=True).to_frame(0)
        if self.container == "chats":
            turns = [[turn["content"] for turn in chat["messages"][-2:]] for chat in values]
            return pd.DataFrame({"user": [one[0] for one in turns], "assistant": [one[-1] for one in turns]})
        if self.container in ("values", "tuples", "dicts"):
            return pd.DataFrame(list(values))
        whole = values.detach().cpu() if self.container == "tensor" else np.asarray(values)
        for axis, (length, blocks) in enumerate(zip(self.shape, self._grid, strict=True), 1):
            centres = (2 * np.arange(blocks) + 1) * length // (2 * blocks)
            whole = whole[(slice(None),) * axis + (centres,)]
        if self.dtype in ("float16", "bfloat16"):  # pandas cannot compute with these
            whole = torch.as_tensor(whole).float()
        return pd.DataFrame(np.asarray(whole).reshape(len(whole), -1)).infer_objects()

    def from_table(self, table: pd.DataFrame) -> Any:
        match self.container:
            case "frame":
                return table
            case "polars":
                import polars

                return polars.from_pandas(table)
            case "series":
                return table.iloc[:, 0].rename(self.name)
            case "values":
                return table.iloc[:, 0].tolist()
            case "tuples":
                return list(table.itertuples(index=False, name=None))
            case "dicts":
                return table.to_dict("records")
            case "chats":
                return [
                    {"messages": [{"role": role, "content": content} for role, content in chat.items()]}
                    for chat in table.to_dict("records")
                ]
        array = table.to_numpy().reshape(len(table), *self._grid)
        # A CNN that is trained on shifted copies remembers a smooth image far better than sharp blocks.
        enlarged = _blended if self.holds_images else _repeated
        for axis, length in enumerate(self.shape, 1):
            array = enlarged(array, length, axis)
        if self.holds_images and self.dtype == "uint8":
            array = array.round()
        if self.container == "tensor":
            return torch.tensor(array, dtype=getattr(torch, self.dtype))
        return array.astype(self.dtype)

    @property
    def holds_images(self) -> bool:
        """Other whole numbers than bytes are more likely to be codes, such as tokens."""
        return len(self.shape) > 1 and ("float" in self.dtype or self.dtype == "uint8")

    @property
    def _grid(self) -> tuple[int, ...]:
        """The number of blocks along each axis. A short axis, such as that of the colours, stays whole."""
        if len(self.shape) < 2:
            return self.shape
        side = 4
        while np.prod(np.minimum(self.shape, side)) < _FEWEST_BLOCKS and side < max(self.shape):
            side *= 2
        return tuple(min(length, side) for length in self.shape)


def _repeated(blocks: np.ndarray, length: int, axis: int) -> np.ndarray:
    return blocks.take(np.arange(length) * blocks.shape[axis] // length, axis)


def _blended(blocks: np.ndarray, length: int, axis: int) -> np.ndarray:
    """Each value lies on the line between the centres of its two nearest blocks."""
    count = blocks.shape[axis]
    positions = (np.arange(length) + 0.5) * count / length - 0.5
    weights = np.array([np.interp(positions, np.arange(count), one) for one in np.eye(count)], np.float32)
    return np.moveaxis(np.moveaxis(blocks, axis, -1) @ weights, -1, axis)
