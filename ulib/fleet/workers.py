"""Where work runs: the device, and one single-threaded process a core."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import cloudpickle
import loky
import torch

from ulib.errors import UlibError

Job = TypeVar("Job")
Result = TypeVar("Result")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Compute:
    """The device, the number of local workers, and a Dask scheduler's address if there is one."""

    device: str
    workers: int
    scheduler: str | None

    @classmethod
    def choose(
        cls, device: str | None = None, workers: int | None = None, scheduler: str | None = None
    ) -> "Compute":
        """What was asked for, else `ULIB_DEVICE`, `ULIB_WORKERS` and `ULIB_SCHEDULER`, else the best here."""
        scheduler = scheduler or os.environ.get("ULIB_SCHEDULER") or None
        device = str(device or os.environ.get("ULIB_DEVICE") or "auto")
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        if device == "auto":
            device = next(name for name, found in present.items() if found)
        kind = device.partition(":")[0]
        if kind not in present or not (present[kind] or scheduler):
            usable = ", ".join(name for name, found in present.items() if found)
            raise UlibError(f"PyTorch has no device {device!r} here. Choose from: auto, {usable}.")
        count = workers if workers is not None else os.environ.get("ULIB_WORKERS") or None
        if count is None:
            count = loky.cpu_count(only_physical_cores=True) if kind == "cpu" else 1
        if not str(count).isdigit() or int(count) < 1:
            raise UlibError(f"workers must be a whole number of at least 1, not {count!r}.")
        return cls(device, int(count), scheduler)

    def map(
        self, function: Callable[[Any, Job], Result], shared: Any, jobs: Sequence[Job]
    ) -> Iterator[tuple[int, Result]]:
        """Yield `(i, function(shared, jobs[i]))` as jobs finish. Each worker receives `shared` once."""
        if not jobs:
            return
        if self.workers == 1 or len(jobs) == 1:
            for position, job in enumerate(jobs):
                yield position, _on_one_thread(function, shared, job)
            return
        yield from _map_in_processes(function, shared, jobs, self.workers)


def _on_one_thread(function: Callable[[Any, Job], Result], shared: Any, job: Job) -> Result:
    """Sums round differently on more threads, and results must not depend on the number of workers."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return function(shared, job)
    finally:
        torch.set_num_threads(threads)


_received: dict[str, Any] = {}


class _NeedsShared(Exception):
    """A worker's answer when it has not yet received the shared argument."""


def _work(function: Callable[[Any, Job], Result], token: str, packed: bytes | None, job: Job) -> Result:
    if token not in _received:
        if packed is None:
            raise _NeedsShared
        _received.clear()
        _received[token] = cloudpickle.loads(packed)
    return _on_one_thread(function, _received[token], job)


def _map_in_processes(
    function: Callable[[Any, Job], Result], shared: Any, jobs: Sequence[Job], workers: int
) -> Iterator[tuple[int, Result]]:
    # loky starts fresh interpreters and sends functions by value, so those from a notebook cell work anywhere.
    pool = loky.get_reusable_executor(max_workers=workers, timeout=300, env=_ONE_THREAD)
    packed = cloudpickle.dumps(shared)
    token = hashlib.sha256(packed).hexdigest()
    waiting = iter(range(len(jobs)))
    running: dict[Future[Result], int] = {}
    try:
        while True:
            for position in islice(waiting, 2 * workers - len(running)):
                running[pool.submit(_work, function, token, None, jobs[position])] = position
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                position = running.pop(future)
                if isinstance(future.exception(), _NeedsShared):
                    running[pool.submit(_work, function, token, packed, jobs[position])] = position
                else:
                    yield position, future.result()
    finally:
        if running:
            pool.shutdown(wait=False, kill_workers=True)
