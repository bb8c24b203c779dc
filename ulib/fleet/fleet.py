"""Many models trained alike, each once, and then unlearned by any number of methods."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ulib.data.dataset import Dataset, as_inputs
from ulib.errors import UlibError
from ulib.fleet.caching import Reuse, recall, remember, stored_at
from ulib.fleet.compute import Compute
from ulib.fleet.fingerprint import Fingerprint, fingerprint
from ulib.fleet.jobs import (
    Context,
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
from ulib.fleet.outputs import read_classifier
from ulib.fleet.rehearsal import Rehearsal, sample, training_key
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
        cache_key: Plain data that changes when training does in a way that only you know of. The key of the
            stored models already covers the data, the model, the code, and a brief rehearsal of `train`.

    Attributes:
        reuse: Its `notes()` say how many stored models were reused and from when, and why any are not kept.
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
        cache_key: Any = None,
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
        if device.type == "mps" and torch.float64 in {data.x.dtype, *(w.dtype for w in model.parameters())}:
            raise UlibError("mps has no float64. Make the model and its inputs float32, or choose the cpu.")
        batch_bytes = 4 * batch_size * data.x[0].numel()
        self.stack = stack or stack_size(model, batch_bytes, device, self.compute.memory)
        self._setup = Setup(data, model_factory, train, batch_size, augment, self.compute.device)
        # The factory counts by the model it makes, so one that loads weights from a file is keyed by them.
        settings = batch_size, augment, device.type, self.compute.bfloat16
        parts = train_originals, Setup, data, model, train, *settings
        rehearsal = None
        if not _all_ours(model, train):
            classes = len(data.classes) if data.y.ndim == 1 else 0
            rows = sample(data, self.validation, int(np.clip(classes, 64, 256)))
            rehearsal = Rehearsal(_rehearse, rows, sum(weight.numel() for weight in model.parameters()))
        self._key, doubt = training_key(parts, cache_key, rehearsal, self._setup, self.compute)
        self._what = f"{type(model).__name__} on {data.name} ({self._key.digest[:6]})"
        self.reuse = Reuse(doubt)

    def train(self, shadows: Sequence[Shadow]) -> None:
        """Train and store the originals that are not in the store yet."""
        keys = [self._original_key(shadow) for shadow in shadows]
        for key in keys:
            self.reuse.met(key, key)
        missing = [s for s, key in enumerate(keys) if stored_at(key) is None]
        stacks = self._stacks(shadows, missing, None)
        jobs = [_Job([shadows[s] for s in stack]) for stack in stacks]
        for done, states in progress(self.compute.map(_work, self._setup, jobs), "Training", len(jobs)):
            for s, state in zip(stacks[done], states, strict=True):
                remember(keys[s], state, f"Models: {self._what}")
                self.reuse.made(keys[s])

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
                    keys[m, s] = fingerprint(common, original := self._original_key(shadow), shadow.requests)
                    self.reuse.met(original, original)
                    if method is not None and method.name != "identity":
                        self.reuse.met((original, method.name, method.stream), keys[m, s])
                    if (found := recall(keys[m, s])) is not None:
                        results[m, s] = found
            missing = [s for s in range(len(shadows)) if (m, s) not in results]
            work += [(m, stack) for stack in self._stacks(shadows, missing, method)]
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
                    remember(keys[m, s], reading, f"Readings: {self._what}")
        return [gather([results[m, s] for s in range(len(shadows))]) for m in range(len(methods))]

    def estimate_seconds(self, shadow: Shadow, method: Method | None = None) -> float:
        """Roughly what one model costs to train, or to unlearn by `method`, timed on a part of its rows."""
        rows = len(shadow.remaining(0))
        share = min(1, max(2 * self._setup.batch_size, min(rows / 8, 512)) / rows)

        def cut(whole: np.ndarray) -> np.ndarray:
            return whole[: max(2, round(share * len(whole)))]

        part = Shadow(shadow.seed, cut(shadow.retain), tuple(map(cut, shadow.requests[:1])))
        query = Query(part.retain[:2], _nothing, cut(self.validation))
        key = fingerprint(self._key, self._method_key(method, query), part, "seconds")
        if (timed := recall(key)) is None:
            job = _Job([part] * min(self._stack_for(method), 8), (), method, query if method else None)
            timed = next(self.compute.map(_timed, self._setup, [job]))[1]
            if method is None or method.builtin:
                remember(key, timed, "Timings")
        return float(timed["seconds"]) * rows / len(part.remaining(0))

    def _stack_for(self, method: Method | None) -> int:
        # Only a recipe is known to suit a stack, and to leave the layers as they were.
        stacks, train = method is None or (method.builtin and method.stacks), self._setup.train
        return self.stack if stacks and isinstance(train, Recipe) and train.stacks else 1

    def _method_key(self, method: Method | None, query: Query) -> Fingerprint:
        what = method and (method.function, sorted(method.settings.items()), method.stream)
        return fingerprint(unlearn_and_read, what, query)

    def _original_key(self, shadow: Shadow) -> Fingerprint:
        return fingerprint(self._key, int(shadow.seed), shadow.remaining(0))

    def _state(self, shadow: Shadow) -> Arrays:
        self.reuse.met(key := self._original_key(shadow), key)
        while (state := recall(key)) is None:
            self.train([shadow])
        return state

    def _stacks(self, shadows: Sequence[Shadow], chosen: list[int], method: Method | None) -> list[list[int]]:
        """The `chosen` positions, in groups that can share batches, which takes equal numbers of rows."""
        alike, size = defaultdict(list), self._stack_for(method)
        for s in chosen:
            alike[len(shadows[s].retain), *map(len, shadows[s].requests)].append(s)
        return [same[start : start + size] for same in alike.values() for start in range(0, len(same), size)]


class _Lazy(Sequence[_Job]):
    """Jobs made when a worker is free, so that a fleet's weights are never all in memory."""

    def __init__(self, make: Callable[..., _Job], arguments: Sequence[Iterable[Any]]) -> None:
        self.make, self.arguments = make, arguments

    def __len__(self) -> int:
        return len(self.arguments)

    def __getitem__(self, position: Any) -> Any:
        return self.make(*self.arguments[position])


