"""A fleet of any task's models. Only their readings are stored, so no model is ever pickled to disk."""

import copy
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ulib.fleet import Compute, Method, Shadow, derive_seed
from ulib.fleet.caching import Reuse, recall, remember
from ulib.fleet.fingerprint import fingerprint
from ulib.fleet.rehearsal import Rehearsal, sample, training_key
from ulib.fleet.seeds import seeded
from ulib.fleet.store import Arrays
from ulib.report import progress

if TYPE_CHECKING:
    from ulib.tasks.task import Task

_REHEARSED_ROWS = 200
Reader = Callable[["Task", Any, np.ndarray, np.ndarray], Arrays]


def read_signal(task: "Task", model: Any, rows: np.ndarray, retained: np.ndarray) -> Arrays:
    return task.read(model, *task.examples(rows))


def read_views(targets: int, task: "Task", model: Any, rows: np.ndarray, retained: np.ndarray) -> Arrays:
    views = task.look(model, task.examples(rows[:targets]), task.examples(retained))
    return read_signal(task, model, rows, retained) | {f"view {name}": view for name, view in views.items()}


@dataclass
class _Context:
    """What `Context` is to a network's unlearning function."""

    task: "Task"
    seed: int
    _built: int = 0
    _records: dict[str, float] = field(default_factory=dict)

    def fresh_model(self) -> Any:
        self._built += 1
        return self.task.factory()

    def train(self, model: Any, examples: tuple[Any, Any]) -> Any:
        trained = self.task.fit(model, *examples, derive_seed(self.seed, self._built) % 2**31)
        return model if trained is None else trained

    def record(self, name: str, value: float) -> None:
        self._records[name] = value


class PlainFleet:
    """`Fleet.observe`, by a task's own `fit` and `read`. A job is one original and all its methods."""

    def __init__(self, task: "Task", validation: np.ndarray, compute: Compute) -> None:
        self.task, self.data, self.validation, self.compute = task, task.data, validation, compute
        with seeded(0):
            parts = _observe, task, task.factory(), validation
        rehearsal = Rehearsal(_rehearse, sample(task.data, validation, _REHEARSED_ROWS))
        self._key, doubt = training_key(parts, task.options.cache_key, rehearsal, task, compute)
        self.reuse = Reuse(doubt)

    def train(self, shadows: Sequence[Shadow]) -> None:
        """Nothing can be trained ahead, since no model is kept."""

    def observe(
        self, shadows: Sequence[Shadow], methods: Sequence[Method | None], rows: np.ndarray, read: Reader
    ) -> list[Arrays]:
        common = fingerprint(self._key, rows, read)
        keys = {
            (s, m): fingerprint(common, shadow, method)
            for s, shadow in enumerate(shadows)
            for m, method in enumerate(methods)
            if method is None or method.builtin
        }
        for (s, m), key in keys.items():
            self.reuse.met(self._model(shadows[s], methods[m]), key)
        found = {place: stored for place, key in keys.items() if (stored := recall(key)) is not None}
        missing = [[m for m in range(len(methods)) if (s, m) not in found] for s in range(len(shadows))]
        due = [s for s in range(len(shadows)) if missing[s]]
        jobs = [(shadows[s], [methods[m] for m in missing[s]]) for s in due]
        what = f"Readings: {type(self.task).__name__} on {self.data.name} ({self._key.digest[:6]})"
        finished = self.compute.map(_observe, (self.task, rows, self.validation, read), jobs)
        for done, readings in progress(finished, "Training", len(jobs)):
            self.reuse.made(self._model(shadows[due[done]], None))
            for m, reading in zip(missing[due[done]], readings, strict=True):
                found[due[done], m] = reading
                if (due[done], m) in keys:
                    remember(keys[due[done], m], reading, what)
        return [
            {name: np.stack([found[s, m][name][None] for s in range(len(shadows))]) for name in found[0, m]}
            for m in range(len(methods))
        ]

    def _model(self, shadow: Shadow, method: Method | None) -> Hashable:
        original = fingerprint(self._key, shadow)
        if method is None or method.name == "identity":
            return original
        return original, method.name, method.stream


def _rehearse(task: "Task", rows: np.ndarray) -> Any:
    """The readings of two small models. An untrained one cannot be read, so it is these that must differ."""
    signals = []
    for part in (rows, rows[::2]):
        with seeded(0):
            context = _Context(task, 0)
            model = context.train(context.fresh_model(), task.examples(part))
            signals.append(np.asarray(read_signal(task, model, rows, part)["signal"]))
    return None if np.array_equal(signals[0], signals[1], equal_nan=True) else signals


def _observe(
    shared: tuple["Task", np.ndarray, np.ndarray, Reader], job: tuple[Shadow, Sequence[Method | None]]
) -> list[Arrays]:
    (task, rows, validation, read), (shadow, methods) = shared, job
    context, results = _Context(task, shadow.seed), []
    with seeded(shadow.seed):
        original = context.train(context.fresh_model(), task.examples(shadow.remaining(0)))
    for method in methods:
        model, measures = original, {}
        if method is not None:
            context, model = _Context(task, derive_seed(shadow.seed, 1, method.stream)), copy.deepcopy(model)
            start = time.process_time()
            with seeded(context.seed):
                for served, request in enumerate(shadow.requests):
                    parts = map(task.examples, (shadow.remaining(served + 1), request, validation))
                    model = method.apply(model, *parts, context=context)
            measures = {**context._records, "seconds": time.process_time() - start}
        reading = read(task, model, rows, shadow.retain)
        results.append({name: np.asarray(values) for name, values in {**reading, **measures}.items()})
    return results
