"""The named image datasets."""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ulib.data.dataset import Dataset
from ulib.data.sources import Source, fetch
from ulib.errors import UlibError, unknown


class _HubCopy(NamedTuple):
    """A dataset's Parquet files on the Hugging Face hub, which unlike the originals need no pickle."""

    repository: str
    files: dict[str, str]  # place under ULIB_DATA -> place in the repository
    image: str
    label: str
    side: int
    rows: int


def _splits(folder: str, inner: str) -> dict[str, str]:
    names = [f"{inner}/{split}-00000-of-00001.parquet" for split in ("train", "test")]
    return {f"{folder}/{name}": name for name in names}


_TINY_FILES = {
    "tiny-imagenet/data/train-00000-of-00001.parquet": "data/train-00000-of-00001-1359597a978bc4fa.parquet",
    "tiny-imagenet/data/valid-00000-of-00001.parquet": "data/valid-00000-of-00001-70d52db3c749a935.parquet",
}
_COPIES = {
    "cifar10": _HubCopy("uoft-cs/cifar10", _splits("cifar10", "plain_text"), "img", "label", 32, 60_000),
    "cifar100": _HubCopy(
        "uoft-cs/cifar100", _splits("cifar100", "cifar100"), "img", "fine_label", 32, 60_000
    ),
    "tiny_imagenet": _HubCopy("zh-plus/tiny-imagenet", _TINY_FILES, "image", "label", 64, 110_000),
}
_CHECKSUMS = {
    "cifar10/plain_text/train-00000-of-00001.parquet": (
        "8428b53a88a11ac374111006708df51469e315a22ac6d66470afd9c78d2ae883"
    ),
    "cifar10/plain_text/test-00000-of-00001.parquet": (
        "841389e6f2d64f28bf17310e430aebac20ec3ba611a3c5e231dc93c645ce84de"
    ),
}
HUB = "https://huggingface.co/datasets"


def load_images(name: str) -> Dataset:
    """`digits`, `cifar10`, `cifar100`, `tiny_imagenet`, or the path of your own data.

    A dataset's training and test files are pooled; `Dataset.split` deals the rows anew.
    """
    if name == "digits":
        return _digits()
    if (known := name.replace("-", "_")) in _COPIES:
        return _from_parquet(known, _COPIES[known])
    if Path(name).expanduser().exists():
        from ulib.data.user_data import read_dataset

        return read_dataset(Path(name).expanduser())
    raise UlibError(f"{unknown('dataset', name, ['digits', *_COPIES])} Or give the path of a file or folder.")


def _digits() -> Dataset:
    import torch
    from sklearn.datasets import load_digits

    digits = load_digits()
    x = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    return Dataset("digits", x, torch.tensor(digits.target, dtype=torch.int64), tuple("0123456789"))


def _from_parquet(name: str, copy: _HubCopy) -> Dataset:
    import pyarrow as pa
    import pyarrow.parquet as pq
    import torch

    images, labels = [], []
    for place, remote in copy.files.items():
        path = fetch(Source(place, f"{HUB}/{copy.repository}/resolve/main/{remote}", _CHECKSUMS.get(place)))
        try:
            table = pq.read_table(path, columns=[copy.image, copy.label])
            images.append(_decode((cell["bytes"] for cell in table[copy.image].to_pylist()), copy.side))
            labels.append(table[copy.label].to_numpy())
        except (pa.ArrowException, OSError, ValueError, TypeError, KeyError) as error:
            raise UlibError(
                f"{path} is not a Parquet file of {copy.side}×{copy.side} images with the columns "
                f"{copy.image!r} and {copy.label!r}. Replace it with {remote} from {HUB}/{copy.repository}."
            ) from error
    present, y = np.unique(np.concatenate(labels), return_inverse=True)
    try:
        names = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"][copy.label]["names"]
        classes = tuple(names[label] for label in present)
    except (TypeError, LookupError):
        classes = tuple(str(label) for label in present)
    return Dataset(name, torch.from_numpy(np.concatenate(images)), torch.from_numpy(y), classes, copy.rows)


def _decode(files: Iterable[bytes], side: int) -> np.ndarray:
    from PIL import Image

    pixels = np.stack([np.asarray(Image.open(io.BytesIO(file)).convert("RGB")) for file in files])
    if pixels.shape[1:3] != (side, side):
        raise ValueError(f"images of {pixels.shape[1:3]}")
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))