def _all_ours(model: nn.Module, train: Train) -> bool:
    """Whether the hash of the code tells all, so that no rehearsal is needed."""
    layers = list(model.modules())
    known = all(type(one).__module__.startswith(("ulib.", "torch.", "transformers.")) for one in layers)
    hooked = any(one._forward_hooks or one._forward_pre_hooks for one in layers)
    return type(train).__module__.startswith("ulib.") and known and not hooked


def _rehearse(setup: Setup, rows: np.ndarray) -> Any:
    """The weights and some outputs after all of `train`, with four small batches to an epoch."""
    setup = replace(setup, batch_size=min(setup.batch_size, -(-len(rows) // 4))).resident()
    model, loader = setup.build([0]), setup.loader([rows], [0])

    def weights(of: nn.Module) -> Fingerprint:
        return fingerprint([weight.detach() for weight in list(of.parameters()) or of.buffers()])

    before = weights(model)
    with seeded(0):
        model = Context(setup, [0]).train(model, loader).to(setup.device).eval()
        if not all(weight.isfinite().all() for weight in model.parameters()):
            raise FloatingPointError("the weights are no longer finite")
        with torch.no_grad():
            outputs = model(next(iter(loader.in_order()))[0])
    return None if weights(model) == before else (dict(model.state_dict()), outputs)


def _work(setup: Setup, job: _Job) -> list[Arrays]:
    """Do a job, in halves if the stack does not fit the device's memory."""
    try:
        if job.query is None:
            return train_originals(setup, job.shadows)
        return unlearn_and_read(setup, job.shadows, job.states, job.method, job.query)
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "MPS backend out of memory" not in str(error):
            _explain_types(error, setup)
            raise
        if len(job.shadows) == 1:
            own = job.method is not None and "batch_size" in job.method.all_settings()
            raise UlibError(
                f"One model does not fit in the memory of {setup.device}. Lower batch_size"
                + (f", which is also a setting of {job.method.name}." if job.method and own else ".")
            ) from error
    (torch.mps if setup.device == "mps" else torch.cuda).empty_cache()
    halves = slice(len(job.shadows) // 2), slice(len(job.shadows) // 2, None)
    parts = [job._replace(shadows=job.shadows[half], states=job.states[half]) for half in halves]
    return [result for part in parts for result in _work(setup, part)]


def _explain_types(error: RuntimeError, setup: Setup) -> None:
    """PyTorch speaks of Double and Float, and of neither the data nor the model."""
    if not re.search(r"dtype|scalar type|Input type", str(error)):
        return
    inputs = as_inputs(setup.data.x[:1]).dtype
    weights = next((weight.dtype for weight in setup.factory().parameters()), inputs)
    if inputs.is_floating_point and inputs != weights:
        raise UlibError(
            f"The inputs of {setup.data.name} are {inputs}, and the model's weights {weights}. Convert one "
            "to the other's type."
        ) from error


def _timed(setup: Setup, job: _Job) -> Arrays:
    torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports for seconds
    start = clock(setup.device)
    _work(setup, job)
    return {"seconds": np.array((clock(setup.device) - start) / len(job.shadows))}


def _nothing(outputs: Any, y: torch.Tensor) -> dict[str, torch.Tensor]:
    return {"y": y}


def gather(results: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([result[name] for result in results]) for name in results[0]}
