"""What was read from models: the one result of a fleet, and of a model that already exists."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ulib.errors import UlibError
from ulib.fleet.parts import Parts
from ulib.fleet.store import Arrays

_GROUPS = ("scores", "views", "measures")


@dataclass(frozen=True, eq=False)
class Readings:
    """Several models' answers about the same rows. The first axis of every array is the model.

    Attributes:
        signal: `[models, rows]`, higher the surer a model is of an example.
        correct: `[models, rows]`, from 0 to 1.
        probs: `[models, rows, classes]`, a classifier's probabilities.
        scores: `[models, rows]` by name: whatever else the task reads of each example.
        views: `[models, viewed rows]` by name: other ways to look for a trace, such as after relearning.
            A view that cannot apply to these models is absent.
        measures: `[models]` by name: an unlearning method's `seconds`, and whatever it recorded.
        parts: For each model, if they were asked for, the digests of what it holds. See `kept_parts`.
    """

    signal: np.ndarray
    correct: np.ndarray
    probs: np.ndarray | None = None
    scores: Arrays = field(default_factory=dict)
    views: Arrays = field(default_factory=dict)
    measures: Arrays = field(default_factory=dict)
    parts: tuple[Parts, ...] = ()

    def __len__(self) -> int:
        return len(self.signal)

    @classmethod
    def of(cls, found: Mapping[str, Any], views: Mapping[str, Any] | None = None) -> "Readings":
        """One model's readings, from what a task's `read` and `look` return."""
        if not isinstance(found, Mapping) or not {"signal", "correct"} <= found.keys():
            raise UlibError('read must return a dictionary with the arrays "signal" and "correct".')
        arrays = {name: np.asarray(values)[None] for name, values in found.items()}
        return cls(
            signal=arrays.pop("signal"),
            correct=arrays.pop("correct"),
            probs=arrays.pop("probs", None),
            scores=arrays,
            views={name: np.asarray(values)[None] for name, values in (views or {}).items()},
        )

    @classmethod
    def join(cls, several: Sequence["Readings"]) -> "Readings":
        """The models of each, one after another. Only what all of them have is kept."""
        each = [readings._flat() for readings in several]
        shared = [name for name in each[0] if all(name in arrays for arrays in each)]
        joined = {name: np.concatenate([arrays[name] for arrays in each]) for name in shared}
        complete = all(readings.parts for readings in several)
        return cls._nested(joined, [parts for one in several for parts in one.parts] if complete else [])

    def take(self, models: Sequence[int] | np.ndarray | slice) -> "Readings":
        """The readings of the models at these positions."""
        chosen = np.arange(len(self))[models if isinstance(models, slice) else np.asarray(models)]
        parts = [self.parts[model] for model in chosen] if self.parts else []
        return self._nested({name: array[chosen] for name, array in self._flat().items()}, parts)

    def log_loss(self, signal: str) -> np.ndarray | None:
        """Each example's log loss, given the task's kind of `signal`. A plain `score` has none."""
        if signal == "logit":
            return np.logaddexp(0, -self.signal)
        return -self.signal if signal == "log_prob" else None

    def to_arrays(self) -> Arrays:
        """The form in which the store keeps them."""
        return self._flat() | {"parts": np.frombuffer(json.dumps(self.parts).encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Readings":
        return cls._nested(arrays, json.loads(arrays["parts"].tobytes()))

    def _flat(self) -> Arrays:
        arrays = {"signal": self.signal, "correct": self.correct}
        if self.probs is not None:
            arrays["probs"] = self.probs
        for group in _GROUPS:
            arrays |= {f"{group}/{name}": array for name, array in getattr(self, group).items()}
        return arrays

    @classmethod
    def _nested(cls, arrays: Arrays, parts: Sequence[Parts]) -> "Readings":
        scores, views, measures = (under(group, arrays) for group in _GROUPS)
        probs = arrays.get("probs")
        return cls(arrays["signal"], arrays["correct"], probs, scores, views, measures, tuple(parts))


def under(group: str, arrays: Arrays) -> Arrays:
    """The arrays that are named `group/name`, by name. They are sorted, as the store keeps no order."""
    prefix = f"{group}/"
    return {name.removeprefix(prefix): arrays[name] for name in sorted(arrays) if name.startswith(prefix)}
