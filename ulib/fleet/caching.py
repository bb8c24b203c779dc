"""Work that is done once, and then read from the store."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ulib.fleet.compute import Compute
from ulib.fleet.fingerprint import Fingerprint, fingerprint
from ulib.fleet.store import Arrays, Store
from ulib.report import progress

Job = TypeVar("Job")


@cache
def _store_of_this_process() -> Store:
    folder = Path(tempfile.mkdtemp(prefix="ulib-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Store(folder)


def recall(key: Fingerprint) -> Arrays | None:
    return (Store() if key.durable else _store_of_this_process()).get(key.digest)


def remember(key: Fingerprint, arrays: Mapping[str, np.ndarray]) -> None:
    """Store a result; only until this process ends, if something it depends on could not be hashed."""
    (Store() if key.durable else _store_of_this_process()).put(key.digest, arrays)


def cached_map(
    function: Callable[[Any, Job], Mapping[str, np.ndarray]],
    shared: Any,
    jobs: Sequence[Job],
    *,
    description: str,
    compute: Compute | None = None,
) -> list[Arrays]:
    """`function(shared, job)` for each job, spread over the workers, each result stored as it arrives.

    A result is a dictionary of numeric arrays. Its key covers `shared`, the job, the device type and all the
    code that `function` reaches, so `function` must draw its random numbers from a seed among them.
    """
    compute = compute or Compute.choose()
    common = fingerprint(function, shared, compute.device.partition(":")[0])
    keys = [fingerprint(common, job) for job in jobs]
    results = {position: found for position, key in enumerate(keys) if (found := recall(key)) is not None}
    missing = [position for position in range(len(jobs)) if position not in results]
    finished = compute.map(function, shared, [jobs[position] for position in missing])
    for done, result in progress(finished, description, len(missing)):
        results[missing[done]] = {name: np.asarray(array) for name, array in result.items()}
        remember(keys[missing[done]], results[missing[done]])
    return [results[position] for position in range(len(jobs))]
