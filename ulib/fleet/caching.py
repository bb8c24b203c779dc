"""Work that is done once, and then read from the store."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ulib.fleet.compute import Compute
from ulib.fleet.dependencies import Dependencies, present_state, watched
from ulib.fleet.fingerprint import Fingerprint, fingerprint
from ulib.fleet.store import Arrays, Entry, Scratch, Store
from ulib.report import progress

Job = TypeVar("Job")
Result = TypeVar("Result")
_SCRATCH_OF_THIS_PROCESS = Scratch()


class Cache:
    """The store as one run sees it: without the entries whose files or environment variables have changed.

    An entry whose key is not durable goes to `scratch`, which no other process can open.
    """

    def __init__(self, compute: Compute, shared: Any, scratch: Scratch) -> None:
        self._compute, self._shared, self._scratch = compute, shared, scratch
        self._present: Dependencies = {}
        self._made: set[Fingerprint] = set()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Cache, (self._compute, self._shared, Scratch())  # what it has met is no part of a key or a job

    def run(
        self, function: Callable[[Any, Job], Result], jobs: Sequence[Job]
    ) -> Iterator[tuple[int, tuple[Result, Dependencies]]]:
        """As `Compute.map`, with what each job read from outside."""
        return self._compute.map(partial(watched, function), self._shared, jobs)

    def entry(self, key: Fingerprint) -> Entry | None:
        """What is known of a result without loading it; None if it is absent or stale."""
        entry = self._store(key).entry(key.digest)
        if entry is None or key in self._made:
            return entry
        if unknown := sorted(entry.dependencies.keys() - self._present.keys()):
            # On a cluster it is the workers' files that count.
            [(_, present)] = self._compute.map(_present_state, self._shared, [unknown])
            self._present |= present
        return entry if entry.dependencies.items() <= self._present.items() else None

    def get(self, key: Fingerprint) -> Arrays | None:
        return self._store(key).get(key.digest) if self.entry(key) else None

    def put(self, key: Fingerprint, arrays: Arrays, what: str, dependencies: Dependencies) -> None:
        """Store a result, which `ulib cache` lists as `what`."""
        self._store(key).put(key.digest, arrays, what, dependencies)
        self._made.add(key)

    def _store(self, key: Fingerprint) -> Store | Scratch:
        return Store() if key.durable else self._scratch


def _present_state(shared: Any, names: list[str]) -> Dependencies:
    return present_state(names)


class Reuse:
    """The models that a run took from the store instead of making them, and why any are not kept."""

    def __init__(self) -> None:
        self._times: dict[Hashable, float | None] = {}
        self._doubts: list[str] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Reuse, ()  # the count is no part of a key, or of a job

    def met(self, model: Hashable, entry: Entry | None) -> None:
        """Count `model` as reused if it has an entry when the run first needs it."""
        self._times.setdefault(model, entry.time if entry else None)

    def made(self, model: Hashable) -> None:
        self._times[model] = None

    def doubt(self, note: str) -> None:
        if note not in self._doubts:
            self._doubts.append(note)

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
    cache = Cache(compute, shared, _SCRATCH_OF_THIS_PROCESS)
    common = fingerprint(function, shared, compute.device.partition(":")[0])
    keys = [fingerprint(common, job) for job in jobs]
    results = {position: found for position, key in enumerate(keys) if (found := cache.get(key)) is not None}
    missing = [position for position in range(len(jobs)) if position not in results]
    finished = cache.run(function, [jobs[position] for position in missing])
    for done, (result, dependencies) in progress(finished, description, len(missing)):
        position = missing[done]
        results[position] = {name: np.asarray(array) for name, array in result.items()}
        cache.put(
            keys[position], results[position], f"Results of {description or 'a function'!r}", dependencies
        )
    return [results[position] for position in range(len(jobs))]
