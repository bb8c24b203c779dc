"""Many models trained alike, each once, and then unlearned by any number of methods."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ulib.data.dataset import Dataset
from ulib.errors import UlibError
from ulib.fleet.caching import recall, remember
from ulib.fleet.compute import Compute
from ulib.fleet.fingerprint import Fingerprint, fingerprint
from ulib.fleet.jobs import (
    Method,
    Query,
    Read,
    Setup,
    Shadow,
    Train,
    clock,
    train_originals,
    unlearn_and_read,
)
from ulib.fleet.readings import read_classifier
from ulib.fleet.seeds import derive_seed, seeded
from ulib.fleet.stack import stack_size
from ulib.fleet.store import Arrays
from ulib.fleet.training import Recipe
from ulib.report import progress


class _Job(NamedTuple):
    """Shadows that run as one stack. Without a query they are trained; with one, unlearned and read."""

    shadows: Sequence[Shadow]
    states: Sequence[Arrays] = ()
    method: Method | None = None
    query: Query | None = None


class Fleet:
    """Models from one factory, trained by one function on different rows of one dataset.

    Args:
        train: A `Recipe`, or any `train(model, loader) -> model`.
        validation: Rows that no model trains on, which unlearning methods may consult.
        augment: Shift and flip images while training and unlearning, never while reading.
        stack: How many models run as one computation; by default, as many as suit the model and device.
    """

    def __init__(
        self,
        data: Dataset,
        model_factory: Callable[[], nn.Module],
        train: Train,
        *,
        validation: Sequence[int] | np.ndarray = (),
        batch_size: int = 128,
        augment: bool = False,
        stack: int | None = None,
        compute: Compute | None = None,
    ) -> None:
        if batch_size < 1:
            raise UlibError(f"batch_size must be at least 1, not {batch_size}.")
        if augment and data.x.ndim != 4:
            raise UlibError(f"augment shifts and flips images, which {data.name} does not hold. Turn it off.")
        with seeded(derive_seed(0)):
            model = None if isinstance(model_factory, nn.Module) else model_factory()
        if not isinstance(model, nn.Module):
            raise UlibError(
                "The model factory must be a function that builds a fresh nn.Module, as in `lambda: Net()`."
            )
        self.data, self.validation = data, np.asarray(validation, dtype=np.int64)
        self.compute = compute or Compute.choose()
        device = torch.device(self.compute.device)
        self.stack = stack or stack_size(model, 4 * batch_size * data.x[0].numel(), device)
        self._setup = Setup(data, model_factory, train, batch_size, augment, self.compute.device)
        # The factory counts by the model it makes, so one that loads weights from a file is keyed by them.
        precision = device.type, self.compute.bfloat16
        self._key = fingerprint(train_originals, Setup, data, model, train, batch_size, augment, precision)

    def train(self, shadows: Sequence[Shadow]) -> None:
        """Train and store the originals that are not in the store yet."""
        missing = [shadow for shadow in shadows if recall(self._original_key(shadow)) is None]
        stacks = self._stacks(missing, self.stack if isinstance(self._setup.train, Recipe) else 1)
        jobs = [_Job([missing[position] for position in stack]) for stack in stacks]
        for done, states in progress(self.compute.map(_work, self._setup, jobs), "Training", len(jobs)):
            for shadow, state in zip(jobs[done].shadows, states, strict=True):
                remember(self._original_key(shadow), state)

    def model(self, shadow: Shadow) -> nn.Module:
        """This shadow's original, in evaluation mode."""
        here = replace(self._setup, device=self.compute.local_device)
        return here.original([shadow], [self._state(shadow)]).eval()

    def observe(
        self,
        shadows: Sequence[Shadow],
        methods: Sequence[Method | None],
        rows: np.ndarray,
        read: Read = read_classifier,
    ) -> list[Arrays]:
        """For each method, `read(outputs, y)` on `rows` after each request: `[shadows, requests, rows, ...]`.

        A method also gives `seconds` and whatever it recorded, `[shadows, requests]`. In place of a method,
        None reads the originals, as if after one request.
        """
        query = Query(np.asarray(rows), read, self.validation)
        results: dict[tuple[int, int], Arrays] = {}
        keys: dict[tuple[int, int], Fingerprint] = {}
        work: list[tuple[int, list[int]]] = []
        for m, method in enumerate(methods):
            if method is None or method.builtin:
                common = self._method_key(method, query)
                for s, shadow in enumerate(shadows):
                    keys[m, s] = fingerprint(common, self._original_key(shadow), shadow.requests)
                    if (found := recall(keys[m, s])) is not None:
                        results[m, s] = found
            missing = [s for s in range(len(shadows)) if (m, s) not in results]
            stacks = self._stacks([shadows[s] for s in missing], self._stack_for(method))
            work += [(m, [missing[position] for position in stack]) for stack in stacks]
        self.train([shadows[s] for s in sorted({s for _, members in work for s in members})])

        def job(m: int, members: list[int]) -> _Job:
            chosen = [shadows[s] for s in members]
            return _Job(chosen, [self._state(shadow) for shadow in chosen], methods[m], query)

        finished = self.compute.map(_work, self._setup, _Lazy(job, work))
        for done, readings in progress(finished, "Unlearning" if any(methods) else "Querying", len(work)):
            m, members = work[done]
            for s, reading in zip(members, readings, strict=True):
                results[m, s] = reading
                if (m, s) in keys:
                    remember(keys[m, s], reading)
        return [_gather([results[m, s] for s in range(len(shadows))]) for m in range(len(methods))]

    def estimate_seconds(self, shadow: Shadow, method: Method | None = None) -> float:
        """Roughly what one model costs to train, or to unlearn by `method`, timed on a part of its rows."""
        rows = len(shadow.remaining(0))
        share = min(1, max(2 * self._setup.batch_size, min(rows / 8, 512)) / rows)
        requests = tuple(request[: max(2, round(share * len(request)))] for request in shadow.requests[:1])
        part = Shadow(shadow.seed, shadow.retain[: max(2, round(share * len(shadow.retain)))], requests)
        query = Query(
            part.retain[:2], _nothing, self.validation[: max(2, round(share * len(self.validation)))]
        )
        key = fingerprint(self._key, self._method_key(method, query), part, "seconds")
        if (timed := recall(key)) is None:
            size = min(self._stack_for(method) if method or isinstance(self._setup.train, Recipe) else 1, 8)
            job = _Job([part] * size, (), method, query if method else None)
            timed = next(self.compute.map(_timed, self._setup, [job]))[1]
            if method is None or method.builtin:
                remember(key, timed)
        return float(timed["seconds"]) * rows / len(part.remaining(0))

    def _stack_for(self, method: Method | None) -> int:
        # A built-in may call `train`, and only a recipe is known to suit a stack.
        return (
            self.stack if method is None or (method.builtin and isinstance(self._setup.train, Recipe)) else 1
        )

    def _method_key(self, method: Method | None, query: Query) -> Fingerprint:
        what = method and (method.function, sorted(method.settings.items()), method.stream)
        return fingerprint(unlearn_and_read, what, query)

    def _original_key(self, shadow: Shadow) -> Fingerprint:
        return fingerprint(self._key, int(shadow.seed), shadow.remaining(0))

    def _state(self, shadow: Shadow) -> Arrays:
        while (state := recall(self._original_key(shadow))) is None:
            self.train([shadow])
        return state

    @staticmethod
    def _stacks(shadows: Sequence[Shadow], size: int) -> list[list[int]]:
        """Positions of shadows that can share batches, which takes equal numbers of rows."""
        alike = defaultdict(list)
        for position, shadow in enumerate(shadows):
            alike[len(shadow.retain), *map(len, shadow.requests)].append(position)
        return [same[start : start + size] for same in alike.values() for start in range(0, len(same), size)]


