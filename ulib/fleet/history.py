"""One model, watched as it trains."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from torch import Tensor, nn

from ulib.fleet.caching import cached_map
from ulib.fleet.fleet import Fleet
from ulib.fleet.jobs import Context, Query, Shadow, Train, Trainer, initial_seeds
from ulib.fleet.loader import Loader
from ulib.fleet.seeds import seeded
from ulib.fleet.store import Arrays
from ulib.fleet.weights import modes_kept

T = TypeVar("T")


def confidence_by_epoch(fleet: Fleet, shadow: Shadow, rows: np.ndarray) -> np.ndarray:
    """The logit confidence on `rows` after each pass over the training loader: `[epochs, rows]`."""
    jobs = [(shadow, rows, fleet._key)]
    return cached_map(_watch, fleet._trainer, jobs, description="Training", compute=fleet.compute)[0][
        "signal"
    ]


def _watch(trainer: Trainer, job: tuple[Shadow, np.ndarray, object]) -> Arrays:
    shadow, rows, _ = job
    trainer = trainer.resident()

    def read(model: nn.Module) -> np.ndarray:
        return trainer.read(model, Query(rows, rows[:0]), shadow.retain).signal

    model = trainer.build(initial_seeds([shadow]))
    with seeded(shadow.seed):
        loader = trainer.examples([shadow.remaining(0)], [shadow.seed])
        signals = _after_each_pass(Context(trainer, [shadow.seed]).train, model, loader, read)
    return {"signal": np.concatenate(signals)}


def weights_by_epoch(train: Train, model: nn.Module, loader: Loader) -> Arrays:
    """Call `train(model, loader)`, and return the state dict after each pass: `[epochs, ...]` by name."""

    def copied(model: nn.Module) -> Arrays:
        return {name: value.cpu().numpy().copy() for name, value in model.state_dict().items()}

    states = _after_each_pass(train, model, loader, copied)
    return {name: np.stack([state[name] for state in states]) for name in states[0]}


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
