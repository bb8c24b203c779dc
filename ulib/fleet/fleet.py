"""Many models trained alike, each once, and then unlearned by any number of methods."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ulib.data.dataset import Dataset
from ulib.errors import UlibError
from ulib.fleet.caching import Cache, Reuse
from ulib.fleet.compute import Compute
from ulib.fleet.dependencies import Dependencies
from ulib.fleet.fingerprint import Fingerprint, fingerprint
from ulib.fleet.jobs import (
    Measure,
    Method,
    Query,
    Read,
    Shadow,
    StoresWeights,
    Train,
    Trainer,
    clock,
    initial_seeds,
    train_originals,
    unlearn_and_read,
)
from ulib.fleet.networks import NetworkTrainer
from ulib.fleet.readings import Readings, under
from ulib.fleet.rehearsal import training_key
from ulib.fleet.store import Arrays, Scratch
from ulib.report import progress

Rows = Sequence[int] | np.ndarray
_Rounds = list[Readings]  # after each request in turn
_Place = tuple[int, int]  # the positions of a shadow and of a method


class _Job(NamedTuple):
    """Shadows that run as one stack. Without a query they are trained; with one, unlearned and read."""

    shadows: Sequence[Shadow]
    weights: Sequence[Arrays] = ()
    methods: Sequence[Method | None] = ()
    query: Query | None = None


class Fleet:
    """Models from one factory, trained by one function on different rows of one dataset.

    Args:
        train: A `Recipe`, or any `train(model, loader) -> model`.
        validation: Rows that no model trains on, which unlearning methods may consult.
        augment: Shift and flip images while training and unlearning, never while reading.
        stack: How many models run as one computation; by default, as many as suit the model and device.
        cache_key: Plain data that changes when training does in a way that only you know of. The key of the
            stored models already covers the data, the model, the code, and a brief rehearsal of `train`.
        private: Rows that someone asked to have deleted. A model that trains on one is never stored.

    Attributes:
        reuse: Its `notes()` say how many stored models were reused and from when, and why any are not kept.
    """

    def __init__(
        self,
        data: Dataset,
        model_factory: Callable[[], nn.Module],
        train: Train,
        *,
        validation: Rows = (),
        batch_size: int = 128,
        augment: bool = False,
        stack: int | None = None,
        compute: Compute | None = None,
        cache_key: Any = None,
        private: Rows = (),
    ) -> None:
        compute = compute or Compute.choose()
        trainer = NetworkTrainer(data, model_factory, train, batch_size, augment, compute.device)
        self._start(trainer, compute, Reuse(), validation, stack, cache_key, private)

    @classmethod
    def of(
        cls,
        trainer: Trainer,
        compute: Compute,
        reuse: Reuse,
        *,
        validation: Rows = (),
        stack: int | None = None,
        cache_key: Any = None,
        private: Rows = (),
    ) -> "Fleet":
        """A fleet of any kind of model, as `Task.fleet` makes it. Of other models than networks, it stores
        only readings, so each call of `read` trains the originals that it needs."""
        fleet = cls.__new__(cls)
        fleet._start(trainer, compute, reuse, validation, stack, cache_key, private)
        return fleet

    def _start(
        self,
        trainer: Trainer,
        compute: Compute,
        reuse: Reuse,
        validation: Rows,
        stack: int | None,
        cache_key: Any,
        private: Rows,
    ) -> None:
        self.data, self.compute, self.reuse = trainer.data, compute, reuse
        self.validation = np.asarray(validation, dtype=np.int64)
        self._trainer = trainer
        self._private = np.asarray(private, dtype=np.int64)
        self._stores_weights = isinstance(trainer, StoresWeights)
        self._cache = Cache(compute, trainer, Scratch())
        identity = trainer.identify(self.validation, compute)
        parts = train_originals, identity.parts
        self._key, self._dependencies, doubt = training_key(parts, cache_key, identity.rehearsal, self._cache)
        if doubt:
            reuse.doubt(doubt)
        self.stack = stack or identity.stack_size
        self._what = f"{identity.name} on {self.data.name} ({self._key.digest[:6]})"

    def train(self, shadows: Sequence[Shadow]) -> None:
        """Train and store the originals that are not in the store yet."""
        if not self._stores_weights:
            return
        keys = [self._original_key(shadow) for shadow in shadows]
        entries = [self._cache.entry(key) for key in keys]
        for key, entry in zip(keys, entries, strict=True):
            self.reuse.met(key, entry)
        # Shadows that differ only in their requests share one original.
        missing = sorted({keys.index(key) for key, entry in zip(keys, entries, strict=True) if not entry})
        stacks = _stacks(shadows, missing, self._stack_for(None))
        jobs = [_Job([shadows[position] for position in stack]) for stack in stacks]
        for done, (weights, dependencies) in progress(self._cache.run(_work, jobs), "Training", len(jobs)):
            for position, arrays in zip(stacks[done], weights, strict=True):
                what = f"Models: {self._what}"
                self._cache.put(keys[position], arrays, what, self._dependencies | dependencies)
                self.reuse.made(keys[position])

    def model(self, shadow: Shadow) -> nn.Module:
        """This shadow's original network, in evaluation mode."""
        if not isinstance(self._trainer, NetworkTrainer):
            raise UlibError("Only networks are stored. Use this fleet's `read`.")
        here = replace(self._trainer, device=self.compute.local_device)
        return here.build(initial_seeds([shadow]), [self._weights(shadow)]).eval()

    def read(
        self,
        shadows: Sequence[Shadow],
        methods: Sequence[Method | None],
        rows: np.ndarray,
        *,
        viewed: int = 0,
        read: Read | None = None,
        parts: bool = False,
        measure: Measure | None = None,
    ) -> list[Readings]:
        """For each method, the shadows' readings of `rows` once all their requests have been served.

        Args:
            methods: None stands for the originals. A shadow without a request is among those alone.
            viewed: The first this many rows get the task's views too.
            read: For networks, `read(outputs, y)` gives each example's `signal` and `correct`.
            parts: Read what each model holds, too.
            measure: `measure(trainer, model, shadow)` gives more of each model's `measures`.
        """
        query = Query(np.asarray(rows), self.validation, viewed, read, parts, measure)
        return [rounds[-1] for rounds in self._answer(shadows, methods, query)]

    def read_rounds(
        self, shadows: Sequence[Shadow], methods: Sequence[Method | None], rows: np.ndarray
    ) -> list[list[Readings]]:
        """As `read`, with each method's readings after each request in turn."""
        return self._answer(shadows, methods, Query(np.asarray(rows), self.validation, each_round=True))

    def _answer(
        self, shadows: Sequence[Shadow], methods: Sequence[Method | None], query: Query
    ) -> list[_Rounds]:
        keys = self._reading_keys(shadows, methods, query)
        found: dict[_Place, _Rounds] = {}
        for (s, m), key in keys.items():
            self._count_reuse(shadows[s], methods[m], key)
            if (stored := self._cache.get(key)) is not None:
                found[s, m] = _unpacked(stored)

        work = self._plan(shadows, methods, query, found)
        needed = sorted({s for members, _ in work for s in members})
        self.train([shadows[s] for s in needed])

        def job(members: list[int], applied: list[int]) -> _Job:
            chosen = [shadows[s] for s in members]
            weights = [self._weights(shadow) for shadow in chosen] if self._stores_weights else []
            return _Job(chosen, weights, [methods[m] for m in applied], query)

        finished = self._cache.run(_work, _Lazy(job, work))
        description = "Unlearning" if any(methods) else "Querying" if self._stores_weights else "Training"
        for done, (results, dependencies) in progress(finished, description, len(work)):
            members, applied = work[done]
            for s, of_shadow in zip(members, results, strict=True):
                if not self._stores_weights:
                    self.reuse.made(self._original_key(shadows[s]))
                for m, rounds in zip(applied, of_shadow, strict=True):
                    found[s, m] = rounds
                    if (s, m) in keys:
                        self._store_readings(keys[s, m], rounds, shadows[s], dependencies)

        places = _places(shadows, methods)
        by_method = [[found[s, m] for s, at in places if at == m] for m in range(len(methods))]
        return [[Readings.join(after) for after in zip(*each, strict=True)] for each in by_method]

    def estimate_seconds(self, shadow: Shadow, method: Method | None = None) -> float:
        """Roughly what one model costs to train, or to unlearn by `method`, timed on a part of its rows."""
        rows = len(shadow.remaining(0))
        two_batches = 2 * self._trainer.batch_size if isinstance(self._trainer, NetworkTrainer) else 128
        share = min(1, max(two_batches, min(rows / 8, 512)) / rows)

        def cut(whole: np.ndarray) -> np.ndarray:
            return whole[: max(2, round(share * len(whole)))]

        part = Shadow(shadow.seed, cut(shadow.retain), tuple(map(cut, shadow.requests[:1])))
        query = Query(part.retain[:2], cut(self.validation), read=_nothing)
        key = fingerprint(self._key, _method_key(method, query), part, "seconds")
        if (timed := self._cache.get(key)) is None:
            only_trains = method is None and self._stores_weights
            job = _Job([part] * min(self._stack_for(method), 8), (), [method], None if only_trains else query)
            [(_, timed)] = self.compute.map(_timed, self._trainer, [job])
            if method is None or method.builtin:
                self._cache.put(key, timed, "Timings", {})
        return float(timed["seconds"]) * rows / len(part.remaining(0))

    def _plan(
        self,
        shadows: Sequence[Shadow],
        methods: Sequence[Method | None],
        query: Query,
        found: Iterable[_Place],
    ) -> list[tuple[list[int], list[int]]]:
        """The positions of each job's shadows and methods, for all that has not been `found`."""
        due = set(_places(shadows, methods)).difference(found)
        if not self._stores_weights:  # one job trains an original, and applies every method to it
            sharing = defaultdict(list)
            for s in sorted({s for s, _ in due}):
                sharing[self._original_key(shadows[s]), bool(shadows[s].requests)].append(s)
            return [(same, sorted({m for s, m in due if s in same})) for same in sharing.values()]
        work = []
        # Originals are the quickest to read, so they come last and fill the workers' gaps.
        for m, method in sorted(enumerate(methods), key=lambda pair: pair[1] is None):
            size = 1 if query.needs_one_model else self._stack_for(method)
            missing = sorted(s for s, at in due if at == m)
            work += [(stack, [m]) for stack in _stacks(shadows, missing, size)]
        return work

    def _stack_for(self, method: Method | None) -> int:
        trainer_stacks = isinstance(self._trainer, NetworkTrainer) and self._trainer.stacks
        method_stacks = method is None or (method.builtin and method.stacks)
        return self.stack if trainer_stacks and method_stacks else 1

    def _original_key(self, shadow: Shadow) -> Fingerprint:
        """It is not durable if the shadow trains on a private row, and then neither are its readings."""
        key = fingerprint(self._key, int(shadow.seed), shadow.remaining(0))
        return key._replace(durable=False) if np.isin(shadow.remaining(0), self._private).any() else key

    def _reading_keys(
        self, shadows: Sequence[Shadow], methods: Sequence[Method | None], query: Query
    ) -> dict[_Place, Fingerprint]:
        """A user's method has none, so it runs anew each time."""
        originals = [self._original_key(shadow) for shadow in shadows]
        reader = self._trainer.reader
        stored = {
            m: fingerprint(_method_key(method, query), reader)
            for m, method in enumerate(methods)
            if method is None or method.builtin
        }
        return {
            (s, m): fingerprint(stored[m], originals[s], shadows[s].requests)
            for s, m in _places(shadows, methods)
            if m in stored
        }

    def _count_reuse(self, shadow: Shadow, method: Method | None, readings: Fingerprint) -> None:
        original = self._original_key(shadow)
        if self._stores_weights:
            self.reuse.met(original, self._cache.entry(original))
        is_original = method is None or method.name == "identity"
        model: Hashable = (
            original if is_original or method is None else (original, method.name, method.stream)
        )
        self.reuse.met(model, self._cache.entry(readings))

    def _store_readings(self, key: Fingerprint, rounds: _Rounds, shadow: Shadow, read: Dependencies) -> None:
        """Readings go stale with the original that they came from."""
        original = self._cache.entry(self._original_key(shadow))
        inherited = original.dependencies if original else self._dependencies
        self._cache.put(key, _packed(rounds), f"Readings: {self._what}", {**read, **inherited})

    def _weights(self, shadow: Shadow) -> Arrays:
        key = self._original_key(shadow)
        self.reuse.met(key, self._cache.entry(key))
        while (weights := self._cache.get(key)) is None:  # again if the entry proves to be damaged
            self.train([shadow])
        return weights


