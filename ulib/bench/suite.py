"""Run the workloads, and say on what."""

import os
import platform
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import loky
import torch

from ulib.bench import arrays, fleets
from ulib.bench.race import Bench, Workload, environment, race
from ulib.bench.scaling import measure_scaling
from ulib.bench.summary import summarise
from ulib.data import Dataset, load_images
from ulib.errors import UlibError, unknown
from ulib.fleet import Compute
from ulib.report import Report

WORKLOADS: dict[str, Callable[[Bench], Workload]] = {
    "mlp_fleet": fleets.mlp_fleet,
    "cnn_fleet": fleets.cnn_fleet,
    "comparison": fleets.comparison,
    "attack": arrays.attack,
    "epsilon": arrays.epsilon,
    "gradients": arrays.gradients,
}
_WITH_IMAGES = {"cnn_fleet", "comparison", "gradients"}
_WITH_WORKERS = {"mlp_fleet", "cnn_fleet", "comparison"}
_IMAGES = 4000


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
    for name in only:
        if name not in names:
            raise unknown("workload", name, names)
    if rounds < 1:
        raise UlibError(f"rounds must be at least 1, not {rounds}.")
    chosen, cores = [name for name in names if name in (only or names)], _cores()
    began = time.perf_counter()
    with ExitStack() as undo:
        # Settings meant for studies must not slow either side.
        undo.enter_context(environment(ULIB_WORKERS="", ULIB_SCHEDULER=""))
        compute = Compute.choose(device)
        compute = replace(compute, workers=min(compute.workers, cores))
        undo.enter_context(environment(ULIB_DEVICE=compute.device))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(cores)

        notes: list[str] = []
        if images is None:
            images, notes = _images() if _WITH_IMAGES & set(chosen) else (stand_in(), [])
        bench, results = Bench(compute, images), {}
        start_up = _start_workers(compute) if _WITH_WORKERS & set(chosen) else None
        for name in filter(WORKLOADS.__contains__, chosen):
            tell(f"Timing {name}")
            race(WORKLOADS[name](bench._replace(small=True)), 1, compute)
            results[name] = race(WORKLOADS[name](bench), rounds, compute)
        if "scaling" in chosen:
            tell("Timing scaling")
        scaling = measure_scaling(bench) if "scaling" in chosen else None
    provenance = {
        "device": compute.device,
        "hardware": _hardware(compute.device, cores),
        "data": images.provenance if _WITH_IMAGES & set(chosen) else {},
        "seconds": round(time.perf_counter() - began, 1),
    }
    parameters = {"workloads": chosen, "rounds": rounds, "workers": compute.workers, "threads": cores}
    return summarise(results, scaling, start_up, notes, parameters, provenance)


def _cores() -> int:
    return loky.cpu_count(only_physical_cores=True)


def _images() -> tuple[Dataset, list[str]]:
    try:
        cifar = load_images("cifar10")
        rows = cifar.split(chosen=_IMAGES)["chosen"]
    except UlibError as error:
        return stand_in(), [f"Enlarged, noisy digits of the same size stood in for CIFAR-10. {error}"]
    return replace(cifar, x=cifar.x[rows], y=cifar.y[rows]), []


def stand_in() -> Dataset:
    """Images of CIFAR-10's shape, which cost as much to train on."""
    digits, generator = load_images("digits"), torch.Generator().manual_seed(0)
    rows = torch.arange(_IMAGES) % len(digits)
    large = (128 * digits.x[rows]).byte().repeat_interleave(4, 2).repeat_interleave(4, 3)
    noise = torch.randint(128, (_IMAGES, 3, 32, 32), generator=generator, dtype=torch.uint8)
    return Dataset("enlarged_digits", large + noise, digits.y[rows], digits.classes)


def _start_workers(compute: Compute) -> float:
    """The seconds until every worker has imported what training needs."""
    start, ready = time.perf_counter(), set[int]()
    while len(ready) < compute.workers:
        ready |= {process for _, process in compute.map(_get_ready, None, range(2 * compute.workers))}
    return time.perf_counter() - start


def _get_ready(shared: None, job: int) -> int:
    torch.optim.SGD([torch.zeros(1)])
    time.sleep(0.02)  # leaves the next job to another worker
    return os.getpid()


def _hardware(device: str, cores: int) -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    gpu = f"{torch.cuda.get_device_name(device)}; " if device.startswith("cuda") else ""
    return (
        f"{gpu}{processor}, {cores} core{'s' * (cores > 1)} ({torch.backends.cpu.get_cpu_capability()}); "
        f"{platform.system()}, Python {platform.python_version()}, torch {torch.__version__}"
    )
