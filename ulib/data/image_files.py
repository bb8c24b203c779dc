"""Image files as one array, and their classes."""

import io
import json
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageOps

from ulib.errors import UlibError

MAX_BYTES = 8 * 2**30
_LARGEST_SIDE = 224
_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}

Result = TypeVar("Result")


def images_by_class(folder: Path) -> tuple[list[Path], np.ndarray]:
    """The images under `folder/CLASS` or `folder/SPLIT/CLASS`, and the class of each."""
    files, labels = [], []
    for file in sorted(folder.glob("*/**/*"), key=Path.as_posix):
        parts = file.relative_to(folder).parts
        if file.suffix.lower() in _SUFFIXES and not any(part.startswith((".", "__")) for part in parts):
            files.append(file)
            labels.append(parts[1] if parts[0].lower() in _SPLITS and len(parts) > 2 else parts[0])
    if set(labels) <= _SPLITS or len(set(labels)) < 2:
        raise UlibError(
            f"{folder} needs a folder of images for each class, such as cat/1.png and dog/2.png. "
            f"Classes found: {', '.join(sorted(set(labels) - _SPLITS)) or 'none'}."
        )
    return files, np.array(labels)


def class_names(file: Path, column: str) -> dict[int, str]:
    """The names, if any, that a Parquet file from the Hugging Face hub gives its numbered labels."""
    import pyarrow.parquet as pq

    try:
        features = json.loads(pq.read_schema(file).metadata[b"huggingface"])["info"]["features"]
        return dict(enumerate(features[column]["names"]))
    except (ValueError, TypeError, LookupError, OSError):
        return {}


def decode_images(cells: Sequence[Any], name: str) -> np.ndarray:
    """Paths, bytes or the hub's records as `uint8`, channels first, with one channel if all are grey."""
    sources = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells]

    def read(position: int, take: Callable[[Image.Image], Result]) -> Result:
        source = sources[position]
        try:
            with Image.open(source if isinstance(source, Path) else io.BytesIO(source or b"")) as image:
                return take(image)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            place = source if isinstance(source, Path) else f"Row {position} of {name}"
            raise UlibError(f"{place} is not a readable image. Replace it, or remove it.") from error

    headers = [read(position, lambda image: (image.size, image.mode)) for position in range(len(sources))]
    size = _common_size([size for size, _ in headers], name)
    grey = all(Image.getmodebase(mode) == "L" and mode != "P" for _, mode in headers)
    shape = (len(sources), 1 if grey else 3, size[1], size[0])
    if (needed := np.prod(shape, dtype=float)) > MAX_BYTES:
        raise UlibError(
            f"{name} takes {needed / 2**30:,.1f} GB in memory, and the limit is {MAX_BYTES >> 30} GB. "
            "Use fewer examples, or smaller images."
        )

    def pixels(image: Image.Image) -> np.ndarray:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # converting would clip, not scale
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("L") if grey else image.convert("RGBA").convert("RGB")
        image = image if image.size == size else ImageOps.fit(image, size)
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)

    images = np.empty(shape, dtype=np.uint8)
    for position in range(len(sources)):
        images[position] = read(position, pixels)
    return images


def _common_size(sizes: list[tuple[int, int]], name: str) -> tuple[int, int]:
    size, count = Counter(sizes).most_common(1)[0]
    if count < len(sizes):
        side = min(int(np.median([min(each) for each in sizes])), _LARGEST_SIDE)
        size = size if 2 * count > len(sizes) and max(size) <= _LARGEST_SIDE else (side, side)
        warnings.warn(
            f"The images of {name} differ in size, so they are scaled and cropped to {size[0]}×{size[1]}.",
            stacklevel=4,
        )
    return size
