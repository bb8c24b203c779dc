"""What a model holds, as digests, so that a part can be recognised wherever it was moved to.

An attack sees only a model's answers. A model that still holds its old vocabulary, or the whole old network
as an attribute, may answer like a retrained one, and yet gives the data to anyone who opens its file.
"""

import hashlib
import logging
import re
import types
from collections import deque
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from torch import nn

Parts = dict[str, str]  # a digest for each path, such as "steps[0][1].vocabulary_"

# Two honest trainings can agree by chance on a few small numbers, such as a count of iterations.
_FEWEST_FRACTIONS, _FEWEST_WHOLE_NUMBERS, _FEWEST_FLAGS, _FEWEST_CHARACTERS = 2, 8, 256, 256
_SAMPLED = 4096
_NO_PART_OF_A_MODEL = (type, types.ModuleType, types.CodeType, logging.Logger, type(None), Real)
_FITTED = re.compile(r"[a-zA-Z0-9]_($|[.\[])")  # scikit-learn's names end in an underscore


def parts_of(model: Any) -> Parts:
    """A digest of each tensor, array and vocabulary that can be reached from `model`."""
    digests = {path: _digest(value) for path, value in _contents(model)}
    return {path: digest for path, digest in digests.items() if digest}


def kept_parts(unlearned: Parts, original: Parts, twin: Parts, *clean: Parts) -> list[str]:
    """The paths in `unlearned` of what the original learned from the forgotten examples.

    Such a part equals one of the original's, and would have come out differently without those examples.

    Args:
        twin: Of a model that was trained with the original's seed, without the forgotten examples.
        clean: Of any other models that never saw them.
    """
    learned = set(original.values()).difference(*(parts.values() for parts in (twin, *clean)))
    return [path for path, digest in unlearned.items() if digest in learned]


def fixed_weights(one: Any, other: Any) -> list[str]:
    """The paths of the weights that two untrained models share, although their seeds differ."""
    theirs = set(parts_of(other).values())
    return [path for path, value in _contents(one) if _is_weights(path, value) and _digest(value) in theirs]


def _is_weights(path: str, value: Any) -> bool:
    """Buffers and settings are the same for every seed in many models that were never trained."""
    if isinstance(value, torch.Tensor):
        # An identity matrix is a way to initialise, not something learned.
        return isinstance(value, nn.Parameter) and bool((_numbers(value) % 1).any())
    if isinstance(value, np.ndarray) and value.ndim > 1 and value.dtype.kind == "f":
        return True
    return isinstance(value, bytes | bytearray) or bool(_FITTED.search(path))


def _contents(model: Any) -> Iterator[tuple[str, Any]]:
    """Each tensor, array, long text and collection of plain values, with the shortest path to it."""
    waiting = deque([("", model)])
    seen: dict[int, Any] = {}  # holding each item keeps its id from being used again
    while waiting:
        path, item = waiting.popleft()
        if id(item) in seen or isinstance(item, _NO_PART_OF_A_MODEL):
            continue
        seen[id(item)] = item
        if isinstance(item, np.ndarray) and item.dtype.hasobject:
            item = item.ravel().tolist()
        if isinstance(item, torch.Tensor | np.ndarray | str | bytes | bytearray) or _is_plain(item):
            yield path.removeprefix(".") or "the model", item
        else:
            waiting.extend((path + step, member) for step, member in _members(item))


def _is_plain(item: Any) -> bool:
    if isinstance(item, Mapping):  # a vocabulary, or a number for each category
        return all(isinstance(value, Real) for value in item.values())
    is_collection = isinstance(item, list | tuple | set | frozenset)
    return is_collection and all(isinstance(value, Real | str) for value in item)


def _members(item: Any) -> list[tuple[str, Any]]:
    """What `item` refers to, each with the step that leads there."""
    if isinstance(item, Mapping):
        # A key may be personal data, and paths appear in reports.
        return [(_step(key, at), value) for at, (key, value) in enumerate(item.items())]
    if isinstance(item, list | tuple | set | frozenset | deque):
        return [(f"[{at}]", value) for at, value in enumerate(item)]
    if isinstance(item, nn.Module):
        attributes = dict(vars(item))
        for registry in ("_parameters", "_buffers", "_modules"):
            attributes |= dict(attributes.pop(registry).items())
        return [(f".{name}", value) for name, value in attributes.items()]
    if isinstance(item, types.FunctionType):
        cells = zip(item.__code__.co_freevars, item.__closure__ or (), strict=True)
        captured = [(f".{name}", cell.cell_contents) for name, cell in cells if cell != types.CellType()]
        return [*captured, (".defaults", item.__defaults__)]
    if isinstance(item, types.MethodType):
        return [("", item.__self__)]
    return _state(item)


def _step(key: Any, position: int) -> str:
    return f".{key}" if isinstance(key, str) and re.fullmatch(r"[\w.]+", key) else f"[{position}]"


def _state(item: Any) -> list[tuple[str, Any]]:
    """What pickling would write, which shows the inside of a compiled object such as a tree or a booster."""
    try:
        reduced = item.__reduce_ex__(4)
    except Exception:  # an object may refuse in any way, and still has its attributes
        reduced = ()
    arguments, state = (*reduced[1:3], None, None)[:2] if isinstance(reduced, tuple) else (None, None)
    return [("", getattr(item, "__dict__", None)), ("", state), (".arguments", arguments)]


def _digest(value: Any) -> str | None:
    """The same whatever the shape, precision or container. None if equal values would prove nothing."""
    if isinstance(value, str | bytes | bytearray):
        content = value.encode(errors="replace") if isinstance(value, str) else value
        return _hashed(content) if len(content) >= _FEWEST_CHARACTERS else None
    if isinstance(value, np.ndarray) and value.dtype.kind in "US":
        value = value.astype(str).ravel().tolist()
    if isinstance(value, Mapping):
        is_index = all(float(number).is_integer() for number in value.values())
        value = set(map(str, value)) if is_index else [*value.values()]
    if not isinstance(value, torch.Tensor | np.ndarray) and any(isinstance(one, str) for one in value):
        words = sorted(set(map(str, value)))
        return _hashed(repr(words).encode()) if len(words) > 1 else None
    numbers = _numbers(sorted(value) if isinstance(value, set | frozenset) else value)
    return _hashed(numbers.data) if _is_distinctive(numbers) else None


def _numbers(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        if nn.parameter.is_lazy(value) or value.is_meta:
            return np.zeros(0, np.float32)
        value = value.detach().dequantize() if value.is_quantized else value.detach().to_dense()
        value = (value.abs() if value.is_complex() else value).cpu().float().numpy()
    value = np.asarray(value)
    if value.dtype.names:  # a tree's nodes, whose padding bytes are arbitrary
        value = structured_to_unstructured(value, np.float64)
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(value.real, np.float32).ravel()


def _is_distinctive(numbers: np.ndarray) -> bool:
    distinct = np.unique(numbers[:_SAMPLED])
    distinct = distinct[np.isfinite(distinct)]
    if np.count_nonzero(distinct % 1) >= _FEWEST_FRACTIONS or len(distinct) >= _FEWEST_WHOLE_NUMBERS:
        return True
    return len(numbers) >= _FEWEST_FLAGS and bool((numbers != numbers[0]).any())


def _hashed(content: bytes | bytearray | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
