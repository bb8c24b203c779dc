"""One model, watched as it trains."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from torch import Tensor, nn

from ulib.fleet.caching import cached_map
from ulib.fleet.fleet import Fleet, gather
from ulib.fleet.jobs import Context, Query, Setup, Shadow, Train, _read
from ulib.fleet.loader import Loader
from ulib.fleet.outputs import read_classifier
from ulib.fleet.seeds import seeded
from ulib.fleet.store import Arrays
from ulib.fleet.weights import modes_kept

T = TypeVar("T")


def confidence_by_epoch(fleet: Fleet, shadow: Shadow, rows: np.ndarray) -> np.ndarray:
    """The logit confidence on `rows` after each pass over the training loader: `[epochs, rows]`."""
    jobs = [(shadow, rows, fleet._key)]
    return cached_map(_watch, fleet._setup, jobs, description="Training", compute=fleet.compute)[0]["signal"]


def _watch(setup: Setup, job: tuple[Shadow, np.ndarray, object]) -> Arrays:
    (shadow, rows, _), setup = job, setup.resident()
    query = Query(rows, read_classifier, rows[:0])

    def read(model: nn.Module) -> np.ndarray:
        return _read(setup, model, [shadow], query)["signal"].numpy()

    model, train = setup.original([shadow]), Context(setup, [shadow.seed]).train
    with seeded(shadow.seed):
        readings = _after_each_pass(train, model, setup.loader([shadow.remaining(0)], [shadow.seed]), read)
    return {"signal": np.concatenate(readings)}


def weights_by_epoch(train: Train, model: nn.Module, loader: Loader) -> Arrays:
    """Call `train(model, loader)`, and return the state dict after each pass: `[epochs, ...]` by name."""

    def copied(model: nn.Module) -> Arrays:
        return {name: value.cpu().numpy().copy() for name, value in model.state_dict().items()}

    return gather(_after_each_pass(train, model, loader, copied))


def _after_each_pass(
    train: Train, model: nn.Module, loader: Loader, look: Callable[[nn.Module], T]
) -> list[T]:
    seen = []

    class Watched(Loader):
        def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
            with modes_kept(model):
                seen.append(look(model))
            return super().__iter__()

    trained = train(model, Watched(**vars(loader)))
    # The first look is at the untrained model.
    return [*seen[1:], look(model if trained is None else trained)]