def _places(shadows: Sequence[Shadow], methods: Sequence[Method | None]) -> list[_Place]:
    """Each method with each shadow that has something to forget."""
    return [
        (s, m)
        for m, method in enumerate(methods)
        for s, shadow in enumerate(shadows)
        if method is None or shadow.requests
    ]


def _method_key(method: Method | None, query: Query) -> Fingerprint:
    what = method and (method.function, sorted(method.settings.items()), method.stream)
    return fingerprint(unlearn_and_read, what, query)


def _stacks(shadows: Sequence[Shadow], chosen: list[int], size: int) -> list[list[int]]:
    """The `chosen` positions, in groups that can share batches, which takes equal numbers of rows."""
    alike = defaultdict(list)
    for position in chosen:
        alike[len(shadows[position].retain), *map(len, shadows[position].requests)].append(position)
    return [same[start : start + size] for same in alike.values() for start in range(0, len(same), size)]


def _packed(rounds: _Rounds) -> Arrays:
    each = enumerate(readings.to_arrays() for readings in rounds)
    return {f"{number}/{name}": array for number, arrays in each for name, array in arrays.items()}


def _unpacked(arrays: Arrays) -> _Rounds:
    count = len({name.partition("/")[0] for name in arrays})
    return [Readings.from_arrays(under(str(number), arrays)) for number in range(count)]


