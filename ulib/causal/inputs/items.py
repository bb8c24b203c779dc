"""One image or text for each row of a table, and batches of them in the form that the user gave."""

import copy
import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from ulib.data.tables import find_column
from ulib.errors import UlibError

BATCH_SIZE = 64  # memory then does not depend on the budget
_MOST_CHANNELS = 4


class Inputs:
    """An array, a tensor or a sequence. A batch is an array, a tensor or a list, and always a copy."""

    def __init__(self, source: Any, rows: int) -> None:
        unordered = isinstance(source, Mapping | pd.DataFrame | os.PathLike)
        if unordered or not (hasattr(source, "__getitem__") and hasattr(source, "__len__")):
            raise UlibError(
                "`inputs` must be an array, a tensor, a list or a column's name, not "
                f"{type(source).__name__}."
            )
        if len(source) != rows:
            raise UlibError(
                f"There are {len(source):,} inputs and {rows:,} rows. Give one input for each row of the "
                "table, in the same order."
            )
        of_objects = isinstance(source, np.ndarray) and source.dtype.kind in "OUT"
        self.source = source.tolist() if of_objects or isinstance(source, pd.Series) else source

    @cached_property
    def kind(self) -> str:
        """`text`, `image`, or `input` for anything else."""
        if isinstance(self.source[0], str):
            return "text"
        return "image" if is_image(self.source[0]) else "input"

    @cached_property
    def hashes(self) -> list[str]:
        """A hash of each input. Computing them also finds the inputs that are missing."""
        return [_hash(self.source[row], row) for row in range(len(self.source))]

    def take(self, rows: Sequence[int] | np.ndarray) -> list[Any]:
        return [self.source[int(row)] for row in rows]

    def batch(self, items: list[Any]) -> Any:
        if isinstance(self.source, np.ndarray):
            return np.stack(items)
        if is_tensor(self.source):
            return import_module("torch").stack(items)
        return [item.clone() if is_tensor(item) else copy.deepcopy(item) for item in items]


class ImageFiles:
    """Images that are read from their files, or from the cells of a Parquet file, only when needed."""

    def __init__(self, cells: list[Any], folder: Path) -> None:
        self.cells, self.folder = cells, folder

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, row: int) -> Image.Image:
        cell = self.cells[row]
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        in_file = not isinstance(content, bytes)
        file = self.folder / Path(str(content).strip().replace("\\", "/")).expanduser() if in_file else None
        try:
            with Image.open(file or io.BytesIO(content)) as image:  # type: ignore[arg-type]
                upright = ImageOps.exif_transpose(image)
                return upright.convert("RGB") if upright.mode == "P" else upright
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise UlibError(
                f"{file or 'The cell'} in row {row + 1} is not a readable image. Correct it, or remove the "
                "row. A path starts at the table's folder."
            ) from error


def split_off(table: pd.DataFrame, inputs: Any, folder: Path) -> tuple[pd.DataFrame, Inputs]:
    """The table without any column that holds the inputs, and the inputs."""
    if isinstance(inputs, str):
        name = find_column(table.columns, inputs)
        cells = table[name].tolist()
        source = ImageFiles(cells, folder) if _are_images(cells) else cells
        return table.drop(columns=name), Inputs(source, len(table))
    found = Inputs(inputs, len(table))
    if len(table) and found.kind == "text":
        table = table.drop(columns=[name for name in table if table[name].tolist() == list(found.source)])
    return table, found


def is_tensor(item: Any) -> bool:
    return hasattr(item, "detach")


def as_array(item: Any) -> np.ndarray:
    return item.detach().cpu().float().numpy() if is_tensor(item) else np.asarray(item)


def is_image(item: Any) -> bool:
    if isinstance(item, Image.Image):
        return True
    shape = tuple(getattr(item, "shape", ()))
    return len(shape) == 2 or (len(shape) == 3 and min(shape[0], shape[2]) <= _MOST_CHANNELS)


def has_channels_first(image: Any) -> bool:
    return len(getattr(image, "shape", ())) == 3 and image.shape[2] > _MOST_CHANNELS


def as_picture(image: Any) -> np.ndarray:
    """Height × width × channels."""
    pixels = as_array(image)
    return np.atleast_3d(np.moveaxis(pixels, 0, -1) if has_channels_first(image) else pixels)


def _are_images(cells: list[Any]) -> bool:
    """Most cells decide, so that a bad cell among file names is an error and not a text."""
    suffixes = tuple(Image.registered_extensions())
    images = [
        isinstance(cell, bytes | dict | Path) or str(cell).strip().lower().endswith(suffixes)
        for cell in cells
    ]
    return 2 * sum(images) > len(images)


def _hash(item: Any, row: int) -> str:
    if isinstance(item, str):
        return hashlib.sha256(item.encode(errors="replace")).hexdigest()
    try:
        numbers = as_array(item).astype("float32")
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if not np.isfinite(numbers).all():
        raise UlibError(
            f"The input in row {row + 1} is missing, or is neither a text, an image nor an array of finite "
            "numbers. Correct it, or remove the row."
        )
    return hashlib.sha256(numbers.tobytes()).hexdigest()
