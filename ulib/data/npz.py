"""Opening an `.npz` file that may be damaged, too large or hold pickles, and finding examples in it."""

import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ulib.data.labelled_tables import LABEL_NAMES
from ulib.data.tables import folded
from ulib.errors import UlibError

NO_OBJECTS = "Arrays of Python objects need pickle, which ulib never loads."
_INPUT_NAMES = ("x", "pixel_values", "images", "image", "img", "inputs", "input", "features", "data")
_SPLITS = ("", "train", "training", "val", "valid", "validation", "dev", "test", "testing")
_CHANNELS = (1, 3, 4)


@contextmanager
def open_npz(file: Path, *, gigabytes: float, advice: str) -> Iterator[Mapping[str, np.ndarray]]:
    """The file's arrays, each read when asked for. Any failure within the block is blamed on the file."""
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist()) / 2**30
        if size > gigabytes:
            raise UlibError(
                f"{file} unpacks to {size:,.1f} GB, and the limit is {gigabytes} GB. Save fewer examples."
            )
        with np.load(file, allow_pickle=False) as saved:
            yield saved
    except UlibError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UlibError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    except Exception as error:  # zipfile, zlib and NumPy each have errors of their own
        raise UlibError(f"Cannot read {file} ({error}). {advice}") from error


def npz_examples(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """The inputs and the labels, with any training, validation and test parts pooled."""
    advice = f"Save it with numpy.savez(path, x=x, y=y), as arrays of numbers or strings. {NO_OBJECTS}"
    with open_npz(file, gigabytes=8, advice=advice) as saved:
        inputs = _parts(saved, [*_INPUT_NAMES, "arr_0"])
        labels = _parts(saved, [*LABEL_NAMES, "arr_1"])
        if not inputs or inputs.keys() != labels.keys():
            raise UlibError(
                f"{file.name} has the arrays {list(saved)}. Call the inputs x and the labels y, or give "
                "each part both, as in x_train and y_train."
            )
        pairs = [(saved[inputs[split]], saved[labels[split]]) for split in inputs]
        for split, (x, y) in zip(inputs, pairs, strict=True):
            if len(x) != len(y):
                raise UlibError(
                    f"In {file.name}, {inputs[split]} has {len(x):,} rows and {labels[split]} {len(y):,}. "
                    "Put the examples along the first axis of both."
                )
        x, y = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))
        used = [*inputs.values(), *labels.values()]
        if unused := [name for name in saved if name not in used]:
            warnings.warn(f"Of {file.name}, {used} are read, and {unused} left out.", stacklevel=3)
    return x, y


def _parts(saved: Mapping[str, np.ndarray], names: Sequence[str]) -> dict[str, str]:
    """For each split, its array. They all bear the earliest of `names` that the file uses."""
    stored = {folded(name).replace("-", ""): name for name in saved}
    for name in map(folded, names):
        spellings = [(split, spelling) for split in _SPLITS for spelling in (name + split, split + name)]
        if found := {split: stored[spelling] for split, spelling in spellings if spelling in stored}:
            return found
    return {}


def channels_first(x: np.ndarray) -> np.ndarray:
    if x.ndim == 3:
        return x[:, None]
    if x.ndim == 4 and x.shape[3] in _CHANNELS and x.shape[1] not in _CHANNELS:
        return x.transpose(0, 3, 1, 2)
    return x
