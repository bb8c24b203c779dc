"""Jobs in single-threaded processes on this machine."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from pathlib import Path
from typing import Any

import loky

from ulib.errors import UlibError
from ulib.fleet.compute.shipping import NeedsShared, Shipment, unpack_and_run
from ulib.parent import end_with

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# loky would take a dataset that arrives after a worker's first job for a leak, and restart the worker.
_SETTINGS = {**_ONE_THREAD, "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
_versions: dict[Path, int] = {}


def map_in_processes(
    function: Callable[[Any, Any], Any], shared: Any, jobs: Sequence[Any], device: str, workers: int
) -> Iterator[tuple[int, Any]]:
    """As `Compute.map`, with two jobs a worker under way. `shared` is sent to a worker that asks for it."""
    shipment = Shipment(shared)
    waiting = iter(range(len(jobs)))
    # loky starts fresh interpreters without running the main script again, on every system.
    pool = loky.get_reusable_executor(
        max_workers=workers,
        timeout=300,
        reuse=False if _edited(shipment.own_files()) else "auto",
        env=_SETTINGS,
        initializer=end_with,
        initargs=(os.getpid(),),
    )
    here = Path.cwd(), {**os.environ, **_SETTINGS}, sys.path
    running: dict[Future[Any], int] = {}

    def submit(position: int, packed: bytes | None) -> None:
        task = shipment.pack((function, jobs[position]))
        running[pool.submit(_run_as_if, *here, shipment.token, packed, task, device)] = position

    try:
        while True:
            for position in islice(waiting, 2 * workers - len(running)):
                submit(position, None)
            if not running:
                return
            # Results come before errors, so that a failure costs no work that was finished beside it.
            done = wait(running, return_when=FIRST_COMPLETED).done
            for future in sorted(done, key=lambda one: one.exception() is not None):
                position = running.pop(future)
                if isinstance(future.exception(), NeedsShared):
                    submit(position, shipment.packed)
                else:
                    yield position, future.result()
    except loky.process_executor.TerminatedWorkerError as error:
        raise UlibError(
            "A worker process died, most likely for lack of memory. Try fewer workers; with one, the cause "
            "shows. Finished models are in the cache."
        ) from error
    finally:
        if running:
            pool.shutdown(wait=False, kill_workers=True)


def _edited(files: list[Path]) -> bool:
    """Whether one of the user's modules has changed since a worker may have imported it."""
    now = {file: file.stat().st_mtime_ns for file in files if file.is_file()}
    edited = any(_versions.get(file, version) != version for file, version in now.items())
    _versions.update(now)
    return edited


def _run_as_if(folder: Path, environment: dict[str, str], path: list[str], *job: Any) -> Any:
    """A worker outlives a fleet, and must train with what the rehearsal saw in the main process."""
    os.chdir(folder)
    sys.path[:] = path
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
    return unpack_and_run(*job)