class _Lazy(Sequence[_Job]):
    """Jobs made when a worker is free, so that a fleet's weights are never all in memory."""

    def __init__(self, make: Callable[..., _Job], arguments: Sequence[Iterable[Any]]) -> None:
        self.make, self.arguments = make, arguments

    def __len__(self) -> int:
        return len(self.arguments)

    def __getitem__(self, position: Any) -> Any:
        return self.make(*self.arguments[position])


def _work(trainer: Trainer, job: _Job) -> list[Any]:
    """For each shadow, its weights or its `_Rounds` by each method. A stack that does not fit is halved."""
    try:
        if job.query is None:
            return train_originals(trainer, job.shadows)
        results = unlearn_and_read(trainer, job.shadows, job.weights, job.methods, job.query)
        positions = range(len(job.shadows))
        return [[[after.take([s]) for after in rounds] for rounds in results] for s in positions]
    except ValueError as error:
        if "Expected more than 1 value per channel" not in str(error):
            raise
        raise UlibError(
            "Batch norm cannot train on a batch of one example, and got one. If the request is that small, "
            "name more examples to forget: each model forgets about half of them. Otherwise raise batch_size."
        ) from error
    except RuntimeError as error:
        if not _is_out_of_memory(error):
            raise
        if len(job.shadows) == 1:
            owners = [one.name for one in job.methods if one and "batch_size" in one.all_settings()]
            also = f", which is also a setting of {owners[0]}" if owners else ""
            raise UlibError(
                f"One model does not fit in the memory of {trainer.device}. Lower batch_size{also}."
            ) from error
    (torch.mps if trainer.device == "mps" else torch.cuda).empty_cache()
    halves = slice(len(job.shadows) // 2), slice(len(job.shadows) // 2, None)
    parts = [job._replace(shadows=job.shadows[half], weights=job.weights[half]) for half in halves]
    return [result for part in parts for result in _work(trainer, part)]


def _is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has an exception of its own for this."""
    phrases = ("MPS backend out of memory", "DefaultCPUAllocator")
    return isinstance(error, torch.OutOfMemoryError) or any(phrase in str(error) for phrase in phrases)


def _timed(trainer: Trainer, job: _Job) -> Arrays:
    torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports for seconds
    start = clock(trainer.device)
    _work(trainer, job)
    return {"seconds": np.array((clock(trainer.device) - start) / len(job.shadows))}


def _nothing(outputs: Any, y: torch.Tensor) -> dict[str, torch.Tensor]:
    return {"signal": y, "correct": y}
