"""The named image datasets, from Parquet copies on the Hugging Face hub, which need no pickle."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ulib.data.dataset import Dataset
from ulib.data.image_files import class_names, decode_images
from ulib.data.sources import HUB, Source, fetch
from ulib.errors import UlibError, unknown

_CIFAR10 = f"{HUB}/uoft-cs/cifar10/resolve/0b2714987fa478483af9968de7c934580d0bb9a2/plain_text"
_CIFAR100 = f"{HUB}/uoft-cs/cifar100/resolve/aadb3af77e9048adbea6b47c21a81e47dd092ae5/cifar100"
_TINY = f"{HUB}/zh-plus/tiny-imagenet/resolve/main/data"


def _part(folder: str, address: str, split: str, checksum: str | None = None, tag: str = "") -> Source:
    stem = f"{split}-00000-of-00001"
    return Source(f"{folder}/{stem}.parquet", f"{address}/{stem}{tag}.parquet", checksum)


_cifar10 = partial(_part, "cifar10/plain_text", _CIFAR10)
_cifar100 = partial(_part, "cifar100/cifar100", _CIFAR100)
_tiny = partial(_part, "tiny-imagenet/data", _TINY)
_SOURCES = {
    "cifar10": [
        _cifar10("train", "8428b53a88a11ac374111006708df51469e315a22ac6d66470afd9c78d2ae883"),
        _cifar10("test", "841389e6f2d64f28bf17310e430aebac20ec3ba611a3c5e231dc93c645ce84de"),
    ],
    "cifar100": [
        _cifar100("train", "694865d6b990e234804f01268586c41e88bcbbb75e20858432c05ad4081aca23"),
        _cifar100("test", "98776c529bb146a9c791229df74a5cf076be9b43d82dbbd334b6a7788d73dc68"),
    ],
    "tiny_imagenet": [_tiny("train", tag="-1359597a978bc4fa"), _tiny("valid", tag="-70d52db3c749a935")],
}
_LAYOUTS = {  # the columns of images and labels, an image's side, and the rows of the whole dataset
    "cifar10": ("img", "label", 32, 60_000),
    "cifar100": ("img", "fine_label", 32, 60_000),
    "tiny_imagenet": ("image", "label", 64, 110_000),
}


def load_images(name: str, **reading: Any) -> Dataset:
    """`digits`, `cifar10`, `cifar100`, `tiny_imagenet`, or the path of your own data.

    A dataset's training and test files are pooled; `Dataset.split` deals the rows anew. A table
    takes the options of `read_table`.
    """
    if name == "digits":
        return _digits()
    if (known := name.replace("-", "_")) in _SOURCES:
        return _from_hub(known, *_LAYOUTS[known])
    if Path(name).expanduser().exists():
        from ulib.data.user_data import read_dataset

        return read_dataset(name, **reading)
    raise UlibError(
        f"{unknown('dataset', name, ['digits', *_SOURCES])} Or give the path of a file or folder."
    )


def _digits() -> Dataset:
    import torch
    from sklearn.datasets import load_digits

    digits = load_digits()
    x = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    return Dataset("digits", x, torch.tensor(digits.target, dtype=torch.int64), tuple("0123456789"))


def _from_hub(name: str, image: str, label: str, side: int, rows: int) -> Dataset:
    import pyarrow.parquet as pq
    import torch

    def read(file: Path) -> tuple[np.ndarray, np.ndarray, dict[str, str]]:
        table = pq.read_table(file, columns=[image, label])
        pixels = decode_images(table[image].to_pylist(), file.name)
        if pixels.shape[1:] != (3, side, side):
            raise ValueError(f"images of {pixels.shape[1:]}")
        return pixels, table[label].to_numpy(), class_names(file, [label])

    what = f"a Parquet file of {side}×{side} images with the columns {image!r} and {label!r}"
    pixels, labels, names = zip(*(fetch(source, read, what) for source in _SOURCES[name]), strict=True)
    present, y = np.unique(np.concatenate(labels), return_inverse=True)
    classes = tuple(names[-1].get(number, number) for number in map(str, present))
    return Dataset(name, torch.from_numpy(np.concatenate(pixels)), torch.from_numpy(y), classes, rows)
