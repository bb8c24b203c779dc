"""One model, watched as it trains."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from ulib.fleet.caching import cached_map
from ulib.fleet.fleet import Fleet
from ulib.fleet.jobs import Context, Query, Setup, Shadow, _read
from ulib.fleet.loader import Loader
from ulib.fleet.readings import read_classifier
from ulib.fleet.seeds import seeded
from ulib.fleet.store import Arrays


def confidence_by_epoch(fleet: Fleet, shadow: Shadow, rows: np.ndarray) -> np.ndarray:
    """The logit confidence on `rows` after each pass over the training loader: `[epochs, rows]`."""
    [found] = cached_map(
        _watch, fleet._setup, [(shadow, rows)], description="Training", compute=fleet.compute
    )
    return found["signal"]


def _watch(setup: Setup, job: tuple[Shadow, np.ndarray]) -> Arrays:
    (shadow, rows), setup = job, setup.resident()
    model, query, readings = setup.original([shadow]), Query(rows, read_classifier, rows[:0]), []

    class Watched(Loader):
        def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
            modes = {layer: layer.training for layer in model.modules()}
            readings.append(_read(setup, model, 1, query))
            for layer, mode in modes.items():
                layer.training = mode
            return super().__iter__()

    with seeded(shadow.seed):
        loader = Watched(**vars(setup.loader([shadow.remaining(0)], [shadow.seed])))
        trained = Context(setup, [shadow.seed]).train(model, loader)
    # The first reading is of the untrained model.
    readings = [*readings[1:], _read(setup, trained, 1, query)]
    return {"signal": np.concatenate([reading["signal"].numpy() for reading in readings])}
