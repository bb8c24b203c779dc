"""The arrays that evidence may hold: their shapes and types, and reading them from a file."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ulib.data.npz import NO_OBJECTS, open_npz
from ulib.errors import UlibError
from ulib.membership.evidence.roles import FORGET, OUT, RETAIN, UNOBSERVED, check_names
from ulib.report import Rule

FORMAT = 1

# m: models, e: examples, c: classes, r: references, v: views.
AXES = {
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
    "original_accuracy": "m",
    "small_role": "e",
    "small_original": "e",
    "small_unlearned": "e",
}
_TEXTS = ("signal", "design", "checks")
REQUIRED = ("original", "unlearned", "role")
_NAMES = ("example_id", "label", "group", "person", "view")
AXIS_NAMES = {"m": "models", "e": "examples", "c": "classes", "r": "references", "v": "views"}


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


def as_array(name: str, values: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    try:
        array = np.asarray(values)
        if name in _NAMES:
            return array.astype(str) if array.dtype.kind in "OS" else array
        if name.endswith("role"):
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


def check_shape(name: str, array: np.ndarray, sizes: dict[str, int]) -> None:
    axes = AXES[name]
    if array.ndim != len(axes) or array.shape != tuple(map(sizes.setdefault, axes, array.shape)):
        expected = ", ".join(f"{sizes.get(axis, '')} {AXIS_NAMES[axis]}".strip() for axis in axes)
        raise UlibError(f"{name} must have the shape [{expected}], not {list(array.shape)}.")


def read_arrays(file: Path) -> dict[str, Any]:
    advice = f"Save it with numpy.savez, as arrays of numbers or strings. {NO_OBJECTS}"
    with open_npz(file, gigabytes=8, advice=advice) as saved:
        stored = {key.strip().lower(): key for key in saved}
        known = [name for name in (*AXES, *_TEXTS, "format") if name in stored]
        arrays: dict[str, Any] = {name: saved[stored[name]] for name in known}
    version = np.ravel(arrays.pop("format", FORMAT)).tolist()
    if version != [FORMAT]:
        raise UlibError(f"{file} has format {version}, and this ulib reads format {FORMAT}. Upgrade ulib.")
    check_names(list(stored), REQUIRED, (*AXES, *_TEXTS, "format"), "array")
    for name in arrays.keys() & {"signal", "design"}:
        arrays[name] = "".join(np.ravel(arrays[name]).astype(str)[:3]).lower()
    try:
        arrays["checks"] = tuple(Rule(**rule) for rule in json.loads(str(arrays.get("checks", "[]"))))
    except (ValueError, TypeError) as error:
        raise UlibError(f"The array `checks` of {file} is not one that ulib wrote. Remove it.") from error
    return arrays
