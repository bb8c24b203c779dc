"""What a fleet of models said about each example before and after unlearning: the input of every attack."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ulib.data.npz import NO_OBJECTS, open_npz
from ulib.data.tables import read_table
from ulib.errors import UlibError, unknown
from ulib.files import write_atomically
from ulib.membership.evidence.roles import FORGET, OUT, RETAIN, UNOBSERVED, check_names, check_size
from ulib.membership.evidence.table import arrays_from_table
from ulib.report import Pseudonyms

FORMAT = 1
SIGNALS = ("logit", "log_prob", "score")

# m: models, e: examples, c: classes, r: references, v: views.
_AXES = {
    "original": "me",
    "unlearned": "me",
    "role": "me",
    "retrained": "me",
    "example_id": "e",
    "label": "e",
    "group": "m",
    "original_probs": "mec",
    "unlearned_probs": "mec",
    "accuracy": "m",
    "retrained_accuracy": "m",
    "person": "e",
    "reference": "re",
    "reference_accuracy": "r",
    "canary": "e",
    "view": "v",
    "reference_views": "rev",
    "original_views": "mev",
    "unlearned_views": "mev",
}
_REQUIRED = ("original", "unlearned", "role")
_NAMES = ("example_id", "label", "group", "person", "view")
_TOGETHER = [
    ("original_probs", "unlearned_probs"),
    ("view", "reference_views", "original_views", "unlearned_views"),
]
_AXIS_NAMES = {"m": "models", "e": "examples", "c": "classes", "r": "references", "v": "views"}


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """Signals of many models on many examples, before and after unlearning.

    Attributes:
        original: `[models, examples]`, the signal before unlearning. Higher means more confident.
        unlearned: The same after unlearning.
        role: What each model did with each example: `OUT` (0, never trained on), `RETAIN` (1),
            `FORGET` (2), or `UNOBSERVED` (−1, where the signals are ignored and may be NaN).
        signal: `logit` for log(p / (1 − p)), `log_prob` for log p, or any other `score`.
        retrained: The signal of models trained on the retained examples alone, from independent seeds.
        example_id: A name for each example.
        label: The class of each example.
        group: A name for each model. Models with the same one are held out and resampled together.
        original_probs: `[models, examples, classes]`, the posteriors before unlearning.
        unlearned_probs: The same after unlearning.
        accuracy: Test accuracy of each unlearned model, from 0 to 1.
        retrained_accuracy: Test accuracy of each retrained model.
        person: Whose each example is. A person's examples share their role, and count as one.
        reference: `[references, examples]`, the signal of models that trained on none of the examples. It
            marks an audit of few trainings: all models retain the same rows, and a fair coin chose each role.
        reference_accuracy: Test accuracy of each reference.
        canary: Which examples were planted.
        view: The names of further readings of each example.
        reference_views: `[references, examples, views]`, those readings.
        original_views: `[models, examples, views]`, before unlearning.
        unlearned_views: The same after unlearning.
    """

    original: np.ndarray
    unlearned: np.ndarray
    role: np.ndarray
    signal: str = "score"
    retrained: np.ndarray | None = None
    example_id: np.ndarray | None = None
    label: np.ndarray | None = None
    group: np.ndarray | None = None
    original_probs: np.ndarray | None = None
    unlearned_probs: np.ndarray | None = None
    accuracy: np.ndarray | None = None
    retrained_accuracy: np.ndarray | None = None
    person: np.ndarray | None = None
    reference: np.ndarray | None = None
    reference_accuracy: np.ndarray | None = None
    canary: np.ndarray | None = None
    view: np.ndarray | None = None
    reference_views: np.ndarray | None = None
    original_views: np.ndarray | None = None
    unlearned_views: np.ndarray | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "signal", str(self.signal))
        if self.signal not in SIGNALS:
            raise unknown("signal", self.signal, SIGNALS)
        sizes: dict[str, int] = {}
        for name in _AXES:
            if name in _REQUIRED or getattr(self, name) is not None:
                array = _as_array(name, getattr(self, name))
                _check_shape(name, array, sizes)
                object.__setattr__(self, name, array)
        check_size(self.models, self.examples)
        self._check_values()

    @property
    def models(self) -> int:
        """The number of models."""
        return self.role.shape[0]

    @property
    def examples(self) -> int:
        """The number of examples."""
        return self.role.shape[1]

    def subset(
        self, *, models: ArrayLike | slice | None = None, examples: ArrayLike | slice | None = None
    ) -> "Evidence":
        """The evidence on some models and examples, each given as positions, a mask or a slice."""
        picks = {"m": models, "e": examples}
        arrays = self._arrays()
        for name in arrays:
            for position, axis in enumerate(_AXES[name]):
                if picks.get(axis) is not None:
                    kept = positions(picks[axis], arrays[name].shape[position], _AXIS_NAMES[axis])
                    arrays[name] = arrays[name].take(kept, axis=position)
        return replace(self, **arrays)

    def units(
        self, chosen: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The people among some examples, or else the examples, and what averages axis 1 over each."""
        if self.person is None:
            names = np.arange(self.examples) if self.example_id is None else self.example_id
            return names[chosen], np.asarray
        # People come in their order of appearance, not of their names, so that pseudonyms change no result.
        whose, names = pd.factorize(self.person[chosen])
        order = np.argsort(whose, kind="stable")
        _, starts, counts = np.unique(whose[order], return_index=True, return_counts=True)

        def mean(values: np.ndarray) -> np.ndarray:
            return (np.add.reduceat(values.T[..., order, :], starts, -2, float) / counts[:, None]).T

        return names, mean

    def save(self, path: str | os.PathLike[str], *, names: bool = False) -> Path:
        """Write an `.npz` file, without pickle, and return its path. People get pseudonyms unless `names`."""
        file = Path(path)
        if file.suffix.lower() != ".npz":
            raise UlibError(f"Evidence is saved as NumPy arrays, so name the file {file.stem}.npz.")
        write_atomically(file, self.to_bytes(names=names))
        return file

    def to_bytes(self, *, names: bool = False) -> bytes:
        """The file that `save` writes."""
        arrays = self._arrays()
        if not names:
            arrays |= self._pseudonyms()
        buffer = io.BytesIO()
        np.savez_compressed(buffer, format=FORMAT, signal=self.signal, **arrays)
        return buffer.getvalue()

    @classmethod
    def load(cls, path: str | os.PathLike[str], **reading: Any) -> "Evidence":
        """Read an `.npz` file, or a table with the columns `model, example, role, original, unlearned`.

        A table takes the options of `ulib.data.read_table`.
        """
        file = Path(path).expanduser()
        if not file.is_file():
            raise UlibError(f"There is no file {file}. Give the path of an .npz file or a table.")
        if file.suffix.lower() in (".npz", ".npy"):
            return cls(**_read_arrays(file))

        return cls(**arrays_from_table(read_table(file, **reading)))

    def __repr__(self) -> str:
        optional = [field.name for field in fields(self)[4:] if getattr(self, field.name) is not None]
        extras = f", with {', '.join(optional)}" if optional else ""
        return f"Evidence({self.models} models × {self.examples} examples, signal {self.signal}{extras})"

    def _arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _AXES if getattr(self, name) is not None}

    def _pseudonyms(self) -> dict[str, np.ndarray]:
        """The arrays that may name people, numbered as a saved report numbers them."""
        pseudonyms = Pseudonyms(() if self.person is None else self.person)
        arrays = {}
        if self.person is not None:
            arrays["person"] = pseudonyms.of(self.person)
        if self.example_id is not None:
            arrays["example_id"] = np.array(pseudonyms.in_data(self.example_id))
        return arrays

    def _check_values(self) -> None:
        arrays = self._arrays()
        queried = (self.role == OUT) | (self.role == FORGET)
        for name, array in arrays.items():
            if _AXES[name].startswith("me") and name != "role":
                missing = np.isnan(array).reshape(*self.role.shape, -1).any(axis=2) & queried
                if missing.any():
                    model, example = np.argwhere(missing)[0]
                    raise UlibError(
                        f"{name} is NaN for model {model}, example {example} ({missing.sum():,} such cells). "
                        "Give a cell without a measurement the role -1, and leave out models that diverged."
                    )
            if name.endswith(("_probs", "accuracy")) and ((array < -1e-3) | (array > 1 + 1e-3)).any():
                raise UlibError(f"{name} must hold fractions from 0 to 1, not logits or percentages.")
            if _AXES[name].startswith("re") and (np.isnan(array).any() or not len(array)):
                raise UlibError(f"{name} has gaps. Every reference must be read on every example.")
        for names in _TOGETHER:
            if 0 < len(arrays.keys() & names) < len(names):
                raise UlibError(
                    f"Give {'both ' * (len(names) == 2)}{' and '.join(names)}, or "
                    f"{'neither' if len(names) == 2 else 'none'}."
                )
        if self.signal == "log_prob" and (self.unlearned[queried] > 1e-3).any():
            raise UlibError(
                "A log_prob signal cannot be positive. If these are losses, store minus the loss."
            )


