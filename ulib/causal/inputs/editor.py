"""Calling the user's editor, and refusing what it should not return."""

from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from ulib.causal.inputs.items import Inputs, as_array, is_tensor
from ulib.errors import UlibError, exit_is_failure

EditFunction = Callable[[Any, pd.DataFrame, pd.DataFrame], Any]
_CONTRACT = "`edit(inputs, old, new)` must return the whole batch, with each input in the form that it had."


def edited(
    edit: EditFunction, inputs: Inputs, items: list[Any], old: pd.DataFrame, new: pd.DataFrame
) -> list[Any]:
    """The `items` as they would be with the attributes `new` in place of `old`."""
    try:
        with exit_is_failure():
            answer = edit(inputs.batch(items), old.copy(), new.copy())
    except Exception as error:
        raise UlibError(
            f"The editor failed on a batch of {len(items)} inputs, with {type(error).__name__}: {error}. It "
            "is called as edit(inputs, old, new), where old and new are DataFrames with the columns "
            f"{[*old]}."
        ) from error
    if not isinstance(answer, Iterable) or isinstance(answer, str | Mapping | pd.DataFrame):
        raise UlibError(f"The editor returned {type(answer).__name__}. {_CONTRACT}")
    results = list(answer)
    if len(results) != len(items):
        raise UlibError(f"The editor returned {len(results)} inputs for a batch of {len(items)}. {_CONTRACT}")
    return [_in_form_of(item, result) for item, result in zip(items, results, strict=True)]


def _in_form_of(item: Any, result: Any) -> Any:
    if _described(result) != _described(item):
        raise UlibError(f"The editor returned {_described(result)} for {_described(item)}. {_CONTRACT}")
    if isinstance(item, str):
        return str(result)
    if not np.isfinite(as_array(result)).all():
        raise UlibError("The editor returned an input with NaN or infinite values. Make it return numbers.")
    if is_tensor(item):
        result = import_module("torch").as_tensor(result, device=item.device)
        return result.to(item.dtype) if item.is_floating_point() else result
    if isinstance(item, np.ndarray):
        return as_array(result).astype(item.dtype) if item.dtype.kind == "f" else as_array(result)
    return result


def _described(item: Any) -> str:
    if isinstance(item, str):
        return "a text"
    if hasattr(item, "getbands"):
        return f"a {item.width}×{item.height} PIL image in mode {item.mode}"
    if hasattr(item, "shape") or isinstance(item, list | tuple):
        return f"an array of shape {tuple(np.shape(item))}"
    return f"a value of type {type(item).__name__}"
