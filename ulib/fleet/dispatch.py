"""How a job is handed to a worker and run there, on this machine or another."""

import ctypes
import platform
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from itertools import islice
from typing import Any

import cloudpickle
import torch

_KEPT = 3  # a study goes back and forth between a few fleets
_SECONDS_BETWEEN_CHECKS = 2
_received: dict[str, "_Parcel"] = {}
# Jobs seed the global generators and time the whole process, so a worker's threads must take turns.
_turn = threading.Lock()


class NeedsShared(Exception):
    """A worker's answer when it has not yet received the shared argument."""


class _Parcel:
    """Opened by the first job that needs it, since unpickling may import a great deal."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed

    @cached_property
    def content(self) -> Any:
        content, self._packed = cloudpickle.loads(self._packed), b""
        return content


def run_job(function: Callable[[Any, Any], Any], shared: Any, job: Any, device: str) -> Any:
    """Sums round differently on more threads, and results must not depend on the number of workers."""
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if device.startswith("cuda"):
            undo.enter_context(torch.cuda.device(device))
            undo.callback(setattr, torch.backends.cudnn, "deterministic", torch.backends.cudnn.deterministic)
            torch.backends.cudnn.deterministic = True
        return function(shared, job)


def holds(token: str) -> bool:
    return token in _received


def keep(token: str, packed: bytes) -> None:
    """Hold a pickled shared argument in this worker, in place of the oldest."""
    _received.setdefault(token, _Parcel(packed))
    for old in list(_received)[:-_KEPT]:
        del _received[old]


def work(token: str, task: bytes, device: str) -> Any:
    """In a worker, run a packed function and job on the shared argument that is held under `token`."""
    _reuse_freed_memory()
    with _turn:
        if (parcel := _received.get(token)) is None:
            raise NeedsShared
        function, job = cloudpickle.loads(task)
        return run_job(function, parcel.content, job, device)


@cache
def _reuse_freed_memory() -> None:
    """glibc would hand each step's activations back to the system, and fault them in again at the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
            ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def as_finished(
    submit: Callable[[int, bool], Future[Any]],
    jobs: int,
    workers: Callable[[], int],
    abandon: Callable[[list[Future[Any]]], object],
) -> Iterator[tuple[int, Any]]:
    """Keep two jobs a worker under way, and yield each one's position and result as it finishes.

    `submit(position, again)` starts a job; `again` says that a worker lacked the shared argument.
    `abandon` stops the jobs that are under way after an error or an interruption.
    """
    waiting = iter(range(jobs))
    running: dict[Future[Any], int] = {}
    try:
        while True:
            for position in islice(waiting, max(0, 2 * max(1, workers()) - len(running))):
                running[submit(position, False)] = position
            if not running:
                return
            done = wait(running, _SECONDS_BETWEEN_CHECKS, FIRST_COMPLETED).done
            # Results come before errors, so that a failure costs no work that was finished beside it.
            for future in sorted(done, key=lambda one: one.cancelled() or one.exception() is not None):
                position = running.pop(future)
                try:
                    result = future.result()
                except NeedsShared:
                    running[submit(position, True)] = position
                else:
                    yield position, result
    finally:
        if running:
            abandon(list(running))
