"""Where work runs. `Compute.map` runs each job here, or hands it to `processes` or `cluster`.

Both pack it with `shipping`, which also has the worker's side: `unpack_and_run`, and then `run_job`.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import loky
import torch

from ulib.errors import UlibError
from ulib.fleet.compute.cluster import connect, devices_here
from ulib.fleet.compute.processes import map_in_processes
from ulib.fleet.compute.shipping import run_job
from ulib.fleet.training import has_bfloat16
from ulib.kernels.device import default_device

Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Compute:
    """The workers' device, their number, and the address of their Dask scheduler if they are not local."""

    device: str
    workers: int
    scheduler: str | None

    @classmethod
    def choose(
        cls, device: str | None = None, workers: int | None = None, scheduler: str | None = None
    ) -> "Compute":
        """What was asked for, else `ULIB_DEVICE`, `ULIB_WORKERS` and `ULIB_SCHEDULER`, else the best here.

        With a scheduler, the best device and the number of workers are the cluster's.
        """
        scheduler = scheduler or os.environ.get("ULIB_SCHEDULER") or None
        cluster = connect(scheduler) if scheduler else None
        present = cluster.machine.devices if cluster else devices_here()
        device = str(device or os.environ.get("ULIB_DEVICE") or "auto")
        if device == "auto":
            device = present[0] if cluster else default_device()
        kind, colon, index = device.partition(":")
        gpus = torch.cuda.device_count()
        numbered = kind == "cuda" and index.isdecimal() and (cluster is not None or int(index) < gpus)
        if kind not in present or (colon and not numbered):
            place = f"on the workers of {scheduler}" if cluster else "here"
            raise UlibError(
                f"PyTorch has no device {device!r} {place}. Choose from: auto, {', '.join(present)}."
            )
        if cluster:
            cluster.require(kind)
            return cls(device, max(1, cluster.workers()), scheduler)
        count = workers if workers is not None else os.environ.get("ULIB_WORKERS") or None
        if count is None:
            count = loky.cpu_count(only_physical_cores=True) if kind == "cpu" else 1
        if not str(count).isdigit() or int(count) < 1:
            raise UlibError(f"workers must be a whole number of at least 1, not {count!r}.")
        return cls(device, int(count), scheduler)

    @property
    def local_device(self) -> str:
        """The device for what this process computes itself, which may lack the GPUs of a cluster."""
        return self.device if self.device.partition(":")[0] in devices_here() else "cpu"

    @property
    def bfloat16(self) -> bool:
        """Whether the workers can train in bfloat16, as they then do a model with `mixed_precision` set."""
        if self.scheduler and self.device.startswith("cuda"):
            return connect(self.scheduler).machine.bfloat16
        return has_bfloat16(torch.device(self.device))

    @property
    def memory(self) -> int:
        """The free bytes of a worker's CUDA GPU, or 0 for any other device."""
        if not self.device.startswith("cuda"):
            return 0
        if self.scheduler:
            return connect(self.scheduler).machine.memory
        return torch.cuda.mem_get_info(self.device)[0]

    def map(
        self, function: Callable[[Any, Job], Result], shared: Any, jobs: Sequence[Job]
    ) -> Iterator[tuple[int, Result]]:
        """Yield `(i, function(shared, jobs[i]))` as jobs finish. Each worker receives `shared` once."""
        if not jobs:
            return
        if self.scheduler:
            yield from connect(self.scheduler).map(function, shared, jobs, self.device)
        elif self.workers == 1 or len(jobs) == 1:
            for position, job in enumerate(jobs):
                yield position, run_job(function, shared, job, self.device)
        else:
            yield from map_in_processes(function, shared, jobs, self.device, self.workers)
