"""What a study is about to compute, and how long that should take."""

from collections.abc import Iterable
from typing import NamedTuple

from ulib.report.display import say


class Work(NamedTuple):
    """A number of `jobs` of one kind, each taking about `seconds_each` on one worker."""

    what: str
    jobs: int
    seconds_each: float
    parallel: bool = True


def plan(work: Iterable[Work], *, workers: int = 1) -> None:
    """Display the work ahead and its estimated time from an empty cache. `--dry-run` prints this."""
    kinds = [kind for kind in work if kind.jobs]
    seconds = [
        kind.jobs * kind.seconds_each / (min(workers, kind.jobs) if kind.parallel else 1) for kind in kinds
    ]
    lines = [
        f"- {kind.what}: {kind.jobs:,}, about {spoken(time)}"
        for kind, time in zip(kinds, seconds, strict=True)
    ]
    crew = "1 worker" if workers == 1 else f"{workers} workers"
    say("\n".join([*lines, "", f"Estimated time on {crew}, from an empty cache: {spoken(sum(seconds))}."]))


def spoken(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
