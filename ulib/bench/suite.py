"""Run the workloads. Each is a function from `Bench` to `Workload`, named in `WORKLOADS`."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import loky
import torch

from ulib.bench import accuracy, arrays, fleets, verdicts
from ulib.bench.machine import Bench, hardware
from ulib.bench.race import race
from ulib.bench.scaling import measure_scaling
from ulib.bench.summary import summarise
from ulib.data import Dataset
from ulib.errors import check_whole, unknown
from ulib.fleet import Compute
from ulib.report import Report

WORKLOADS = {
    one.__name__: one
    for one in (
        verdicts.verdict_leaking,
        verdicts.verdict_exact,
        accuracy.time_to_accuracy,
        fleets.mlp_fleet,
        fleets.cnn_fleet,
        fleets.comparison,
        arrays.attack,
        arrays.epsilon,
        arrays.gradients,
    )
}


def benchmark(
    *,
    device: str | None = None,
    only: Sequence[str] = (),
    rounds: int = 3,
    tell: Callable[[str], object] = str,
    images: Dataset | None = None,
) -> Report:
    """Time the workloads and the scaling, or `only` some of them, on all of this machine's cores.

    The `images` are by default CIFAR-10's, which may have to be downloaded.
    """
    names = [*WORKLOADS, "scaling"]
    cores = loky.cpu_count(only_physical_cores=True)
    only = [*only, *(name for name in names if "verdict" in only and name.startswith("verdict"))]
    for name in set(only) - {*names, "verdict"}:
        raise unknown("workload", name, names)
    check_whole("rounds", rounds, 1)
    chosen = [name for name in names if name in (only or names)]
    began = time.perf_counter()
    # Settings meant for studies must not slow either side.
    with patch.dict(os.environ, ULIB_WORKERS="", ULIB_SCHEDULER=""), ExitStack() as undo:
        compute = Compute.choose(device)
        compute = replace(compute, workers=min(compute.workers, cores))
        os.environ["ULIB_DEVICE"] = compute.device
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(cores)
        bench = Bench(compute, images)
        results = {}
        scaling = None
        for name in chosen:
            tell(f"Timing {name}")
            if name == "scaling":
                scaling = measure_scaling(compute.device)
            else:
                workload = WORKLOADS[name](bench)
                race(WORKLOADS[name](replace(bench, small=True)), 1, compute)
                results[name] = race(workload, rounds, compute)
    report = summarise(results, scaling, bench, machine := hardware(compute.device, cores))
    report.parameters = {"workloads": chosen, "rounds": rounds, "workers": compute.workers, "threads": cores}
    report.provenance |= {
        "device": compute.device,
        "hardware": machine,
        "data": bench.loaded.provenance if bench.loaded else {},
        "seconds": round(time.perf_counter() - began, 1),
    }
    return report
