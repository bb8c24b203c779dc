"""Time and peak memory of an audit as its shadows, examples or methods grow tenfold."""

import os
import threading
from dataclasses import replace
from typing import Any

import loky
import pandas as pd
import psutil
import torch
from matplotlib.figure import Figure

from ulib.bench.fleets import EIGHT_METHODS, Study, digit_study
from ulib.bench.race import timed
from ulib.fleet import Compute
from ulib.parent import end_with
from ulib.report import Estimate
from ulib.unlearning import method

SIZES = {"shadows": (24, 72, 240), "examples": (120, 360, 1200), "methods": (1, 3, 10)}
_TEN_METHODS = ("finetune", *(name for name in EIGHT_METHODS if name != "finetune"), "ga_plus", "badteach")


def measure_scaling(device: str) -> pd.DataFrame:
    """Each quantity grows in a fresh process, so that no earlier work counts towards its memory."""
    rows = []
    for quantity, sizes in SIZES.items():
        with loky.ProcessPoolExecutor(1, initializer=end_with, initargs=(os.getpid(),)) as process:
            rows += process.submit(grow, quantity, sizes, device).result()
    return pd.DataFrame(rows)


def grow(quantity: str, sizes: tuple[int, ...], device: str) -> list[dict[str, Any]]:
    def audit(size: int) -> dict[str, float]:
        chosen = {name: smallest for name, (smallest, *_) in SIZES.items()} | {quantity: size}
        methods = [method(name, model="mlp") for name in _TEN_METHODS[: chosen["methods"]]]
        study = digit_study(chosen["shadows"], epochs=30)
        return _audit(replace(study, methods=methods, targets=chosen["examples"], background=0), device)

    audit(sizes[0])  # imports and first calls
    return [
        Estimate(value).row(metric, workload=f"scaling_{quantity}", size=size)
        for size in sizes
        for metric, value in audit(size).items()
    ]


def _audit(study: Study, device: str) -> dict[str, float]:
    process = psutil.Process()
    over = threading.Event()
    resident = [process.memory_info().rss]

    def watch() -> None:
        while not over.wait(0.01):
            resident.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        _, seconds = timed(lambda: study.by_fleet(Compute(device, 1, None), audit=True))
    finally:
        over.set()
    peak = torch.cuda.max_memory_allocated(device) if device.startswith("cuda") else max(resident)
    return {"seconds": seconds, "peak_mb": peak / 1e6}


def plot_scaling(table: pd.DataFrame) -> Figure:
    table = table.pivot_table("value", ["workload", "size"], "metric", sort=False).reset_index()
    figure = Figure(figsize=(8.5, 4.8))
    axes = figure.subplots(2, table["workload"].nunique(), sharex="col", sharey="row", squeeze=False)
    for (name, part), (above, below) in zip(table.groupby("workload", sort=False), axes.T, strict=True):
        sizes = part["size"].to_numpy()
        seconds = part["seconds"].to_numpy()
        above.plot(sizes, seconds, "o-", label="measured")
        above.plot(sizes, seconds[0] * sizes / sizes[0], ":", color="grey", label="in proportion")
        below.plot(sizes, part["peak_mb"], "o-")
        below.set(xlabel=name.removeprefix("scaling_"), xticks=sizes, ylim=(0, 1.15 * table["peak_mb"].max()))
    axes[0, 0].set(ylabel="seconds", ylim=(0, None))
    axes[1, 0].set_ylabel("peak memory (MB)")
    axes[0, 0].legend()
    return figure