class _Lazy(Sequence[_Job]):
    """Jobs made when a worker is free, so that a fleet's weights are never all in memory."""

    def __init__(self, make: Callable[..., _Job], arguments: Sequence[Iterable[Any]]) -> None:
        self.make, self.arguments = make, arguments

    def __len__(self) -> int:
        return len(self.arguments)

    def __getitem__(self, position: Any) -> Any:
        return self.make(*self.arguments[position])


def _work(setup: Setup, job: _Job) -> list[Arrays]:
    """Do a job, in halves if the stack does not fit the device's memory."""
    try:
        if job.query is None:
            return train_originals(setup, job.shadows)
        return unlearn_and_read(setup, job.shadows, job.states, job.method, job.query)
    except torch.OutOfMemoryError as error:
        if len(job.shadows) == 1:
            raise UlibError(
                f"One model does not fit in the memory of {setup.device}. Lower batch_size."
            ) from error
    torch.cuda.empty_cache()
    halves = slice(len(job.shadows) // 2), slice(len(job.shadows) // 2, None)
    parts = [job._replace(shadows=job.shadows[half], states=job.states[half]) for half in halves]
    return [result for part in parts for result in _work(setup, part)]


def _timed(setup: Setup, job: _Job) -> Arrays:
    torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports for seconds
    start = clock(setup.device)
    _work(setup, job)
    return {"seconds": np.array((clock(setup.device) - start) / len(job.shadows))}


def _nothing(outputs: Any, y: torch.Tensor) -> dict[str, torch.Tensor]:
    return {"y": y}


def _gather(results: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([result[name] for result in results]) for name in results[0]}
