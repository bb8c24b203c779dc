"""Image files as one array, and their classes."""

import io
import json
import re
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
_SUFFIX = re.compile(r"\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|p[bgp]m|avif|hei[cf])", re.IGNORECASE)
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}

Result = TypeVar("Result")


def images_by_class(folder: Path) -> tuple[list[Path], np.ndarray]:
    """The images under `folder/CLASS` or `folder/SPLIT/CLASS`, and the class of each."""
    files, labels = [], []
    for file in sorted(folder.glob("*/**/*"), key=Path.as_posix):
        parts = file.relative_to(folder).parts
        if _SUFFIX.fullmatch(file.suffix) and not any(part.startswith((".", "__")) for part in parts):
            files.append(file)
            labels.append(parts[1] if parts[0].lower() in _SPLITS and len(parts) > 2 else parts[0])
    unlabelled = [label for label in labels if label.lower() in _SPLITS]
    if unlabelled or not files:
        raise UlibError(
            f"{folder.joinpath(*unlabelled[:1])} needs a folder of images for each class, such as cat/1.png "
            "and dog/2.png. Move any images without a class elsewhere."
        )
    if loose := [file.name for file in folder.glob("[!.]*") if _SUFFIX.fullmatch(file.suffix)]:
        warnings.warn(
            f"{len(loose):,} images, such as {loose[0]}, are in no class's folder, and are left out.",
            stacklevel=3,
        )
    return files, np.array(labels)


def class_names(file: Path, columns: Sequence[str]) -> dict[str, str]:
    """The names, if any, that a Parquet file from the hub gives the numbers in the first of these columns."""
    import pyarrow.parquet as pq

    try:
        features = json.loads(pq.read_schema(file).metadata[b"huggingface"])["info"]["features"]
        column = next((name for name in columns if name in features), None)
        names = features[column]["names"]
    except (ValueError, TypeError, LookupError, OSError):
        return {}
    return {str(number): name for number, name in enumerate(names)}


def decode_images(cells: Sequence[Any], name: str) -> np.ndarray:
    """Paths, bytes or the hub's records as `uint8`, channels first, with one channel if all are grey."""

    def read(position: int, take: Callable[[Image.Image], Result]) -> Result:
        return _read(cells[position], take, f"Row {position} of {name}")

    headers = [read(position, lambda image: (image.size, image.mode)) for position in range(len(cells))]
    size = _common_size([size for size, _ in headers], name)
    grey = all(Image.getmodebase(mode) == "L" and mode != "P" for _, mode in headers)
    shape = (len(cells), 1 if grey else 3, size[1], size[0])
    check_fits(np.prod(shape, dtype=float), name)

    def pixels(image: Image.Image) -> np.ndarray:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # converting would clip, not scale
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("L") if grey else image.convert("RGBA").convert("RGB")
        image = image if image.size == size else ImageOps.fit(image, size)
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)

    images = np.empty(shape, dtype=np.uint8)
    for position in range(len(cells)):
        images[position] = read(position, pixels)
    return images


def open_image(cell: Any) -> Image.Image:
    """A path, bytes or one of the hub's records as an upright image of its own size."""
    return _read(Path(cell) if isinstance(cell, str) else cell, ImageOps.exif_transpose, "An example")


def check_fits(size: float, name: str) -> None:
    """Refuse images that would take `size` bytes, if that is too many."""
    if size > MAX_BYTES:
        raise UlibError(
            f"{name} takes {size / 2**30:,.1f} GB in memory, and the limit is {MAX_BYTES >> 30} GB. "
            "Use fewer examples, or smaller images."
        )


def _read(cell: Any, take: Callable[[Image.Image], Result], place: str) -> Result:
    source = cell.get("bytes") if isinstance(cell, dict) else cell
    try:
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source or b"")) as image:
            return take(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        place = str(source) if isinstance(source, Path) else place
        raise UlibError(f"{place} is not a readable image. Replace it, or remove it.") from error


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
