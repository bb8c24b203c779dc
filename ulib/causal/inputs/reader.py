"""A small model that reads the target from inputs, to check an editor without the audited model."""

from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import RidgeCV

from ulib.causal.inputs.items import Inputs, as_array, as_picture, is_image
from ulib.errors import UlibError, exit_is_failure

_WORDS = HashingVectorizer(
    n_features=4096, token_pattern=r"\w+|[^\w\s]", lowercase=False, binary=True, norm=None, dtype=np.float32
)
_SIDE, _PROFILE, _TEXTURE_SIDE, _LONGEST_VECTOR = 32, 256, 4, 4096


class Reading(NamedTuple):
    """How well some variables can be read from inputs that the reader was not fitted on.

    `predict` and `strength` are for the variable that is read best, which is number `best`.
    """

    strength: float  # a correlation
    significant: bool
    best: int
    predict: Callable[[np.ndarray], np.ndarray]


class Describer:
    """Turns inputs into rows of numbers. A user's `reader` may first say what to look at."""

    def __init__(self, inputs: Inputs, reader: Callable[[Any], Any] | None) -> None:
        self.inputs, self.reader = inputs, reader
        self._grid: tuple[int, ...] = ()

    def __call__(self, items: list[Any]) -> np.ndarray:
        if self.reader is not None:
            items = self._read(items)
        if isinstance(items[0], str):
            return _WORDS.transform(items).toarray()
        if is_image(items[0]):
            pictures = [as_picture(item) for item in items]
            runs = groupby(pictures, key=lambda picture: picture.shape)
            return np.vstack([self._of_images(np.array(list(run), "float32")) for _, run in runs])
        vectors = [as_array(item).astype("float32").reshape(1, -1) for item in items]
        self._grid = self._grid or (min(vectors[0].size, _LONGEST_VECTOR),)
        return np.vstack([_pooled(vector, self._grid) for vector in vectors])

    def _read(self, items: list[Any]) -> list[Any]:
        assert self.reader
        try:
            with exit_is_failure():
                answers = list(self.reader(self.inputs.batch(items)))
        except Exception as error:
            raise UlibError(
                f"The reader failed with {type(error).__name__}: {error}. It is called as reader(inputs), "
                "and returns a guess of the target, or some numbers, for each input."
            ) from error
        if len(answers) != len(items):
            raise UlibError(f"The reader gave {len(answers)} answers for {len(items)} inputs. Give one each.")
        return answers

    def _of_images(self, pixels: np.ndarray) -> np.ndarray:
        """A thumbnail, the mean of each row and column, and the texture that a thumbnail would lose."""
        self._grid = self._grid or pixels.shape[1:]
        height, width, channels = self._grid
        parts = [
            _pooled(pixels, (min(height, _SIDE), min(width, _SIDE), channels)),
            _pooled(pixels, (min(height, _PROFILE), 1, 1)),
            _pooled(pixels, (1, min(width, _PROFILE), 1)),
        ]
        textures = [pixels - pixels.mean(axis=(1, 2, 3), keepdims=True)]
        for axis in (1, 2):
            textures += [np.diff(pixels, order, axis) for order in (1, 2) if self._grid[axis - 1] > order]
        for texture in textures:
            parts += [_pooled(abs(texture), (side, side, 1)) for side in (1, _TEXTURE_SIDE)]
        return np.hstack(parts)


def read(features: np.ndarray, variables: np.ndarray, level: float) -> Reading:
    """Fit a ridge regression on the first half of the rows, and judge it on the second.

    `variables` has one variable in each row, and one column for each row of `features`.
    """
    half = len(features) // 2
    spread = features[:half].std(axis=0)
    scale = spread + 0.1 * spread.mean() + 1e-9  # so that a rare word or a still pixel is not blown up
    ridge = RidgeCV(np.logspace(0, 6, 7), alpha_per_target=True)
    ridge.fit((features[:half] / scale).astype(float), variables.T[:half])

    def predict(rows: np.ndarray) -> np.ndarray:
        return ridge.predict(rows / scale).reshape(len(rows), -1).T

    pairs = zip(predict(features[half:]), variables[:, half:], strict=True)
    strengths = [_correlation(guess, truth) for guess, truth in pairs]
    best = int(np.argmax(strengths))
    threshold = ndtri(1 - level / len(variables)) / np.sqrt(len(features) - half)
    return Reading(strengths[best], bool(strengths[best] > threshold), best, lambda rows: predict(rows)[best])


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if min(first.std(), second.std()) > 1e-6 else 0.0


def _pooled(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For each item of a batch, the means over a grid of cells with this shape, as one row."""
    for axis, cells in enumerate(shape, start=1):
        if cells != array.shape[axis]:
            starts = np.arange(cells) * array.shape[axis] // cells
            sizes = np.diff(starts, append=array.shape[axis]).clip(min=1).astype("float32")
            sums = np.add.reduceat(array, starts, axis=axis)
            array = (sums.swapaxes(axis, -1) / sizes).swapaxes(axis, -1)
    return array.reshape(len(array), -1)
