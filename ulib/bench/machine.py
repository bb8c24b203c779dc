"""What the workloads run on: the machine, its workers and the images."""

import os
import platform
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from ulib.data import Dataset, load_images
from ulib.errors import UlibError
from ulib.fleet import Compute

_IMAGES = 4000


@dataclass
class Bench:
    """The images are loaded, and the workers started, when a workload first needs them.

    A `small` run only warms the code up.
    """

    compute: Compute
    loaded: Dataset | None = None
    small: bool = False
    start_up: float | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def images(self) -> Dataset:
        if self.loaded is None:
            try:
                cifar = load_images("cifar10")
                rows = cifar.split(chosen=_IMAGES)["chosen"]
                self.loaded = replace(cifar, x=cifar.x[rows], y=cifar.y[rows])
            except UlibError as error:
                self.loaded = stand_in()
                self.notes.append(f"Enlarged, noisy digits of the same size stood in for CIFAR-10. {error}")
        return self.loaded

    def start_workers(self) -> None:
        """Time how long it takes until every worker has imported what training needs."""
        start = time.perf_counter()
        ready = set[int]()
        workers = self.compute.workers
        while self.start_up is None and len(ready) < workers:
            ready |= {process for _, process in self.compute.map(_get_ready, None, range(2 * workers))}
        self.start_up = self.start_up or time.perf_counter() - start


def _get_ready(shared: None, job: int) -> int:
    torch.optim.SGD([torch.zeros(1)])
    time.sleep(0.02)  # leaves the next job to another worker
    return os.getpid()


def stand_in() -> Dataset:
    """Images of CIFAR-10's shape, which cost as much to train on."""
    digits = load_images("digits")
    generator = torch.Generator().manual_seed(0)
    rows = torch.arange(_IMAGES) % len(digits)
    large = (128 * digits.x[rows]).byte().repeat_interleave(4, 2).repeat_interleave(4, 3)
    noise = torch.randint(128, (_IMAGES, 3, 32, 32), generator=generator, dtype=torch.uint8)
    return Dataset("enlarged_digits", large + noise, digits.y[rows], digits.classes)


def hardware(device: str, cores: int) -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    gpu = f"{torch.cuda.get_device_name(device)}; " if device.startswith("cuda") else ""
    counted = "1 core" if cores == 1 else f"{cores} cores"
    return (
        f"{gpu}{processor}, {counted} ({torch.backends.cpu.get_cpu_capability()}); "
        f"{platform.system()}, Python {platform.python_version()}, torch {torch.__version__}"
    )
