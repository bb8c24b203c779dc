"""Three ways to do one piece of work, timed in turn and checked against each other."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from ulib.data import Dataset
from ulib.fleet import Compute

WAYS = ("ulib", "baseline", "alternative")


class Bench(NamedTuple):
    """What the workloads run on. A `small` run only warms the code up."""

    compute: Compute
    images: Dataset
    small: bool = False


class Way(NamedTuple):
    """`run` returns one row for each model or example that it dealt with.

    A slow way may deal with only the first few. They all cost the same, so its time is scaled up.
    """

    description: str
    run: Callable[[], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Workload:
    """`difference` compares two ways' rows, and must stay within `tolerance`. `flops` counts ulib's work."""

    work: str
    ulib: Way
    baseline: Way
    alternative: Way
    compared: str
    difference: Callable[[np.ndarray, np.ndarray], float]
    tolerance: float
    flops: float = 0


@dataclass(frozen=True)
class Result:
    """For each way, the seconds that the whole work takes in each round, and the share of it that was run."""

    workload: Workload
    seconds: dict[str, np.ndarray]
    share: dict[str, float]
    difference: float
    peak_flops: np.ndarray

    @property
    def agrees(self) -> bool:
        return self.difference <= self.workload.tolerance

    def speedup(self, over: str) -> np.ndarray:
        return self.seconds[over] / self.seconds["ulib"]

    def share_of_peak(self) -> np.ndarray:
        return self.workload.flops / self.seconds["ulib"] / self.peak_flops


def race(workload: Workload, rounds: int, compute: Compute) -> Result:
    """Each round runs every way once from an empty cache, and starts with a different one."""
    seconds: dict[str, list[float]] = {way: [] for way in WAYS}
    differences, peaks, outputs = [], [], {}
    for turn in range(rounds):
        for way in np.roll(WAYS, -turn).tolist():
            with empty_cache():
                start = time.perf_counter()
                outputs[way] = getattr(workload, way).run()
                seconds[way].append(time.perf_counter() - start)
        ours = outputs["ulib"]
        differences += [workload.difference(ours[: len(outputs[way])], outputs[way]) for way in WAYS[1:]]
        peaks.append(_matrix_product_rate(compute) if workload.flops else np.nan)
    share = {way: len(outputs[way]) / len(ours) for way in WAYS}
    scaled = {way: np.array(seconds[way]) / share[way] for way in WAYS}
    return Result(workload, scaled, share, float(np.max(differences)), np.array(peaks))


def _matrix_product_rate(compute: Compute) -> float:
    """The best of a few large products on all threads, in the precision of training."""
    side = 1536 if compute.device == "cpu" else 8192
    square = torch.ones(side, side, device=compute.device).to(torch.bfloat16 if compute.bfloat16 else None)
    product, times = torch.empty_like(square), []
    for _ in range(5):
        start = time.perf_counter()
        torch.mm(square, square, out=product)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * side**3 / min(times)


@contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="ulib-bench-") as folder, environment(ULIB_CACHE=folder):
        yield


@contextmanager
def environment(**settings: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
