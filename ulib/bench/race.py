"""Three ways to do one piece of work, timed in turn and checked against each other."""

import os
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch

from ulib.fleet import Compute

WAYS = ("ulib", "baseline", "alternative")


class Way(NamedTuple):
    """`run` returns one row for each model or example that it dealt with.

    A slow way may deal with only the first few. They all cost the same, so its time is scaled up. Where rows
    are not the unit of the work, `share` says how much of it `run` does.
    """

    description: str
    run: Callable[[], np.ndarray]
    share: float | None = None


def _largest_gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Relative to the values where they exceed 1. A NaN on one side alone is an infinite gap."""
    gaps = np.abs(ours - theirs) / np.abs(theirs).clip(min=1)
    return float(np.nan_to_num(gaps[~(np.isnan(ours) & np.isnan(theirs))], nan=np.inf).max())


class Workload(NamedTuple):
    """ulib is to be `target` times as fast as the baseline, on two CPU cores.

    `difference` compares two ways' rows, and must stay within `tolerance`. `flops` counts ulib's work.
    """

    work: str
    ulib: Way
    baseline: Way
    alternative: Way
    target: float
    compared: str = "largest gap in an output"
    difference: Callable[[np.ndarray, np.ndarray], float] = _largest_gap
    tolerance: float = 1e-3
    flops: float = 0


class Result(NamedTuple):
    """For each way, the seconds that the whole work takes in each round, and the share of it that was run."""

    workload: Workload
    seconds: dict[str, np.ndarray]
    share: dict[str, float]
    difference: float
    peak_flops: np.ndarray

    @property
    def agrees(self) -> bool:
        return self.difference <= self.workload.tolerance

    @property
    def check(self) -> str:
        return f"The {self.workload.compared}: {self.difference:.2g}, of {self.workload.tolerance:g} allowed"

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
            outputs[way], taken = timed(getattr(workload, way).run)
            seconds[way].append(taken)
        ours = outputs["ulib"]
        differences += [workload.difference(ours[: len(outputs[way])], outputs[way]) for way in WAYS[1:]]
        peaks.append(_matrix_product_rate(compute) if workload.flops else np.nan)
    share = {way: getattr(workload, way).share or len(outputs[way]) / len(ours) for way in WAYS}
    scaled = {way: np.array(seconds[way]) / share[way] for way in WAYS}
    return Result(workload, scaled, share, float(np.max(differences)), np.array(peaks))


def _matrix_product_rate(compute: Compute) -> float:
    """The best of a few large products on all threads, in the precision of training."""
    side = 1536 if compute.device == "cpu" else 8192
    square = torch.ones(side, side, device=compute.device).to(torch.bfloat16 if compute.bfloat16 else None)
    product = torch.empty_like(square)
    seconds = min(timed(lambda: torch.mm(square, square, out=product)[0, 0].item())[1] for _ in range(5))
    return 2 * side**3 / seconds


def timed(run: Callable[[], Any]) -> tuple[Any, float]:
    """What `run` returns from an empty cache, and the seconds that it takes."""
    with (
        tempfile.TemporaryDirectory(prefix="ulib-bench-") as folder,
        patch.dict(os.environ, ULIB_CACHE=folder),
    ):
        start = time.perf_counter()
        return run(), time.perf_counter() - start
