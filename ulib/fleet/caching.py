"""Work that is done once, and then read from the store."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from datetime import datetime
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


def _store(key: Fingerprint) -> Store:
    return Store() if key.durable else _store_of_this_process()


def recall(key: Fingerprint) -> Arrays | None:
    return _store(key).get(key.digest)


def stored_at(key: Fingerprint) -> float | None:
    return _store(key).time(key.digest)


def remember(key: Fingerprint, arrays: Mapping[str, np.ndarray], what: str) -> None:
    """Store a result, which `ulib cache` lists as `what`; past this process if the key is durable."""
    _store(key).put(key.digest, arrays, what)


class Reuse:
    """The models that a run took from the store instead of making them, and why any are not kept."""

    def __init__(self, doubt: str | None = None) -> None:
        self._times: dict[Hashable, float | None] = {}
        self._doubts = [doubt] if doubt else []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Reuse, ()  # the count is no part of a key, or of a job

    def met(self, model: Hashable, key: Fingerprint) -> None:
        """Count `model` as reused if `key` is in the store when the run first needs it."""
        if model not in self._times:
            self._times[model] = stored_at(key)

    def made(self, model: Hashable) -> None:
        self._times[model] = None

    def follow(self, fleet: Any) -> Any:
        """Count a new fleet's models here too, and return it."""
        self._doubts = list(dict.fromkeys(self._doubts + fleet.reuse._doubts))
        fleet.reuse = self
        return fleet

    def provenance(self) -> dict[str, Any]:
        times = [time for time in self._times.values() if time is not None]
        ends = {"oldest": min(times), "newest": max(times)} if times else {}
        dates = {end: datetime.fromtimestamp(time).astimezone() for end, time in ends.items()}
        return {"models": len(times)} | {end: date.isoformat(" ", "minutes") for end, date in dates.items()}

    def notes(self) -> list[str]:
        count, *dates = self.provenance().values()
        if not count:
            return ["No stored model was reused.", *self._doubts]
        reused = (
            f"{count:,} stored {'model was' if count == 1 else 'models were'} reused, from "
            f"{' to '.join(dict.fromkeys(dates))}. To train anew, run `ulib cache --clear`."
        )
        return [reused, *self._doubts]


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
        remember(keys[missing[done]], results[missing[done]], f"Results of {description or 'a function'!r}")
    return [results[position] for position in range(len(jobs))]