def positions(chosen: Any, count: int, what: str) -> np.ndarray:
    """Positions, a mask or a slice, as positions among `count`."""
    try:
        if not isinstance(chosen, slice):
            chosen = np.asarray(chosen) if len(chosen) else slice(0)
        return np.arange(count)[chosen].ravel()
    except (IndexError, TypeError) as error:
        raise UlibError(
            f"Choose among the {count} {what} by positions, a mask or a slice: {error}."
        ) from error


def _as_array(name: str, values: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    try:
        array = np.asarray(values)
        if name in _NAMES:
            return array.astype(str) if array.dtype.kind in "OS" else array
        if name == "role":
            return _as_roles(array)
        if name == "canary":
            return array.astype(float).astype(bool)
        if array.dtype.kind == "c":
            raise TypeError("it is complex")
        return array.astype(np.float32 if name.endswith("_probs") else np.float64, copy=False)
    except UlibError:
        raise
    except (ValueError, TypeError) as error:
        raise UlibError(f"{name} must be a rectangular array of numbers: {error}.") from error


def _as_roles(array: np.ndarray) -> np.ndarray:
    valid = np.isin(array, (OUT, RETAIN, FORGET, UNOBSERVED)) & (array.dtype.kind in "iuf")
    if not valid.all():
        raise UlibError(
            f"role holds {array[~valid].tolist()[0]!r}. Use 0 for never trained on, 1 for retained, "
            "2 for forgotten and -1 for not observed."
        )
    return array.astype(np.int8, copy=False)


def _check_shape(name: str, array: np.ndarray, sizes: dict[str, int]) -> None:
    axes = _AXES[name]
    if array.ndim != len(axes) or array.shape != tuple(map(sizes.setdefault, axes, array.shape)):
        expected = ", ".join(f"{sizes.get(axis, '')} {_AXIS_NAMES[axis]}".strip() for axis in axes)
        raise UlibError(f"{name} must have the shape [{expected}], not {list(array.shape)}.")


def _read_arrays(file: Path) -> dict[str, Any]:
    advice = f"Save it with numpy.savez, as arrays of numbers or strings. {NO_OBJECTS}"
    with open_npz(file, gigabytes=8, advice=advice) as saved:
        stored = {key.strip().lower(): key for key in saved}
        known = [name for name in (*_AXES, "signal", "format") if name in stored]
        arrays: dict[str, Any] = {name: saved[stored[name]] for name in known}
    version = np.ravel(arrays.pop("format", FORMAT)).tolist()
    if version != [FORMAT]:
        raise UlibError(f"{file} has format {version}, and this ulib reads format {FORMAT}. Upgrade ulib.")
    check_names(list(stored), _REQUIRED, (*_AXES, "signal", "format"), "array")
    if "signal" in arrays:
        arrays["signal"] = "".join(np.ravel(arrays["signal"]).astype(str)[:3]).lower()
    return arrays
